import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest
from support import SMALL, assert_refused, command, document, flags, python, read_propagator, shared
from tmlqcd import DOUBLET, LIGHT, SHIFTS, cases, distance, gauge, operator, residual, source, stored

import lqcd
from lqcd.device import gpu_problem
from lqcd.problems.problem import Problem
from lqcd.problems.run import run


def solve(*arguments, couplings=LIGHT, **options):
    return command("solve", "--gauge", SMALL, *flags(couplings), *arguments, **options)


def test_the_built_in_problem(backend):
    result = command("solve", "--pipeline", 0, "--backend", backend)
    assert (result.returncode, result.stderr) == (0, "")
    assert 200 < int(result.stdout.partition("converged after ")[2].split()[0]) < 1000


def test_a_source_file_in_and_a_solution_and_a_record_out(tmp_path, backend):
    b = source(operator(LIGHT).shape)
    np.save(tmp_path / "b.npy", b)
    arguments = (
        "--source",
        "b.npy",
        "--output",
        "x.npy",
        "--record",
        "history",
        "--backend",
        backend,
        "--json",
    )
    record = document(solve(*arguments, cwd=tmp_path))
    x = np.load(tmp_path / "x.npy")
    assert residual(LIGHT, x, b) == pytest.approx(record["true_residual"], rel=1e-4)
    assert record["solution_norm2"] == pytest.approx(np.linalg.norm(x) ** 2)
    assert [json.loads(path.read_text()) for path in (tmp_path / "history").iterdir()] == [record]
    assert record["inputs"].keys() == {field.name for field in fields(Problem)} - {"options"}
    defaults = {
        "precision": "double-half",
        "pipeline": 0,
        "recurrence": None,
        "tol": 1e-10,
        "seed": None,
        "backend": backend,
    }
    assert record["inputs"].items() >= defaults.items()

    (path,) = (tmp_path / "history").iterdir()
    assert document(command("solve", "--replay", path, "--json"))["history"] == record["history"]
    np.save(tmp_path / "b.npy", 2 * b)
    assert_refused(command("solve", "--replay", path), "b.npy", "not the recorded one")


def test_a_replay_drops_what_no_longer_applies():
    recorded = Problem.resolve(
        LIGHT | {"pipeline": 16, "recurrence": "meurant", "rho": 0.1, "shifts": [1.0]}
    ).inputs()
    assert Problem.resolve({}, recorded).inputs() == recorded
    replayed = Problem.resolve({"pipeline": 0, "precision": "double", "source": "point"}, recorded)
    assert (replayed.recurrence, replayed.delta, replayed.seed, replayed.shifts, replayed.rho) == (None,) * 5
    assert Problem.resolve({"mubar": 0.1}, recorded).two_kappa_mu is None


CHANGES = {
    "tile": 2, "kappa": 0.13, "csw": 1.0, "mu": 0.1, "rho": 0.1, "theta_t": 0.0, "system": "full",
    "seed": 1, "shifts": [0.1], "precision": "double", "pipeline": 1, "updates": "delta",
    "delta": 1e-4, "tol": 1e-5, "maxiter": 40,
}  # fmt: skip


@pytest.mark.parametrize("name", CHANGES)
def test_every_option_changes_the_solve(name):
    plain = Problem.resolve(LIGHT | {"gauge": SMALL, "backend": "cpu"})
    changed = Problem.resolve({name: CHANGES[name]}, plain.inputs())
    assert run(changed).record["history"] != run(plain).record["history"]


def test_a_solve_that_does_not_converge_exits_with_1_and_is_recorded(tmp_path):
    np.save(tmp_path / "x.npy", earlier := source(operator(LIGHT).shape))
    result = solve("--maxiter", 5, "--json", "--record", tmp_path / "history", "--output", tmp_path / "x.npy")
    record = document(result, code=1)
    assert (record["converged"], record["stop_reason"], record["iterations"]) == (False, "maxiter", 5)
    assert len(list((tmp_path / "history").iterdir())) == 1
    assert "x.npy was not written" in result.stderr
    assert np.array_equal(np.load(tmp_path / "x.npy"), earlier)


