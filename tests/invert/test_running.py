"""Failures, kills and reruns, the shared multigrid, and the command."""

import gc
import shutil
from pathlib import Path

import numpy as np
import pytest
import support
from hmc.inputs import block, photographs
from invert.jobs import light, outputs, records, run, sources_of, spinors, write_input

import lqcd
from lqcd import InputError
from lqcd.invert import run as running
from lqcd.invert import spinor_files
from lqcd.tmlqcd import quark_solver

BOTH_SIGNS = light(AddDownPropagator="yes")
MEASUREMENTS = (
    block("Measurement", "POLYAKOVLOOP", Frequency=0),
    block("Measurement", "GRADIENTFLOW", MaxFlowTime=0.01),
    block("Measurement", "CORRELATORS"),
)


def solves(reports):
    return sum(len(report.solves) for report in reports)


def results(folder):
    """The content of the files under their final names, but for the dates."""
    files = (path for path in folder.iterdir() if not path.name.startswith("."))
    return {
        path.name: spinors(path) if "inverted" in path.name else np.loadtxt(path, comments="traj")
        for path in files
    }


@pytest.mark.parametrize("split", ["yes", "no"])
def test_a_job_that_is_killed_anywhere_resumes_without_repeating_a_solve(split, tmp_path):
    top, out = {"Indices": "0-1", "SplittedPropagator": split}, tmp_path / "out"
    seal = spinor_files._seal

    def seal_after_a_photograph(slot):
        states.append(shutil.copytree(out, tmp_path / f"unsealed-{len(states)}"))
        seal(slot)

    write_input()
    with photographs(out) as states, pytest.MonkeyPatch.context() as patch:
        # No other thread may change or photograph the folder meanwhile.
        patch.setattr("lqcd.geometry.background._allows_threads", lambda world: False)
        patch.setattr(spinor_files, "_sync", lambda file: None)
        patch.setattr(spinor_files, "_seal", seal_after_a_photograph)
        run(BOTH_SIGNS, *MEASUREMENTS, options={"out": out}, **top)
    wanted, repeated = results(out), []
    for state in states:
        for name, content in results(state).items():
            assert np.array_equal(content, wanted[name])
        repeated.append(solves(run(BOTH_SIGNS, *MEASUREMENTS, options={"out": state}, **top)))
        assert [
            name for name in outputs(state) if not name.endswith(".part") or "inverted" in name
        ] == outputs(out)
        for name, content in results(state).items():
            np.testing.assert_allclose(content, wanted[name], atol=1e-9)
    assert repeated == sorted(repeated, reverse=True)
    assert set(repeated) == {4, 3, 2, 1, 0}


def test_a_finished_job_does_nothing_and_a_longer_one_only_the_rest(monkeypatch):
    run(light(), *MEASUREMENTS, Indices="0-1")
    with monkeypatch.context() as patch:
        patch.delattr(running, "load_gauge")
        (report,) = run(light(MaxSolverIterations=900), *MEASUREMENTS, Indices="0-1")
    assert (report.written, len(report.kept)) == ([], 5)
    first, second = run(light(), *MEASUREMENTS, Indices="0-3", Measurements=2)
    assert (first.written, len(second.written)) == (
        ["source.0000.00.02.inverted", "source.0000.00.03.inverted"],
        7,
    )
    assert np.loadtxt("polyakovloop_dir0")[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("blocks", "top", "name"),
    [
        ([light(kappa=0.13)], {}, "source.0000.00.00.inverted"),
        ([light(SolverPrecision=1e-22)], {}, "source.0000.00.00.inverted"),
        ([light()], {"SourceLocation": 1}, "source.0000.00.00.inverted"),
        ([light()], {"GaugeConfigInputFile": "other"}, "source.0000.00.00.inverted"),
        ([block("Measurement", "GRADIENTFLOW", MaxFlowTime=0.05)], {}, "gradflow.000000"),
        (MEASUREMENTS[:1], {"GaugeConfigInputFile": "other"}, "polyakovloop_dir0"),
    ],
)
def test_the_results_of_another_input_are_replaced_only_with_force(blocks, top, name):
    run(light(), *MEASUREMENTS[:2], Indices="0-1")
    shutil.copy("conf.0001", "other.0000")
    before = Path(name).read_bytes()
    with pytest.raises(InputError, match=f"would overwrite {name}"):
        run(*blocks, Indices="0-1", **top)
    assert Path(name).read_bytes() == before
    (report,) = run(*blocks, options={"force": True}, Indices="0-1", **top)
    assert name in report.written
    assert Path(name).read_bytes() != before


