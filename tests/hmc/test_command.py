import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import support
from hmc.inputs import FOUR_FLAVOURS, MONOMIALS, TWISTED, block, run_chain, solves, text, write

import lqcd
from lqcd import InputError
from lqcd.cli.hmc import cli
from lqcd.geometry.world import ALONE
from lqcd.hmc.actions import inverter
from lqcd.hmc.chain.experiment import run_experiment
from lqcd.hmc.chain.markov import Listener, open_chain
from lqcd.hmc.chain.summary_text import describe_run
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.input.variants import read_variants
from lqcd.tmlqcd.syntax import read_input


def hmc(path, out, *options, backend="cpu", **how):
    return support.command("hmc", path, "--out", out, "--backend", backend, *options, **how)


def rows(folder):
    return [row.split()[:-1] for row in (folder / "output.data").read_text().splitlines()]


def test_a_killed_run_blocks_its_folder_while_it_lives_and_then_resumes(tmp_path):
    path, out = write(tmp_path, text(["wilson", "det"])), tmp_path / "killed"
    arguments = [
        "-m",
        "lqcd.cli.hmc",
        path,
        "--out",
        out,
        "--backend",
        "cpu",
        "--seed",
        "7",
        "--trajectories",
        "9999",
    ]
    environment = os.environ | {"PYTHONPATH": str(support.ROOT)}
    with subprocess.Popen(
        [sys.executable, *arguments], env=environment, stderr=subprocess.DEVNULL
    ) as running:
        try:
            while running.poll() is None and not ((out / "output.data").exists() and len(rows(out)) > 2):
                time.sleep(0.01)
            running.send_signal(signal.SIGSTOP)
            support.assert_refused(hmc(path, out, "--seed", 7), "in use")
        finally:
            running.kill()
    length = len(rows(out)) + 2
    result = hmc(path, out, "--seed", 7, "--trajectories", length)
    assert result.returncode == 0, result.stderr
    assert "acceptance" in result.stdout
    assert f"trajectory {length - 1}: plaquette" in result.stderr
    run_chain(path.read_text(), tmp_path / "whole", length, seed=7)
    assert rows(out) == rows(tmp_path / "whole")
    one, other = (lqcd.load_gauge(folder / "checkpoint.lime") for folder in (out, tmp_path / "whole"))
    assert np.array_equal(one.links, other.links)


@pytest.mark.parametrize("name", ["light", "doublet"])
def test_a_failed_solve_stops_the_run_and_replays(tmp_path, name):
    typed = "../it's \x1b[2J"
    path, out = (
        write(tmp_path, text([name], top=TWISTED, **{name: {"Name": typed, "MaxSolverIterations": 4}})),
        tmp_path / "out",
    )
    path.write_text(
        path.read_text().replace("Name =", "HB_Solver = cg\nHB_MaxSolverIterations = 999\nName =")
    )
    result = hmc(path, out, "--json")
    failure = support.document(result, code=1)["failure"]
    assert (failure["monomial"], failure["trajectory"], rows(out)) == (typed, 0, [])
    assert r"monomial ../it's \x1b[2J failed: its derivative solve has not converged" in result.stderr
    logged = json.loads((out / "solves.jsonl").read_text().splitlines()[-1])
    replay = support.command("solve", "--replay", failure["record"], "--backend", "cpu", "--json")
    record = support.document(replay, code=1)
    assert (record["iterations"], record["true_residual"]) == (logged["iterations"], logged["true_residual"])
    mended = path.read_text().replace("MaxSolverIterations = 4", "")
    assert run_chain(mended, out, 1)["failure"] is None
    assert '"converged": false' not in (out / "solves.jsonl").read_text()


