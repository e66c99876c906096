"""What is refused before any work, and what only gives a warning."""

from pathlib import Path

import pytest
from hmc.inputs import block, text
from invert.jobs import doublet, light, outputs, run, write_input

from lqcd import InputError
from lqcd.invert.reader import read_job
from lqcd.tmlqcd.syntax import read_input

FLOW = block("Measurement", "GRADIENTFLOW", MaxFlowTime=0.01)


def job_of(*blocks, measure_only=False, **top):
    return read_job(read_input(write_input(*blocks, **top)), measure_only)


@pytest.mark.parametrize(
    ("blocks", "top", "words"),
    [
        (
            [light(), light(kappa=0.12)],
            {},
            "line 13: this operator would overwrite the files of the one in line 7",
        ),
        ([light()], {"NoSamples": 2}, "line 7: NoSamples = 2 makes the samples overwrite"),
        ([FLOW, FLOW], {}, "line 10: this measurement would overwrite"),
        ([light()], {"UseStoutSmearing": "yes"}, "line 7: UseStoutSmearing = yes is not supported"),
        ([light()], {"SourceType": "TimeSlice"}, "line 7: .* needs ReadSource = yes"),
        ([light()], {"SourceTimeSlice": 2}, "line 7: .* set SourceLocation = 32"),
        ([light()], {"SourceLocation": 64}, "line 7: SourceLocation must be an integer from 0 to 63"),
        ([light()], {"Indices": "0-12"}, "beyond 11"),
        ([light()], {"Indices": "3-1"}, "rising range"),
        ([light()], {"Indices": "0, 1"}, "rising range"),
        ([light()], {"PropagatorType": "DiracFermion_Source_Sink_Pairs"}, "line 7: PropagatorType"),
        ([light()], {"SourceLocaton": 1}, "did you mean SourceLocation"),
        ([light(AddDownPropagater="yes")], {}, "did you mean AddDownPropagator"),
        ([light(CSW=None)], {}, "line 7: .* CSW of its own"),
        ([light(kappa=None)], {"kappa": 0.134}, "global one does not apply"),
        ([doublet(**{"2KappaEpsbar": None})], {"2KappaEpsbar": 0.1}, "2KappaEpsbar of its own"),
        ([light(ExtraMasses=0.1)], {}, "needs Solver = CGMMS"),
        ([light(Solver="CGMMS")], {}, "only for the operators WILSON and TMWILSON"),
        ([block("Operator", "TMWILSON", Solver="CGMMS", ExtraMasses="absent")], {}, "cannot read absent"),
        ([block("Operator", "TMWILSON", Solver="CGMMS", ExtraMasses="0.1, a")], {}, "not a list of masses"),
        ([block("Operator", "OVERLAP")], {}, "line 7: an operator's type"),
        ([block("Measurement", "PIONNORM")], {}, "no operator and no measurement"),
        ([light()], {"Measurements": 3}, r"no file conf\.0002"),
        ([light()], {"T": 8}, "holds a lattice of 4x2x2x4"),
        ([light()], {"PropagatorFilename": "absent/prop"}, "the folder absent does not exist"),
    ],
)
def test_a_trap_is_refused_and_nothing_is_written(blocks, top, words):
    with pytest.raises(InputError, match=words):
        run(*blocks, **top)
    assert not outputs()


def test_the_defaults_are_tmlqcds():
    job = job_of(block("Operator", "TMWILSON"), NSave=None, ThetaT=None, Measurements=3)
    (operator,) = job.operators
    assert (list(job.numbers), job.sources.indices, job.notes) == ([0, 9, 18], range(12), ())
    assert (operator.quarks[0].kappa, operator.quarks[0].theta_t, operator.bits) == (0.125, 0, 64)
    assert (operator.solver.squared_residual, operator.solver.relative) == (1e-15, False)
    assert list(job_of(FLOW, NSave=0, Measurements=2).numbers) == [0, 1]


def test_a_time_slice_that_only_names_the_files_gives_a_warning():
    (note,) = job_of(light(), SourceTimeSlice=2, SourceLocation=16).notes
    assert "only names the files, and the point lies at t = 1" in note


def test_the_input_of_an_hmc_serves_for_measuring_with_its_first_operator():
    Path("hmc.input").write_text(text() + block("Measurement", "CORRELATORS") + light() + light(kappa=0.1))
    job = read_job(read_input(Path("hmc.input")), measure_only=True)
    assert (job.operators, job.measurements[0].quarks.kappa) == ((), 0.134)
    assert "the GAUGE monomial block" in job.notes[0]
