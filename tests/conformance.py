"""What every method must do, wherever it runs. As a script under mpiexec it checks them all on the ranks."""

import sys
from functools import cache

import numpy as np
import pytest
from scipy import sparse
from support import SHARED, SMALL
from tmlqcd import (
    LIGHT,
    PRECISIONS,
    distance,
    gauge,
    odd_part,
    operator,
    reference,
    source,
    stored,
    tiny_gauge,
)

import lqcd
import solvers
from lqcd.solving.preparing import METHODS

_SMALL_SETUP = {"deflated-cg": {"vectors": 4}, "mg": {"vectors": "8", "rounds": 1}}
_TMLQCD = {"qpqm": "x_QpQm_rho0", "full": "x_tmclover"}


class Place:
    """Where a method runs, with tmLQCD's source on some field."""

    def __init__(self, field):
        self.field, self.source = field, source((*field.lattice.shape, 4, 3))
        self.reference = reference(LIGHT, field)

    def assert_honest(self, system, x, b, outcome):
        check = self.reference
        image, wanted = (check.M(x), b) if system == "full" else (check.QQdag(x), odd_part(b))
        assert outcome.true_residual == pytest.approx(distance(image, wanted), rel=1e-3, abs=2e-15)
        assert outcome.converged == (outcome.true_residual <= 1e-10)


class OnLattice(Place):
    """Its sources and solutions are whole on every rank, so all ranks reach the same verdicts."""

    systems = ("qpqm", "full")

    def __init__(self, method, backend):
        super().__init__(gauge())
        self._dirac = operator(LIGHT, backend, lqcd.load_gauge(SMALL))
        self._solver = lqcd.prepare(self._dirac, method, **_SMALL_SETUP.get(method, {}))

    def solve(self, system, b, guess=None, **settings):
        lattice = self._dirac.lattice
        own = (..., *lattice.block, slice(None), slice(None))
        settings |= {"system": system, "solver": self._solver, "guess": None if guess is None else guess[own]}
        solution = _outcome(lqcd.solve, self._dirac, b[own], **settings)
        assert all(theirs == solution.outcomes for theirs in lattice.world.gather(solution.outcomes))
        return lattice.world.gather(lqcd.gather(solution.x, self._dirac))[0], solution


class OnArrays(Place):
    """The method sees only NumPy arrays, and a LinearOperator or, on a tiny field, a sparse matrix."""

    def __init__(self, method, tiny=True):
        super().__init__(tiny_gauge() if tiny else gauge())
        self._solver = METHODS.build(method, _SMALL_SETUP.get(method, {}))
        is_normal, everywhere = self._solver.needs_hermitian, np.ones(self.source.shape)
        self.systems, name = (["qpqm"], "QpQm") if is_normal else (["full"], "M")
        self._A = _tiny_matrix(name) if tiny else operator(LIGHT).linear_operator(name)
        self._entries = (odd_part(everywhere) if is_normal else everywhere) > 0

    def solve(self, system, b, guess=None, **settings):
        settings |= {"solver": self._solver, "guess": None if guess is None else guess[..., self._entries]}
        solution = _outcome(solvers.solve, self._A, b[..., self._entries], **settings)
        x = np.zeros(b.shape, complex)
        x[..., self._entries] = solution.x
        return x, solution


@cache
def _tiny_matrix(name):
    A = operator(LIGHT, field=tiny_gauge()).linear_operator(name)
    return sparse.csr_array(A @ np.eye(A.shape[0]))


def _outcome(solve, *arguments, **settings):
    try:
        solution = solve(*arguments, **settings)
    except lqcd.NotConverged as failure:
        assert not failure.solution.converged
        return failure.solution
    assert solution.converged
    return solution


@cache
def _solved(place, system):
    return place.solve(system, place.source)


def the_solution_is_tmlqcds(place, system):
    x, solution = _solved(place, system)
    assert solution.converged
    assert solution.applications[0] >= solution.iterations > 0
    place.assert_honest(system, x, place.source, solution)
    if place.field is gauge() and (SHARED / "tmlqcd").exists():
        assert distance(x, stored(_TMLQCD[system])) < 1e-7


def a_zero_source_gives_zero(place, system):
    for guess in (None, place.source):
        x, solution = place.solve(system, 0 * place.source, guess)
        assert (solution.converged, solution.iterations, solution.true_residual) == (True, 0, 0)
        assert not x.any()


def a_right_guess_takes_no_iteration(place, system):
    guess, _ = _solved(place, system)
    x, solution = place.solve(system, place.source, guess)
    assert (solution.converged, solution.iterations) == (True, 0)
    assert np.array_equal(x, guess)


def a_near_guess_saves_iterations(place, system):
    exact, from_zero = _solved(place, system)
    x, solution = place.solve(system, place.source, (1 + 1e-7) * exact)
    assert solution.converged
    assert 0 < solution.iterations < from_zero.iterations
    place.assert_honest(system, x, place.source, solution)


def it_fails_honestly_at_maxiter(place, system):
    x, solution = place.solve(system, place.source, maxiter=2)
    assert (solution.stop_reason, solution.iterations) == ("maxiter", 2)
    place.assert_honest(system, x, place.source, solution)


def a_rerun_gives_the_same_bits(place, system):
    first_x, first = _solved(place, system)
    place.solve(system, place.source.conj(), maxiter=3)
    x, again = place.solve(system, place.source)
    assert np.array_equal(x, first_x)
    assert (again.history, again.applications) == (first.history, first.applications)


def each_source_of_a_stack_is_solved(place, system):
    stack = np.stack([place.source, 0 * place.source, 1e-60 * place.source.conj()])
    x, solution = place.solve(system, stack)
    assert solution.converged
    assert solution.outcomes[1].iterations == 0
    assert not x[1].any()
    for k in (0, 2):
        place.assert_honest(system, x[k], stack[k], solution.outcomes[k])


def every_precision_meets_the_tolerance(place, system):
    for precision in PRECISIONS:
        x, solution = place.solve(system, place.source, precision=precision)
        assert solution.converged, precision
        assert solution.outcomes[0].precisions == (precision,)
        place.assert_honest(system, x, place.source, solution)


ON_EVERY_SYSTEM = [
    the_solution_is_tmlqcds,
    a_zero_source_gives_zero,
    a_right_guess_takes_no_iteration,
    it_fails_honestly_at_maxiter,
]
CHECKS = [
    *ON_EVERY_SYSTEM,
    a_near_guess_saves_iterations,
    a_rerun_gives_the_same_bits,
    each_source_of_a_stack_is_solved,
    every_precision_meets_the_tolerance,
]


def conform(place, check):
    for system in place.systems if check in ON_EVERY_SYSTEM else place.systems[-1:]:
        check(place, system)


if __name__ == "__main__":
    for method in METHODS.built_in:
        place = OnLattice(method, sys.argv[1])
        for check in CHECKS:
            if check is not every_precision_meets_the_tolerance or "--every-precision" in sys.argv:
                conform(place, check)
        print(method, flush=True)