def test_the_experiment_repeats_the_chains_next_trajectory_and_the_tracker_reads_it(tmp_path):
    content = text(dims=(4, 2, 2, 4))
    path, out = write(tmp_path, content), tmp_path / "out"
    tries = ("--try", "LIGHT.UseSloppyPrecision=half", "--try", "MaxSolverIterations=3")
    summary = support.document(hmc(path, out, "--trajectories", 1, *tries, "--json"), code=1)
    given, half, starved = summary["experiment"]
    assert len(rows(out)) == 1
    assert half["dh"] == pytest.approx(given["dh"], abs=1e-9)
    assert half["monomials"][1]["iterations"] != given["monomials"][1]["iterations"]
    assert 0 < half["reversibility"]["links"] < 1e-12
    assert starved["failure"]["monomial"] == "light"
    assert "FAILED" in describe_run(summary)
    run_chain(content, out, 2)
    assert rows(out)[1:] == rows(out / "try-0")

    comparison = support.command("track", "compare", out / "try-0", out / "try-2", "--json")
    verdict = support.document(comparison, code=1)
    assert verdict["changed_inputs"]["light.maxsolveriterations"] == [5000, 3]
    assert verdict["cause"] == "inputs"


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("kappa=0.1", "cannot be varied"),
        ("Pipline=1", "did you mean Pipeline"),
        ("rho=0.1", "whose rho"),
        ("wilson.rho=0.1", "not supported in the GAUGE"),
        ("light.Tau=1", "belongs to the integrator"),
        ("lite.Pipeline=1", "heavy, light"),
        ("Pipeline", "Key=value"),
        ("Pipeline=-1", "integer"),
        ("light.Solver.smoothing=4", "unknown setting 'smoothing'"),
        ("Solver.tol=0.1", "follows from ForcePrecision"),
    ],
)
def test_a_bad_variant_is_refused(tmp_path, label, words):
    file = read_input(write(tmp_path, text()))
    with pytest.raises(InputError, match=f"--try {label}: .*{words}"):
        read_variants(file, read_settings(file), [label])


def test_the_experiment_varies_the_ladder_and_the_integrator_and_prices_them(tmp_path):
    content = text(integrator={"MonitorForces": "yes"})
    labels = ("heavy.rho=0.3,light.rho2=0.3,wilson.Timescale=1", "IntegrationSteps1=8", "heavy.rho=0.3")
    tries = [word for label in labels for word in ("--try", label)]
    result = hmc(write(tmp_path, content), tmp_path / "out", *tries, "--samples", 2, "--json")
    given, _, finer, _ = (variant["totals"] for variant in support.document(result)["experiment"])
    (warning,) = (line for line in result.stderr.splitlines() if line.startswith("warning"))
    assert warning.startswith("warning: --try heavy.rho=0.3: the determinants no longer")
    assert "# squared force for monomial light on timescale 1: aver: " in result.stderr
    table = np.loadtxt(tmp_path / "out/try-0/output.data")
    assert given["iterations"] == table[:, 4:8].sum() / 2
    assert given["rms_dh"] == pytest.approx(np.sqrt(np.mean(table[:, 2] ** 2)))
    assert given["acceptance"] < finer["acceptance"] < 1
    assert given["seconds_per_accepted"] == pytest.approx(given["seconds"] / given["acceptance"])
    changed = {"heavy": {"rho": 0.3}, "light": {"rho2": 0.3}, "wilson": {"Timescale": 1}}
    run_chain(text(**changed), tmp_path / "typed", 1)
    assert rows(tmp_path / "typed") == rows(tmp_path / "out/try-1")[:1]
    assert json.loads((tmp_path / "out/try-1/run.json").read_text())["inputs"]["heavy.rho"] == 0.3


def test_an_experiment_leaves_no_folder_of_an_earlier_one_and_keeps_the_users_files(tmp_path):
    file = read_input(write(tmp_path, text(["det"])))
    settings, out = read_settings(file), tmp_path / "out"

    def experiment(*labels):
        with open_chain(settings, out, Listener(), backend="cpu") as chain:
            run_experiment(chain, read_variants(file, settings, labels))
        return sorted(str(path.relative_to(out)) for path in out.glob("try-*/*"))

    assert "try-1/failed-0000" in experiment("MaxSolverIterations=2", "Tau=0.1", "MaxSolverIterations=3")
    (out / "try-2/notes.txt").write_text("mine")
    run_chain(text(["wilson"]), out / "try-7", 1)
    left = experiment("Tau=0.1")
    assert [name for name in left if name.startswith(("try-2", "try-3"))] == ["try-2/notes.txt"]
    assert "try-1/failed-0000" not in left
    assert "try-7/output.data" in left
    assert not (out / "try-3").exists()


