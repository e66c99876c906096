"""Solvers as objects: their options, their nesting, and what each is for."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse
from tmlqcd import LIGHT, distance, operator, residual

import lqcd
import solvers
from solvers import GCR, MR, BiCGstab, DeflatedCG, Polynomial
from solvers.cg.classic import advance
from solvers.cg.recurrence import keep_direction
from solvers.checks import InputError
from solvers.registry import METHODS
from solvers.result import History, Outcome, Result
from solvers.solver import Inverse

UNSYMMETRIC = 4 * np.eye(40) + 0.3 * np.random.default_rng(0).normal(size=(40, 40))
ONES = np.ones(40)


@pytest.mark.parametrize(
    "inner",
    [
        MR(steps=2),
        BiCGstab(steps=2),
        GCR(tol=0.1),
        Polynomial(degree=3),
        GCR(steps=2, preconditioner=MR(steps=2)),
    ],
    ids=lambda inner: type(inner).__name__,
)
@pytest.mark.parametrize("outer", [GCR, BiCGstab, MR])
def test_any_method_preconditions_any_other(outer, inner):
    solution = solvers.solve(UNSYMMETRIC, ONES, solver=outer(preconditioner=inner))
    assert distance(UNSYMMETRIC @ solution.x, ONES) <= 1.001e-10
    assert solution.iterations < solvers.solve(UNSYMMETRIC, ONES, solver=outer).iterations


def test_a_tree_of_solvers_comes_back_from_its_flat_options():
    tree = GCR(restart=None, preconditioner=BiCGstab(steps=2, preconditioner=Polynomial(degree=3)))
    flat = {name: value for name, value in METHODS.options_of(tree).items() if value is not None}
    assert (flat["restart"], flat["preconditioner.preconditioner.degree"]) == ("none", 3)
    rebuilt = METHODS.build("gcr", {name: str(value) for name, value in flat.items()})
    assert METHODS.options_of(rebuilt) == METHODS.options_of(tree)


def test_delta_follows_a_new_precision_unless_it_was_chosen():
    half = {"precision": "double-half"}
    assert METHODS.build(GCR(), half) == METHODS.build("gcr", half, METHODS.options_of(GCR())) == GCR(**half)
    assert METHODS.build(GCR(delta=0.3), half).delta == 0.3
    assert METHODS.build(GCR(), half | {"delta": 1e-5}).delta == 1e-5


def test_low_modes_stay_deflated_in_half_precision():
    spectrum = np.concatenate([np.geomspace(1e-5, 1e-3, 6), np.linspace(0.05, 2, 474)])
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(480, 480)))[0]
    matrix, b = rotation * spectrum @ rotation.T, np.ones(480)
    without_them = solvers.solve(sparse.diags_array(spectrum[6:]), b[6:], precision="double").iterations
    deflated = solvers.solve(matrix, b, solver=DeflatedCG(vectors=8)).iterations
    assert deflated < 1.5 * without_them < solvers.solve(matrix, b).iterations / 3


@pytest.mark.parametrize("method", ["bicgstab", "gcr", "mr"])
def test_an_operator_that_gives_no_numbers_is_a_breakdown(method):
    with pytest.raises(solvers.NotConverged, match="broke down"):
        solvers.solve(np.nan * UNSYMMETRIC, ONES, solver=method)


def test_a_complex_guess_for_a_real_system():
    assert (
        distance(UNSYMMETRIC @ solvers.solve(UNSYMMETRIC, ONES, solver="gcr", guess=1j * ONES).x, ONES)
        < 1e-10
    )


@pytest.mark.parametrize(
    ("b", "settings", "words"),
    [
        (np.ones((0, 40)), {}, "does not fit"),
        (ONES, {"guess": ONES[1:]}, "guess has the shape"),
        (ONES, {"solver": dict}, "not a subclass"),
        (ONES, {"solver": "deflated-cg"}, "too many"),
        (ONES, {"solver": "gcr", "restart.steps": 1}, "not a solver"),
        (
            ONES,
            {"solver": "gcr", "preconditioner": "polynomial", "preconditioner.tol": 0.1},
            "does not apply",
        ),
    ],
)
def test_bad_requests_are_refused(b, settings, words):
    with pytest.raises(InputError, match=words):
        solvers.solve(UNSYMMETRIC, b, **settings)


def test_a_preconditioner_stops_at_a_tenth_however_it_is_given():
    assert GCR(preconditioner=BiCGstab()) == METHODS.build("gcr", {"preconditioner": "bicgstab"})
    assert METHODS.build("gcr", {"preconditioner": BiCGstab()}).preconditioner.tol == 0.1
    assert GCR(preconditioner=BiCGstab()).preconditioner.tol == 0.1
    assert GCR(preconditioner=BiCGstab(tol=1e-10)).preconditioner.tol == 1e-10


def test_a_restarted_gcr_that_stagnates_advises_a_larger_restart():
    cyclic_shift, first = np.roll(np.eye(8), 1, axis=0), np.eye(8)[0]
    with pytest.raises(solvers.NotConverged, match="every 4 iterations, so a larger restart"):
        solvers.solve(cyclic_shift, first, solver="gcr", restart=4)


class Boastful(Inverse):
    def solve(self, b, guess=None, tol=None, maxiter=None, progress=None):
        outcome = Outcome(stop_reason="converged", iterations=1, true_residual=1e-12)
        return Result(x=0.5 * b, outcomes=(outcome,), iterations=1, history=History([(0, 1.0)]))


@dataclass(frozen=True, kw_only=True)
class Halving(solvers.Solver):
    hermitian = True

    def bind(self, A):
        return Boastful(self, A)


def test_a_plug_in_cannot_claim_convergence():
    with pytest.raises(solvers.NotConverged) as failure:
        solvers.solve(np.eye(40), ONES, solver=Halving())
    assert failure.value.solution.true_residual == pytest.approx(0.5)
    dirac = operator(LIGHT)
    with pytest.raises(solvers.NotConverged) as failure:
        lqcd.solve(dirac, b := lqcd.noise(dirac), solver=Halving())
    assert failure.value.solution.true_residual == pytest.approx(residual(LIGHT, b / 2, b))


def test_nor_can_a_recurrence_that_spoils_the_solution_afterwards():
    def spoil(A, s, residual, keep):
        keep_direction(A, s, residual, keep)
        s.x = s.x + solvers.where(s.rr < 1e-6, 1e-3, 0.0) * s.b

    with pytest.raises(solvers.NotConverged):
        solvers.solve(np.eye(40), ONES, pipeline=1, recurrence=solvers.Recurrence(advance, spoil))


def test_a_ratio_with_a_complex_denominator_is_their_quotient():
    assert solvers.ratio(np.array([2j, 1]), np.array([-1j, 0])).tolist() == [-2, 0]
