import numpy as np
import pytest
from tmlqcd import DOUBLET, LIGHT, PRECISIONS, SHIFTS, cases, distance, operator, residual, source, stored

import lqcd
from lqcd.solving.solve import attempt
from lqcd.wilson.operators import Normal
from solvers import CG, dot

ORDER = [2, 0, 3, 1]


@pytest.mark.parametrize("pipeline", [0, 1])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_tmlqcds_solutions_with_the_shifts_out_of_order(precision, pipeline, backend):
    expected, doublet = stored("x_multishift_nd")[ORDER], operator(DOUBLET, backend)
    b, shifts = source(doublet.shape), [SHIFTS[k] for k in ORDER]
    solution = lqcd.solve(doublet, b, shifts=shifts, precision=precision, pipeline=pipeline)
    for x, wanted, shift, outcome in zip(solution.x, expected, shifts, solution.outcomes, strict=True):
        assert distance(x, wanted) < 1e-7
        assert outcome.shift == shift
        assert outcome.true_residual <= 1e-10
        assert residual(DOUBLET, x, b, shift) == pytest.approx(outcome.true_residual, rel=1e-3)
    passes, refinements = zip(
        *((o.iterations, o.refinement_iterations) for o in solution.outcomes), strict=True
    )
    assert solution.iterations == max(passes) + sum(refinements)
    if precision == "double":
        alone = cases()["small"]["solutions"]["x_multishift_nd"]["iterations_1e10_each_shift_alone"]
        assert np.abs(np.array(passes) - np.array(alone)[ORDER]).max() <= 1
        assert not any(refinements)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_shifts_finish_independently(precision, backend):
    doublet = operator(DOUBLET, backend)
    b = lqcd.noise(doublet)
    solution = attempt(doublet, b, shifts=SHIFTS, precision=precision, maxiter=30)
    assert [outcome.stop_reason for outcome in solution.outcomes] == [
        "maxiter",
        "maxiter",
        "converged",
        "converged",
    ]
    assert not solution.converged
    for x, outcome in zip(solution.x, solution.outcomes, strict=True):
        assert residual(DOUBLET, x, b, outcome.shift) == pytest.approx(outcome.true_residual, rel=1e-3)


def test_each_shift_has_its_own_tolerance_and_a_good_one_is_not_refined(backend):
    doublet, tolerances = operator(DOUBLET, backend), [1e-4, 1e-12, 1e-5, 1e-9]
    solution = lqcd.solve(doublet, lqcd.noise(doublet), shifts=SHIFTS, tol=tolerances)
    for outcome, tol in zip(solution.outcomes, tolerances, strict=True):
        assert outcome.true_residual <= tol
        assert (outcome.refinement_iterations > 0) == (tol < 1e-8)
        assert outcome.precisions == (("single", "double-half") if tol < 1e-8 else ("single",))
    assert solution.outcomes[2].true_residual > 1e-6, "it went on after it had converged"


def test_32_shifts_that_repeat_and_nearly_coincide(backend):
    dirac = operator(LIGHT, backend)
    b, shifts = lqcd.noise(dirac), [0.01, 0.0, 0.01, 0.01 + 1e-15, 0.0, *np.geomspace(1e-6, 1e4, 27)]
    solution = lqcd.solve(dirac, b, shifts=shifts)
    assert np.array_equal(solution.x[0], solution.x[2])
    for k in (1, 3, 4, 20, 31):
        assert residual(LIGHT, solution.x[k], b, shifts[k]) < 1.001e-10


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("shifts", [[0.3, 1.0, 3.0, 30.0], [0.3, 1e3, 1e15, 1e200]])
def test_large_shifts_whose_coefficients_underflow(shifts, precision, backend):
    doublet = operator(DOUBLET, backend)
    solution = lqcd.solve(doublet, lqcd.noise(doublet), shifts=shifts, tol=1e-11, precision=precision)
    assert np.isfinite(solution.x).all()
    assert all(outcome.iterations + outcome.refinement_iterations <= 25 for outcome in solution.outcomes)


def test_refinement_goes_on_in_a_higher_precision_when_half_stagnates():
    solution = attempt(operator(LIGHT), source(operator(LIGHT).shape), shifts=[0.0, 1.0], tol=[1e-19, 1e-10])
    first, second = solution.outcomes
    assert (first.stop_reason, first.precisions) == (
        "stagnated",
        ("single", "double-half", "double-single", "double"),
    )
    assert second.converged


def test_a_negative_shift_is_solved_or_named_as_indefinite(backend):
    dirac = operator(LIGHT, backend)
    b = lqcd.noise(dirac)
    assert residual(LIGHT, lqcd.solve(dirac, b, shifts=[1.0, -1e-3]).x[1], b, -1e-3) < 1.001e-10
    for shifts in ([1.0, -0.1], [-50.0, 100.0]):
        with pytest.raises(lqcd.InputError, match=f"shift {min(shifts)} makes the system indefinite"):
            lqcd.solve(dirac, b, shifts=shifts)


@pytest.mark.parametrize("shifts", [[], [np.nan], [1.0, np.inf], [1.0] * 33, 0.5, ["1"]], ids=str)
def test_bad_shifts_are_refused(shifts):
    dirac = operator(LIGHT)
    with pytest.raises(lqcd.InputError, match="shifts must be"):
        lqcd.solve(dirac, lqcd.noise(dirac), shifts=shifts)


def test_shifts_from_guesses_solve_their_own_systems_in_fewer_iterations(backend):
    A, shifts = Normal(operator(LIGHT, backend).schur), [0.3, 0.001]
    inverse, b = CG().bind(A), A.space.noise(0)
    rough, _ = inverse.solve_shifted(b, shifts, [1e-6] * 2)
    from_zero, from_guesses = (inverse.solve_shifted(b, shifts, [1e-10] * 2, None, it) for it in ((), rough))
    assert from_guesses[1].iterations < from_zero[1].iterations
    for x, shift in zip(from_guesses[0], shifts, strict=True):
        r = b - A @ x - shift * x
        assert dot(r, r) <= 1e-20 * dot(b, b)
