"""lqcd-solve with other methods, guesses, several masses and every kind of source."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import SMALL, assert_refused, document, shared
from tmlqcd import CLOVER, DOUBLET, LIGHT, distance, operator, reference, residual, source

import lqcd
import lqcd.problems.run
import solvers.deflation

SHAPE = (10, 8, 6, 4, 4, 3)


def test_spatial_twists_give_tmlqcds_solution(solve_small, backend):
    theirs = json.loads(shared("tmlqcd/measurements.json").read_text())["twisted_solution"]
    thetas = {f"theta_{axis}": theta for axis, theta in zip("txyz", theirs["theta_txyz"], strict=True)}
    np.save("b.npy", b := source(SHAPE))
    arguments = ("--system", "full", "--source", "b.npy", "--output", "x.npy", "--backend", backend)
    record = document(solve_small(*arguments, couplings=LIGHT | thetas))
    x = np.load("x.npy")
    assert record["solution_norm2"] == pytest.approx(theirs["norm2"], rel=1e-8)
    assert x.flat[0] == pytest.approx(complex(*theirs["first_entry"]), rel=1e-7)
    assert np.vdot(b, x) == pytest.approx(complex(*theirs["b_dagger_x"]), rel=1e-8)


def test_a_nested_solver_is_set_listed_recorded_and_replayed(solve_small, here, tmp_path):
    nested = ("--solver", "gcr", "--set", "preconditioner=mr", "--set", " preconditioner.steps = 4")
    record, planned = document(solve_small(*nested)), document(solve_small(*nested, "--dry-run"))
    options = {"solver": "gcr", "solver.restart": 16, "solver.preconditioner.steps": 4, "pipeline": None}
    assert record["inputs"].items() >= options.items() <= planned["inputs"].items()
    assert 5 * record["iterations"] <= record["applications"][0] < 6 * record["iterations"]
    (tmp_path / "old.json").write_text(json.dumps(record))
    assert document(here("solve", "--replay", "old.json", "--json"))["history"] == record["history"]
    plain = document(here("solve", "--replay", "old.json", "--set", "preconditioner=none", "--json"))
    assert plain["iterations"] > 2 * record["iterations"]


@pytest.mark.parametrize("masses", ["0.008", "0.008,0.01"])
def test_a_solvers_notes_are_printed_once_and_recorded(masses, solve_small, monkeypatch):
    attempt = lqcd.problems.run.attempt

    def with_a_note(*arguments, **settings):
        solution = attempt(*arguments, **settings)
        outcomes = (replace(solution.outcomes[0], refinement_iterations=7),)
        return replace(solution, outcomes=outcomes, notes=("a larger restart may help",))

    monkeypatch.setattr(lqcd.problems.run, "attempt", with_a_note)
    record = document(result := solve_small("--two-kappa-mu", masses, couplings=CLOVER))
    assert result.stderr == "note: a larger restart may help\n"
    assert record["notes"] == ["a larger restart may help"]
    assert record["refinement_iterations"] == 7 * len(masses.split(","))


def test_cg_applies_the_operator_twice_in_an_iteration_or_an_update(solve_small):
    record = document(solve_small())
    updates = 1 + len(record["history"]["updates"])
    assert record["applications"] == [2 * (record["iterations"] + updates)]
    assert (record["inputs"]["solver"], record["solver_setup_seconds"]) == ("cg", 0)


@pytest.mark.parametrize(("file", "system"), [("x.npy", "qpqm"), ("x.lime", "full")])
def test_a_saved_solution_is_a_guess(file, system, solve_small):
    rough = document(solve_small("--system", system, "--tol", 1e-6, "--output", file))
    rest = document(solve_small("--system", system, "--guess", file, "--output", f"better-{file}"))
    assert 0 < rest["iterations"] < rough["iterations"]
    assert document(solve_small("--system", system, "--guess", f"better-{file}"))["iterations"] == 0
    assert_refused(solve_small("--source", "point", "--guess", file), "makes 12", "holds 1")


def test_low_modes_serve_every_source_and_mass(solve_small, monkeypatch, backend):
    searches, search = [], solvers.deflation.lowest_eigenpairs

    def counted(A, *arguments, **options):
        searches.extend([A] * (not A.space.backend.rehearsal))
        return search(A, *arguments, **options)

    monkeypatch.setattr(solvers.deflation, "lowest_eigenpairs", counted)
    dirac, masses = operator(LIGHT), [0.03, 0.001]
    lqcd.save_spinor("b.lime", sources := np.stack([lqcd.noise(dirac, seed) for seed in range(3)]), dirac)
    arguments = ("--two-kappa-mu", "0.03,0.001", "--source", "b.lime", "--backend", backend)
    deflating = ("--solver", "deflated-cg", "--set", "vectors=16", "--output", "x.npy")
    plain = document(solve_small(*arguments, couplings=CLOVER))
    record = document(solve_small(*arguments, *deflating, couplings=CLOVER))
    assert len(searches) == 1
    assert 0 < record["solver_setup_seconds"] < record["setup_seconds"]
    assert [each["two_kappa_mu"] for each in record["masses"]] == masses
    assert record["iterations"] == sum(each["iterations"] for each in record["masses"])
    assert record["masses"][1]["iterations"] < plain["masses"][1]["iterations"]
    for mass, solutions in zip(masses, np.load("x.npy"), strict=True):
        for x, b in zip(solutions, sources, strict=True):
            assert residual(CLOVER | {"two_kappa_mu": mass}, x, b) < 1.001e-10
    assert document(solve_small(*arguments, "--guess", "x.npy", couplings=CLOVER))["iterations"] == 0


def test_a_point_source_lies_at_its_site_and_time_counts_from_there(solve_small):
    record = document(solve_small("--source", "point", "--source-site", "1,2,3,4", "--output", "x.npy"))
    x, unit = np.load("x.npy"), np.zeros(SHAPE)
    unit[4, 3, 2, 1, 2, 1] = 1
    assert distance(reference(LIGHT).M(x[7]), unit) < 1.001e-10
    slices = np.roll((abs(x) ** 2).sum(axis=(0, 2, 3, 4, 5, 6)), -4)
    assert record["correlators"]["PP"] == pytest.approx(2 * slices / (4 * 6 * 8))


@pytest.mark.parametrize("kind", ["z2", "z4"])
def test_noise_lies_on_its_time_slice(kind, solve_small):
    record = document(solve_small("--source", kind, "--source-time", 3, "--output", "x.npy"))
    sizes = abs(reference(LIGHT).M(np.load("x.npy")))
    assert np.allclose(sizes, (np.arange(10) == 3).reshape(-1, 1, 1, 1, 1, 1), atol=1e-7)
    assert (record["inputs"]["system"], record["correlators"].keys()) == ("full", {"PP", "PA", "PV"})


def test_a_source_is_smeared_and_so_is_that_of_its_replay(solve_small, here):
    smearing = ("--smear-steps", 3, "--smear-alpha", 0.5, "--ape-steps", 2, "--ape-alpha", 0.4)
    first = solve_small("--source", "z4", *smearing, "--output", "x.npy")
    dirac, links = operator(LIGHT), lqcd.ape_smear(lqcd.load_gauge(SMALL), alpha=0.4, steps=2)
    wanted = lqcd.gaussian_smear(links, lqcd.slice_noise(dirac), alpha=0.5, steps=3)
    assert np.allclose(reference(LIGHT).M(np.load("x.npy")), wanted, rtol=0, atol=1e-8)
    Path("old.json").write_text(first.stdout)
    again, plain = (
        document(here("solve", "--replay", "old.json", "--json", *more))
        for more in ((), ("--smear-steps", 0))
    )
    assert again["solution_norm2"] == document(first)["solution_norm2"] < plain["solution_norm2"]
    assert plain["inputs"]["ape_steps"] is None
    assert_refused(solve_small("--smear-steps", 3), "needs --smear-alpha")
    assert_refused(solve_small(*smearing[4:]), "applies only with --smear-steps")


@pytest.mark.parametrize("couplings", [DOUBLET, LIGHT | {"rho": 0.06}], ids=["doublet", "rho"])
def test_two_unsquared_solves_make_one_of_the_normal_system(couplings, solve_small):
    np.save("b.npy", b := source(operator(couplings).shape))
    document(
        solve_small("--solver", "bicgstab", "--source", "b.npy", "--output", "x.npy", couplings=couplings)
    )
    assert residual(couplings, np.load("x.npy"), b) < 1.001e-10