def test_what_version_1_has_stored_is_still_known():
    """The folder has a finished file, one with only its up quark, and a measurement with its receipt."""
    shutil.copytree(support.ROOT / "tests/invert/version-1", ".", dirs_exist_ok=True)
    (report,) = run(light(AddDownPropagator="yes", PropagatorPrecision=32), MEASUREMENTS[0], Indices="0-1")
    assert (report.kept, len(report.solves)) == (["source.0000.00.00.inverted", "polyakovloop_dir0"], 1)
    assert abs(sources_of("source.0000.00.01.inverted")[0]).sum() == pytest.approx(1, abs=1e-4)


def test_a_solve_that_fails_writes_nothing_and_the_others_go_on():
    failing = block(
        "Operator",
        "DBCLOVER",
        kappa=0.134,
        CSW=1.69,
        MaxSolverIterations=3,
        **{"2KappaMubar": 0.039, "2KappaEpsbar": 0.033},
    )
    write_input(failing, light(), Indices="0-1", DebugLevel=2)
    result = support.command("invert", "invert.input", "--out", "out", "--backend", "cpu", "--json")
    summary = support.document(result, code=1)
    assert outputs("out") == ["source.0000.00.00.inverted", "source.0000.00.01.inverted"]
    assert summary["fields"][0]["written"] == [f"out/{name}" for name in outputs("out")]
    assert len(summary["failures"]) == 2
    assert "00.01.hinverted is not written" in result.stderr
    assert "raise MaxSolverIterations" in result.stderr
    assert "warning: unused in invert.input: DebugLevel" in result.stderr
    write_input(light(), UseStoutSmearing="yes")
    support.assert_refused(support.command("invert", "invert.input"), "line 7")


def test_measuring_alone_writes_no_propagator_and_nothing_of_a_field_stays_in_memory():
    def alive():
        return sum(type(each) in (lqcd.GaugeField, lqcd.Dirac) for each in gc.get_objects())

    write_input()
    gc.collect()
    before, counts = alive(), []
    run(
        light(),
        MEASUREMENTS[2],
        measure_only=True,
        options={"tell": lambda line: counts.append(alive())},
        Measurements=2,
    )
    assert outputs() == [".lqcd-invert", "onlinemeas.000000", "onlinemeas.000001"]
    assert counts == [before] * 2


@pytest.fixture
def set_ups(monkeypatch):
    """Multigrid is the default even on the tiny lattice. The list gains the mass of each set-up."""

    def prepare(operator, method):
        masses.append(operator.two_kappa_mu)
        return lqcd.prepare(operator, method)

    masses = []
    monkeypatch.setattr(running, "_MULTIGRID_VOLUME", 0)
    monkeypatch.setattr(quark_solver, "prepare", prepare)
    return masses


def test_one_set_up_on_the_lightest_quark_serves_all_operators_and_signs(set_ups, backend):
    heavy = light(kappa=0.13, **{"2KappaMu": 0.05})
    (report,) = run(
        heavy, BOTH_SIGNS, MEASUREMENTS[2], options={"backend": backend}, Indices=5, SplittedPropagator="no"
    )
    assert (set_ups, [solve["solver"] for solve in report.solves]) == ([0.008], ["mg"] * 3)
    assert abs(sources_of("source.0000.00.inverted")[1]).sum() == pytest.approx(1, abs=1e-7)
    assert b"solver = MG" in records("source.0000.00.inverted")[1][2]


def test_the_inputs_solver_takes_over_where_multigrid_fails_or_is_not_wanted(set_ups, monkeypatch):
    monkeypatch.setattr(quark_solver, "_MOST_CYCLES", 1)
    warnings = []
    (report,) = run(light(), options={"warn": warnings.append}, Indices=5)
    assert (report.solves[0]["solver"], report.failures, len(set_ups)) == ("cg", [], 1)
    assert "takes over from mg" in warnings[0]
    run(light(), options={"keep_solver": True}, Indices=6)
    assert len(set_ups) == 1
