"""What multigrid solves, and in how many iterations."""

import numpy as np
import pytest
from support import BENCHMARK, COARSE, SMALL, assert_refused, command, document
from tmlqcd import (
    DOUBLET,
    LIGHT,
    SHIFTS,
    WITH_RHO,
    distance,
    gauge,
    operator,
    reference,
    residual,
    source,
    stored,
)

import lqcd
from lqcd.multigrid.coarse.dense_inverse import DenseInverse
from lqcd.solving import shifts

FEW = {"blocks": "2x3x2x5,2x1x2x2", "vectors": "8,8"}
FLAGS = ("--gauge", SMALL, "--kappa", 0.134, "--csw", 1.69, "--solver", "mg", "--backend", "cpu")


def test_one_set_up_gives_tmlqcds_solutions_in_both_systems(backend):
    dirac = operator(LIGHT, backend)
    solver, b = lqcd.prepare(dirac, "mg", **FEW), source(dirac.shape)
    assert distance(lqcd.solve(dirac, b, system="full", solver=solver).x, stored("x_tmclover")) < 1e-7
    assert distance(lqcd.solve(dirac, b, solver=solver).x, stored("x_QpQm_rho0")) < 1e-7
    shifted = lqcd.solve(dirac.with_rho(WITH_RHO["rho"]), b, solver=solver)
    assert distance(shifted.x, stored("x_QpQm_rho")) < 1e-7


@pytest.mark.parametrize(
    ("couplings", "options"),
    [
        ({"kappa": 0.15}, FEW),
        ({"kappa": 0.15, "two_kappa_mu": -0.01}, FEW | {"dense": 0}),
        (LIGHT, FEW | {"dense": 0, "deflation": 0}),
        ({"kappa": 0.134, "csw": 1.69}, {"blocks": "4x2x4x2", "vectors": 8, "bits": 16}),
        (LIGHT, {"blocks": "2x3x2x5,2x1x2x1,1x2x2x2", "vectors": 8}),
    ],
    ids=["Wilson", "twisted, deflated", "not deflated", "clover, odd extents", "four levels"],
)
def test_every_operator_and_shape_of_hierarchy(couplings, options, backend):
    dirac = operator(couplings, backend)
    b = np.stack([lqcd.noise(dirac, seed) for seed in range(2)])
    solution = lqcd.solve(dirac, b, system="full", solver="mg", **options)
    for x, each in zip(solution.x, b, strict=True):
        assert distance(reference(couplings).M(x), each) <= 1e-10
    assert len(solution.applications) == options["blocks"].count(",") + 2
    assert solution.iterations <= 2 * 20
    assert not solution.notes


def test_no_critical_slowing_down(backend):
    dirac = operator({"kappa": 0.1385, "csw": 1.74, "mu": 0.0005}, backend, gauge(BENCHMARK))
    solver, b = lqcd.prepare(dirac, "mg"), lqcd.noise(dirac)
    light, heavy = (
        lqcd.solve(each, b, system="full", solver=solver) for each in (dirac, dirac.with_mu(0.01))
    )
    assert light.iterations <= min(45, 1.5 * heavy.iterations)


def test_a_coarse_field_at_zero_mass(backend):
    couplings = {"kappa": 0.148, "csw": 1.75}
    dirac = operator(couplings, backend, gauge(COARSE))
    x = lqcd.solve(dirac, b := lqcd.noise(dirac), system="full", solver="mg").x
    assert distance(reference(couplings, gauge(COARSE)).M(x), b) <= 1e-10


def test_a_set_up_follows_another_field(backend):
    solver = lqcd.prepare(operator(LIGHT, backend), "mg", **FEW)
    moved = lqcd.GaugeField(np.roll(gauge().links, 1, axis=0))
    dirac = operator(LIGHT, backend, moved)
    stale = lqcd.solve(dirac, b := lqcd.noise(dirac), solver=solver)
    assert residual(LIGHT, stale.x, b, field=moved) <= 1e-10
    solver.refresh(dirac, rounds=3)
    assert lqcd.solve(dirac, b, solver=solver).iterations < stale.iterations