def test_shifts_keep_their_order_and_report_their_own_state(tmp_path):
    record = document(solve("--shifts", "1, 1e-4,0.04", "--maxiter", 30, "--json", couplings=DOUBLET), code=1)
    assert [(shift["shift"], shift["converged"]) for shift in record["shifts"]] == [
        (1, True),
        (1e-4, False),
        (0.04, True),
    ]
    np.save(tmp_path / "b.npy", source(operator(DOUBLET).shape))
    result = solve(
        "--shifts",
        ",".join(map(str, SHIFTS)),
        "--source",
        "b.npy",
        "--output",
        "x.npy",
        couplings=DOUBLET,
        cwd=tmp_path,
    )
    assert result.returncode == 0
    assert distance(np.load(tmp_path / "x.npy"), stored("x_multishift_nd")) < 1e-7


def test_a_point_source_gives_tmlqcds_correlator_and_propagator(tmp_path, backend):
    record = document(
        solve("--source", "point", "--output", tmp_path / "p.lime", "--backend", backend, "--json")
    )
    assert record["pion_correlator"] == pytest.approx(cases()["small"]["pion_correlator"]["C"], rel=1e-7)
    theirs = read_propagator(shared("tmlqcd/propagator_4x6x8x10_s2c1.f64.lime"))
    assert distance(read_propagator(tmp_path / "p.lime")[3 * 2 + 1], theirs[0]) < 1e-7


def test_a_dry_run_sizes_a_job_that_could_not_run_here():
    size = document(
        command("solve", "--tile", 16, "--grid", "4x4x4x8", "--backend", "gpu", "--dry-run", "--json")
    )
    assert (size["lattice"], size["local_lattice"], size["ranks"]) == ([128, 128, 128, 256], [32] * 4, 512)
    assert 2000 < size["device_bytes_per_rank"] / 32**4 < 3500


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--tol", "-1"], "tol"),
        (["--tol", "nan"], "tol"),
        (["--mu", "0.1", "--two-kappa-mu", "0.1"], "same setting"),
        (["--recurrence", "meurant"], "pipeline"),
        (["--mu", "0.1", "--mubar", "0.1"], "doublet"),
        (["--rho", "0.1", "--system", "full"], "--rho"),
        (["--source", "point", "--system", "qpqm"], "point"),
        (["--source", "point", "--seed", "1"], "--seed"),
        (["--shifts", ""], "shifts"),
        (["--shifts", "1,,2"], "--shifts"),
        (["--shifts", "1,inf"], "finite"),
        (["--shifts", "-5"], "indefinite"),
        (["--gauge", SMALL], "--kappa"),
        (["--gauge", "absent.lime", "--kappa", "0.1"], "absent.lime"),
        (["--tile", "12"], "does not fit in memory"),
        (["--tile", "1000"], "does not fit in memory"),
        (["--grid", "1x1x1x2"], "2 ranks"),
        (["--transport", "host"], "several ranks"),
        (["--output", "x.txt"], ".npy"),
        (["--output", "absent/x.npy"], "absent"),
        (["--output", "x.lime"], "--system full"),
        (["--mu", "1e100"], "--mu must be"),
        (["--theta-y", "nan"], "--theta-y"),
        (["--mu", "0.1,0.2", "--shifts", "1"], "several masses"),
        (["--mu", "0.1,0.2", "--system", "full", "--output", "x.lime"], "one mass"),
        (["--guess", "absent.npy", "--dry-run"], "absent.npy"),
        (["--source-time", "3"], "--source z2"),
        (["--source", "z4", "--source-time", "16"], "from 0 to 15"),
        (["--source", "point", "--source-site", "1,2,3"], "four integers"),
        (["--source", "point", "--source-site", "8,0,0,0"], "from 0 to 7"),
        (["--solver", "banana"], "bicgstab"),
        (["--solver", "gcr", "--pipeline", "1"], "'pipeline'"),
        (["--solver", "gcr", "--shifts", "1"], "solver cg"),
        (["--solver", "gcr", "--set", "restart"], "KEY=VALUE"),
        (["--solver", "gcr", "--set", "restart=few"], "integer"),
        (["--solver", "gcr", "--set", "preconditioner.steps=4"], "needs a preconditioner"),
        (["--solver", "mr", "--set", "steps=4"], "for a preconditioner"),
        (["--solver", "deflated-cg", "--set", "vectors=0"], "vectors"),
        (["--set", "tol=1e-5", "--tol", "1e-6"], "same setting"),
    ],
    ids=str,
)
def test_bad_flags(arguments, words, here):
    assert_refused(here("solve", "--backend", "cpu", *arguments), words)


