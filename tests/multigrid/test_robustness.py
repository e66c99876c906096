"""Multigrid on fields and at masses that are hard for it. It must not fail where CG succeeds."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import COARSE, SMALL, command, document, flags
from tmlqcd import LIGHT, distance, gauge, operator, reference

import lqcd
from lqcd.multigrid.outer import ImpatientOuter
from solvers import krylov

ROUGH = {"kappa": 0.148, "csw": 1.75, "mu": 0.0007}
BEYOND_CRITICAL = {"kappa": 0.25, "mu": 0.01}


def iterations(solver, backend, **settings):
    dirac = operator(ROUGH, backend, gauge(COARSE))
    solution = lqcd.solve(dirac, lqcd.noise(dirac), system="full", solver=solver, **settings)
    assert not solution.notes
    return solution.iterations


def test_every_path_holds_on_a_rough_field(backend, tmp_path):
    """One test, so that the default set-up is made once. The fine vectors do not depend on deeper levels."""
    solver = lqcd.prepare(operator(ROUGH, backend, gauge(COARSE)), "mg")
    solver.save(saved := tmp_path / "setup.lime")
    default = iterations(solver, backend)
    assert default <= 60
    # Such a source has little but the near-null modes, on which plain GCR makes no progress at all.
    dirac = operator(ROUGH, backend, gauge(COARSE))
    low_modes = lqcd.solve(dirac, lqcd.noise(dirac), solver=solver, tol=1e-4).x
    solution = lqcd.solve(dirac, low_modes, solver=solver, tol=1e-4)
    assert not solution.notes
    assert solution.iterations <= 2 * default
    # Beyond the critical kappa, leaving that plateau takes so long that it could be mistaken for a stall.
    beyond = operator(ROUGH | {"kappa": 0.1495}, backend, gauge(COARSE))
    solution = lqcd.solve(beyond, low_modes, solver="mg", load=saved, tol=1e-3)
    assert not solution.notes
    assert solution.iterations <= 4 * default
    assert iterations("mg", backend, dense=0) <= 2 * default
    assert iterations("mg", backend, rounds=10) <= 1.1 * default
    deep = {"load": saved, "blocks": "4x4x4x4,1x1x2x2,2x2x1x1", "vectors": "24,40,48"}
    four_levels = lqcd.prepare(operator(ROUGH, backend, gauge(COARSE)), "mg", **deep)
    assert iterations(four_levels, backend) <= 2 * default
    # With neither an inverse nor deflation, a polynomial of degree 16 in place of the default would stall.
    assert iterations(replace(four_levels, dense=0, deflation=0), backend, tol=1e-4) <= 30
    words = ("--gauge", COARSE, *flags(ROUGH), "--system", "full", "--solver", "mg", "--backend", backend)
    split = document(command("solve", *words, "--json", ranks=2))
    assert split["iterations"] <= 2 * default
    assert not split.get("notes")


def test_a_slow_solve_goes_on_with_a_more_thorough_cycle(backend, monkeypatch):
    dirac = operator(LIGHT, backend)
    solver = lqcd.prepare(dirac, "mg", vectors=4, blocks="2x3x2x5,2x1x1x1,1x2x1x1", restart=2)
    usual = lqcd.solve(dirac, b := lqcd.noise(dirac), system="full", solver=solver)
    monkeypatch.setattr(ImpatientOuter, "slowest_rate", 1e-9)
    monkeypatch.setattr(krylov, "_REVIEWED", 2)
    slow = lqcd.solve(dirac, b, system="full", solver=solver)
    assert not usual.notes
    assert slow.notes == (
        "multigrid was slow, so it went on with deep_cycles=12 and 8 vectors on its last level",
    )
    assert slow.applications[3] > 2 * usual.applications[3]
    assert distance(reference(LIGHT).M(slow.x), b) <= 1e-10
    monkeypatch.undo()
    assert np.array_equal(lqcd.solve(dirac, b, system="full", solver=solver).x, usual.x)


def corner_of(name):
    if name == "free":
        return lqcd.GaugeField(np.broadcast_to(np.eye(3), (4, 4, 4, 4, 4, 3, 3)))
    return lqcd.GaugeField(gauge({"smooth": SMALL, "rough": COARSE}[name]).links[:4, :4, :4, :4])


@settings(max_examples=12)
@given(
    field=st.sampled_from(["free", "smooth", "rough"]),
    kappa=st.floats(0.1, 0.22),
    mu=st.sampled_from([0.0, 0.0007, -0.01, 0.2]),
    blocks=st.sampled_from(["2x2x2x2", "2x2x2x2,2x2x2x1", "4x4x2x2"]),
    dense=st.sampled_from([0, 4096]),
    deflation=st.sampled_from([0, None]),
    rounds=st.integers(0, 4),
    seed=st.integers(0, 100),
)
def test_it_solves_whatever_cg_solves(field, kappa, mu, **options):
    links, couplings = corner_of(field), {"kappa": kappa, "csw": 1.0, "two_kappa_mu": 2 * kappa * mu}
    dirac = operator(couplings, field=links)
    b = lqcd.noise(dirac)
    try:
        lqcd.solve(dirac, b, system="full", maxiter=5000)
    except lqcd.NotConverged:
        assume(False)
    x = lqcd.solve(dirac, b, system="full", solver="mg", vectors=4, **options).x
    assert distance(reference(couplings, links).M(x), b) <= 1e-10


def test_the_free_field_at_its_critical_kappa(backend):
    couplings, free = {"kappa": 0.125, "two_kappa_mu": 0.0025, "theta_t": 0}, corner_of("free")
    dirac = operator(couplings, backend, free)
    x = lqcd.solve(dirac, b := lqcd.noise(dirac), system="full", solver="mg").x
    assert distance(reference(couplings, free).M(x), b) <= 1e-10


@pytest.mark.parametrize("has_own_parts", [False, True])
def test_cg_finishes_where_no_hierarchy_helps_unless_the_user_chose_the_parts(has_own_parts):
    words = ["--gauge", SMALL, *flags(BEYOND_CRITICAL), "--system", "full", "--backend", "cpu", "--json"]
    words += ["--solver", "mg", "--set", "vectors=4", "--set", "blocks=2x3x2x5"]
    if has_own_parts:
        record = document(command("solve", *words, "--set", "smoother=mr", "--maxiter", 40), code=1)
        assert (record["converged"], record["refinement_iterations"]) == (False, 0)
        return
    result = command("solve", *words)
    record = document(result)
    assert record["iterations"] - record["refinement_iterations"] <= 40
    assert "CG finished" in record["notes"][0]
    assert record["notes"][0] in result.stderr