def test_the_transport_reaches_every_exchange(tmp_path):
    content = text(["wilson", "det"], (2, 2, 2, 4)) + block("Operator", "WILSON", kappa=0.1)
    flow = block("Measurement", "GRADIENTFLOW", MaxFlowTime=0.01)
    path = write(tmp_path, content + block("Measurement", "CORRELATORS") + flow)
    support.assert_refused(hmc(path, tmp_path / "out", "--transport", "host"), "split over several ranks")
    assert not (tmp_path / "out").exists()
    without_auto = (
        "import lqcd.device.transport as t; t.TRANSPORTS = ('host',); import lqcd.cli.hmc as c; c.main()"
    )
    words = (path, "--out", tmp_path / "out", "--backend", "cpu", "--transport", "host", "--json")
    summary = support.document(support.python("-c", without_auto, *words, ranks=2))
    assert (summary["trajectories"], summary["failed_measurements"]) == (1, [])


def test_a_solvers_note_is_logged_and_shown_once_for_each_trajectory(tmp_path, monkeypatch, capsys):
    attempt = inverter.solve_packed
    monkeypatch.setattr(
        inverter, "solve_packed", lambda *a, **k: replace(attempt(*a, **k), notes=("it was hard",))
    )
    words = [
        write(tmp_path, text(["det"])),
        "--out",
        tmp_path / "out",
        "--backend",
        "cpu",
        "--trajectories",
        2,
    ]
    cli.main(list(map(str, words)), standalone_mode=False, obj=ALONE)
    assert capsys.readouterr().err.count("a solve of det: it was hard") == 2
    assert all(entry["notes"] == ["it was hard"] for entry in solves(tmp_path / "out"))


def test_bad_input_gives_one_message_and_no_folder(tmp_path):
    path = write(tmp_path, text(top={"UseEvenOdd": "no", "DebugLevel": 2}))
    support.assert_refused(hmc(path, tmp_path / "out"), "UseEvenOdd", "line 8")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("grid", [pytest.param("2x1x1x2", marks=pytest.mark.slow), "1x2x2x1"])
def test_a_chain_does_not_depend_on_the_grid(tmp_path, grid):
    """In z each rank starts on the other parity, and elsewhere has no more sites than a rectangle reaches."""
    assert_the_chain_of_one_rank(tmp_path, grid, 4, "cpu")


def test_a_chain_on_two_ranks_of_a_gpu_is_that_of_one(tmp_path, backend):
    if backend == "cpu":
        pytest.skip("a CPU runs it on four")
    assert_the_chain_of_one_rank(tmp_path, "1x1x2x1", 2, backend)


def assert_the_chain_of_one_rank(tmp_path, grid, ranks, backend):
    names = [name for name in FOUR_FLAVOURS if name != "clovercor"]
    integrator = {"Tau": 0.1, "IntegrationSteps0": 1, "IntegrationSteps1": 1, "MonitorForces": "yes"}
    content = text(names, (4, 4, 6, 4), {"InitialStoreCounter": 0}, integrator | {"Type0": "2MNFG"})
    content += block("Measurement", "CORRELATORS") + block("Operator", "CLOVER", **MONOMIALS["heavy"][1])
    result = hmc(
        write(tmp_path, content), tmp_path / "split", "--grid", grid, "--json", ranks=ranks, backend=backend
    )
    assert support.document(result)["acceptance"] == 1
    for name in ("split", "alone"):
        run_chain(content, tmp_path / name, 2, backend)
    split, alone = (np.loadtxt(tmp_path / name / "output.data")[:, :3] for name in ("split", "alone"))
    np.testing.assert_allclose(split, alone, atol=1e-9)
    split, alone = (np.loadtxt(tmp_path / name / "onlinemeas.000000") for name in ("split", "alone"))
    np.testing.assert_allclose(split, alone, rtol=1e-5)
    split, alone = (
        (tmp_path / name / "forces.jsonl").read_text().splitlines() for name in ("split", "alone")
    )
    assert list(map(json.loads, split)) == [pytest.approx(json.loads(line)) for line in alone]
    one, other = (lqcd.load_gauge(tmp_path / name / "checkpoint.lime").links for name in ("split", "alone"))
    np.testing.assert_allclose(one, other, atol=1e-11)
