"""Solvers as objects: their options, their nesting, and what each is for."""

import numpy as np
import pytest
from scipy import sparse
from tmlqcd import distance

import solvers
from solvers import GCR, MR, BiCGstab, DeflatedCG, Polynomial
from solvers.checks import InputError
from solvers.registry import METHODS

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
