"""tmLQCD's measurement blocks, and their files."""

import json

import numpy as np
import pytest
import support
from hmc.inputs import block, fields_of, run_chain, settings_of, text

import lqcd
from lqcd.tmlqcd import measurements

OPERATOR = {"kappa": 0.125, "CSW": 1.3, "2KappaMu": -0.07, "SolverPrecision": 1e-22}
DIMS = (2, 2, 2, 6)


def with_correlators(operator=(), **keys):
    blocks = (
        block("Measurement", "CORRELATORS", **keys),
        block("Operator", "CLOVER", **OPERATOR | dict(operator)),
    )
    return text(["wilson"], DIMS) + "".join(blocks)


def names(folder):
    return sorted(path.name for path in folder.glob("onlinemeas*"))


def test_correlators_come_at_their_frequency_and_leave_the_chain_as_it_is(tmp_path):
    run_chain(with_correlators(Frequency=2), tmp_path / "with", 3)
    run_chain(text(["wilson"], DIMS), tmp_path / "without", 3)
    assert names(tmp_path / "with") == ["onlinemeas.000000", "onlinemeas.000002"]
    one, other = ((tmp_path / name / "checkpoint.lime").read_bytes() for name in ("with", "without"))
    assert one == other
    run_chain(with_correlators(NoSamples=2), tmp_path / "two", 1)
    assert names(tmp_path / "two") == ["onlinemeas.s000.000000", "onlinemeas.s001.000000"]
    assert len({(tmp_path / "two" / name).read_text() for name in names(tmp_path / "two")}) == 2


def test_a_file_has_the_correlators_of_the_operator_block(tmp_path, monkeypatch, backend):
    monkeypatch.setattr(measurements, "slice_noise", lambda dirac, time, seed: lqcd.slice_noise(dirac, time))
    run_chain(with_correlators(AllTimeSlices="yes", NoSamples=2), tmp_path, 1, backend)
    assert names(tmp_path) == [f"onlinemeas.t00{t}.000000" for t in range(6)]
    gauge = lqcd.load_gauge(tmp_path / "checkpoint.lime")
    dirac = lqcd.Dirac(gauge, kappa=0.125, csw=1.3, two_kappa_mu=-0.07, theta_t=0.7, backend=backend)
    x = lqcd.solve(dirac, lqcd.slice_noise(dirac, 4), system="full", precision="double", tol=1e-12).x
    found = lqcd.correlators(dirac, x, 4)
    expected = [
        [code, 1, t, values[t], values[6 - t] if t in (1, 2) else 0]
        for code, values in ((1, found.pp), (2, found.pa), (6, found.pv))
        for t in range(4)
    ]
    path = tmp_path / "onlinemeas.t004.000000"
    np.testing.assert_allclose(np.loadtxt(path), expected, rtol=1e-6)
    assert path.read_text().startswith(f"1  1  0  {found.pp[0]:e}  0.000000e+00\n")


def test_a_measurement_that_fails_is_reported_and_the_chain_goes_on(tmp_path):
    summary = run_chain(with_correlators({"MaxSolverIterations": 2}), tmp_path, 2)
    (message,) = summary["failed_measurements"]
    assert "onlinemeas.000000 is not written" in message
    assert "raise MaxSolverIterations" in message
    assert (summary["trajectories"], names(tmp_path), summary["warnings"]) == (2, [], [message])


def test_a_measurement_that_finds_no_memory_does_not_cost_the_trajectory(tmp_path, monkeypatch):
    monkeypatch.setattr("lqcd.measure.flow.GAUGE_SITE_BYTES", 2**50)
    summary = run_chain(text(["wilson"]) + block("Measurement", "GRADIENTFLOW"), tmp_path, 1)
    (message,) = summary["failed_measurements"]
    assert "does not fit in memory" in message
    assert summary["trajectories"] == 1


@pytest.mark.parametrize(("word", "relative"), [(None, False), ("yes", True)])
def test_the_operator_may_have_a_relative_precision_of_its_own(word, relative):
    (measurement,) = settings_of(with_correlators({"SolverRelativePrecision": word})).measurements
    assert measurement.solver.relative == relative


def test_an_operator_without_kappa_gives_a_warning_and_no_measurement():
    settings = settings_of(with_correlators({"kappa": None}))
    assert not settings.measurements
    assert sum("writes no file" in note and "kappa" in note for note in settings.notes) == 1


def test_a_polyakov_loop_has_one_row_for_each_trajectory_even_after_a_kill(tmp_path):
    content = text(["wilson"], DIMS) + block("Measurement", "POLYAKOVLOOP", Frequency=1, Direction=3)
    run_chain(content, tmp_path, 2)
    with (tmp_path / "polyakovloop_dir3").open("a") as file:
        file.write("   2\t 3\t 0.5")
    run_chain(content, tmp_path, 3)
    links = lqcd.load_gauge(tmp_path / "checkpoint.lime").links[..., 2, :, :]
    loop = np.einsum("tyxab,tyxba->tyx", links[:, 0], links[:, 1]).mean() / 3
    rows = np.loadtxt(tmp_path / "polyakovloop_dir3")
    assert rows[:, :2].tolist() == [[0, 3], [1, 3], [2, 3]]
    assert complex(*rows[2, 2:]) == pytest.approx(loop, abs=1e-14)


def test_the_flow_file_is_tmlqcds(backend):
    expected = json.loads(support.shared("tmlqcd/measurements.json").read_text())["gradient_flow"]["rows"]
    dims = (4, 6, 8, 10)
    content = text(["wilson"], dims) + block("Measurement", "GRADIENTFLOW", StepSize=0.02, MaxFlowTime=1)
    files = measurements.measure(
        settings_of(content).measurements, fields_of(dims, backend), lqcd.load_gauge(support.SMALL), 0, 30
    ).files
    header, *rows = files["gradflow.000030"].splitlines()
    assert header == "traj t P Eplaq Esym tsqEplaq tsqEsym Wsym Qsym"
    assert rows[0].startswith("000030 0.020000 0.647454101083 12.69165236")
    np.testing.assert_allclose(np.loadtxt(rows)[:, 1:], expected, rtol=0, atol=3e-12)


@pytest.mark.parametrize(("keys", "last"), [({}, "10.010000"), ({"MaxFlowTime": 0.005}, "0.010000")])
def test_the_flow_ends_where_tmlqcds_does(tmp_path, keys, last):
    run_chain(text(["wilson"]) + block("Measurement", "GRADIENTFLOW", **keys), tmp_path, 1)
    assert (tmp_path / "gradflow.000000").read_text().splitlines()[-1].split()[1] == last