def test_bad_files(tmp_path):
    shape = operator(LIGHT).shape
    np.save(tmp_path / "nan.npy", np.full(shape, np.nan))
    np.save(tmp_path / "flat.npy", np.zeros(np.prod(shape)))
    lqcd.save_gauge(tmp_path / "odd.lime", lqcd.GaugeField(gauge().links[:3]))
    damaged = bytearray(SMALL.read_bytes())
    damaged[50_000] ^= 1
    (tmp_path / "damaged.lime").write_bytes(damaged)
    assert_refused(solve("--source", tmp_path / "nan.npy"), "NaN")
    assert_refused(solve("--source", tmp_path / "flat.npy"), "shape")
    assert_refused(solve("--gauge", tmp_path / "odd.lime"), "even extents")
    assert_refused(solve("--gauge", tmp_path / "damaged.lime"), "checksum")


def test_a_gpu_that_is_not_there_is_an_error():
    assert_refused(solve("--backend", "gpu", env={"CUDA_VISIBLE_DEVICES": ""}), "no GPU")
    assert document(solve("--json"))["inputs"]["backend"] == ("cpu" if gpu_problem() else "gpu")


def test_without_a_compiler_it_says_what_to_install():
    assert_refused(solve("--backend", "cpu", env={"CXX": "", "PATH": ""}), "C++ compiler", "install g++")


def test_two_processes_fill_a_cold_cache_at_once_and_agree_with_a_warm_one(tmp_path):
    def history(environment):
        arguments = ("--backend", "cpu", "--precision", "double", "--json")
        return document(solve(*arguments, couplings={"kappa": 0.134}, env=environment))["history"]

    with ThreadPoolExecutor() as threads:
        cold = list(threads.map(history, [{"LQCD_CACHE": str(tmp_path)}] * 2))
    assert cold == [history({})] * 2
    assert {path.suffix for path in (tmp_path / "cpu").iterdir()} == {".so"}


def test_the_cache_tells_processors_apart(tmp_path):
    """The same command line, as -march=native is, with another meaning."""
    build = "from lqcd.device.compiler import find_compiler; print(find_compiler().build('int one;'))"
    (tmp_path / "c++").write_text('#!/bin/sh\nexec g++ -D"$FEATURE" "$@"\n')
    (tmp_path / "c++").chmod(0o755)
    shared_home = {"LQCD_CACHE": str(tmp_path), "CXX": str(tmp_path / "c++")}
    libraries = [
        python("-c", build, env=shared_home | {"FEATURE": name}).stdout for name in ("OLD", "NEW", "OLD")
    ]
    assert libraries[0] == libraries[2] != libraries[1]


def test_info_has_what_a_bug_report_needs():
    facts = document(command("info", "--json"))
    assert facts.keys() >= {"lqcd", "python", "cpu", "gpu", "mpi", "cache"}
    assert facts["lqcd"]["version"] == lqcd.__version__
    assert facts["cpu"]["compiler"] in command("info").stdout