def test_vectors_are_smoothed_once_they_are_stale_and_only_then(backend):
    solver = lqcd.prepare(dirac := operator(LIGHT, backend), "mg", **FEW)
    fresh = solver._hierarchy.stacks
    solver.refresh(dirac, rounds=0)
    assert solver._hierarchy.stacks is fresh
    moved = operator(LIGHT, backend, lqcd.GaugeField(np.roll(gauge().links, 1, axis=0)))
    stale = lqcd.solve(moved, b := lqcd.noise(moved), solver=solver)
    solver.refresh(moved, rounds=0)
    assert lqcd.solve(moved, b, solver=solver).iterations < stale.iterations


def test_neighbouring_shifts_share_the_inverse_of_the_last_level(monkeypatch):
    assert shifts.shared_shifts([4e-4, 1e-4, 1e-5, 1e-6, 0.0]) == [1e-4, 1e-4, 1e-4, 1e-6, 0.0]
    solver = lqcd.prepare(operator(LIGHT), "mg", vectors=4, blocks="2x3x2x5,2x1x1x1")
    masses, inverted = [], DenseInverse._inverted
    monkeypatch.setattr(DenseInverse, "_inverted", lambda *a: masses.append(a[1].masses) or inverted(*a))
    monkeypatch.setattr(shifts, "_COST_OF_A_SHIFT", 1e-3)
    doublet = operator(DOUBLET)
    solution = lqcd.solve(doublet, lqcd.noise(doublet), solver=solver, shifts=[1e-5, 1e-4, 4e-4])
    assert max(outcome.true_residual for outcome in solution.outcomes) <= 1e-10
    assert sum(each.flavour_rho != 0 for each in masses) == 1


def test_the_same_call_gives_the_same_bits(backend):
    dirac = operator(LIGHT, backend)
    first, again = (lqcd.solve(dirac, lqcd.noise(dirac), solver="mg", **FEW).x for _ in range(2))
    assert np.array_equal(first, again)


def test_the_doublet_gives_tmlqcds_solutions_with_shifts_too(backend):
    dirac = operator(DOUBLET, backend)
    solver, b = lqcd.prepare(dirac, "mg", **FEW), source(dirac.shape)
    assert distance(reference(DOUBLET).M(lqcd.solve(dirac, b, system="full", solver=solver).x), b) <= 1e-10
    shifted = lqcd.solve(dirac, b, shifts=SHIFTS, solver=solver)
    assert shifted.applications[1] > 0
    for x, expected in zip(shifted.x, stored("x_multishift_nd"), strict=True):
        assert distance(x, expected) < 1e-7


def test_shifts_of_one_flavour(backend):
    couplings, shifts = LIGHT | {"two_kappa_mu": 0.001}, [1e-6, 0.5, 1e-5]
    dirac = operator(couplings, backend)
    solution = lqcd.solve(dirac, b := lqcd.noise(dirac), shifts=shifts, solver="mg", **FEW)
    assert solution.applications[1] > 0
    for x, shift in zip(solution.x, shifts, strict=True):
        assert residual(couplings, x, b, shift) <= 1e-10


def test_the_doublet_takes_under_a_third_of_the_fine_applications_of_cg(backend):
    couplings = {"kappa": 0.1385, "csw": 1.74, "mubar": 0.1247, "epsbar": 0.1315}
    dirac = lqcd.Doublet(gauge(BENCHMARK), backend=backend, **couplings)
    by_mg, by_cg = (lqcd.solve(dirac, lqcd.noise(dirac), system="full", solver=it) for it in ("mg", "cg"))
    assert by_mg.applications[0] < by_cg.applications[0] / 3


def test_the_record_has_every_choice_and_the_tracker_finds_a_worse_one(tmp_path):
    for name, *more in (("old.json",), ("new.json", "--set", "smoothing=1", "--set", "seed=5")):
        result = command("solve", *FLAGS, "--mu", 0.03, "--set", "vectors=8", *more, "--json")
        inputs = document(result)["inputs"]
        assert (inputs["solver.blocks"], inputs["solver.vectors"]) == ("4x3x4x5", "8")
        (tmp_path / name).write_text(result.stdout)
    explained = document(command("track", "explain", "old.json", "new.json", "--json", cwd=tmp_path), 1)
    assert explained["culprits"] == ["solver.smoothing"]


def test_what_does_not_fit_is_refused_at_once():
    assert_refused(command("solve", *FLAGS, "--set", "blocks=4x4x4x4"), "blocks=4x3x4x5 would")
