"""The systems `qpqm` and `full` in terms of what a solver inverts: Q Q^dagger, or the unsquared S.

Where that is not the system itself, the system's own true residual decides, and a miss is solved for again.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lqcd.solving.shifts import ShiftCarrier, SmallShift, solve_divided
from lqcd.wilson.operators import Normal, Schur, gamma_5
from lqcd.wilson.stencil import Stencil
from solvers.algebra import dot, fused, ratio
from solvers.krylov import residual_of
from solvers.projection import chronological_guess
from solvers.request import Request
from solvers.result import History, Outcome, Report
from solvers.solver import Inverse, Progress, SetupProgress, Solver, silent
from solvers.spaces import Operator, Scalar, Vector

SYSTEMS = ("qpqm", "full")

Parts = Sequence[Vector]
"""A vector's odd sites, or its even and its odd ones."""


def first_operator(stencil: Stencil, solver: Solver) -> Operator:
    return Normal(Schur(stencil)) if solver.needs_hermitian else Schur(stencil)


class Binding:
    """A solver that has been set up for one operator."""

    def __init__(self, stencil: Stencil, solver: Solver, progress: SetupProgress = silent) -> None:
        self._S, self._field = Schur(stencil), stencil.coefficients.field
        self.solver = solver.prepared(first_operator(stencil, solver), progress)
        self._inverses: dict[Operator, Inverse] = {}
        self._carrier: ShiftCarrier | None = None

    def inverses(self, system: str) -> list[Inverse]:
        """The inverses that a system needs, brought up to date with the operator's gauge field."""
        S = self._S
        if self._field != S.stencil.coefficients.field:
            self._field = S.stencil.coefficients.field
            for inverse in self._inverses.values():
                inverse.refresh()
        needed = [first_operator(S.stencil, self.solver)]
        if system == "qpqm" and not self.solver.needs_hermitian:
            needed.append(S.negated_mu)
        return [self._inverse(A) for A in needed]

    def _inverse(self, A: Operator) -> Inverse:
        if A not in self._inverses:
            if not hasattr(inverse := self.solver.bind(A), "solve"):
                raise TypeError("bind must return what another solver's does, such as GCR().bind(A, cycle)")
            self._inverses[A] = inverse
        return self._inverses[A]

    def solve(
        self,
        system: str,
        request: Request,
        b: Parts,
        guesses: Sequence[Parts],
        progress: Progress | None,
        attempts: int = 3,
    ) -> tuple[list[Parts], Report]:
        """The solution, or one for each shift. There is a guess for each of those, or none."""
        inverses, odd_guesses = self.inverses(system), [guess[-1] for guess in guesses]
        if system == "qpqm" and self.solver.needs_hermitian:
            solutions, report = request.run(inverses[0], b[0], odd_guesses, progress)
        elif request.shifts is not None:
            solve_one = partial(self._solve_shifted, request.solver, attempts)
            solutions, report = solve_divided(self._S, request, b[0], odd_guesses, solve_one, progress)
        else:
            steps = _Full(self._S, *inverses) if system == "full" else _TwoSolves(self._S, *inverses)
            guess = [part.at("double") for part in guesses[0]] if guesses else None
            x, report = _solve_and_check(steps, request.solver, b, guess, progress, attempts)
            return [x], report
        return [[x] for x in solutions], report

    def _solve_shifted(
        self,
        solver: Solver,
        attempts: int,
        shift: SmallShift,
        b: Vector,
        nearest: list[Vector],
        progress: Progress | None,
    ) -> tuple[Vector, Report]:
        """Two solves for one shift, which becomes a site term of their operator."""
        if self._carrier is None:
            self._carrier = ShiftCarrier(self._S.stencil)
        S = Schur(self._carrier.shifted(shift))
        steps = _TwoSolves(S, self._inverse(S), self._inverse(S.negated_mu))
        source, limits = self._carrier.embedded(b), replace(solver, tol=shift.tol)
        guess = chronological_guess(
            Normal(S), source, (self._carrier.embedded(x.at("double")) for x in nearest)
        )
        (x,), report = _solve_and_check(
            steps, limits, [source], [guess] if guess else None, progress, attempts
        )
        return self._carrier.extracted(x), report


class _Budget:
    """Runs the solves of one system as one: they share `maxiter`, the progress and the report."""

    def __init__(self, maxiter: int, progress: Progress | None) -> None:
        self._maxiter, self._progress = maxiter, progress
        self.total: Report | None = None
        self.failed = False

    def solve(self, inverse: Inverse, b: Vector, aim: Scalar) -> Vector:
        """Solve until the norm of the residual is at most `aim`."""
        total = self.total
        left = self._maxiter - (total.longest if total else 0)
        if total is not None and left <= 0:
            self.total = replace(
                total, outcomes=tuple(replace(o, stop_reason="maxiter") for o in total.outcomes)
            )
            self.failed = True
            return 0.0 * b
        tol = np.minimum(ratio(aim, np.sqrt(dot(b, b))), 2.0)
        result = inverse.solve(
            b, None, tol, left, total.continuing(self._progress) if total else self._progress
        )
        report = Report(**result.summary())
        self.total, self.failed = (
            total.followed_by(report) if total else report,
            self.failed or not report.converged,
        )
        return result.x


class _Full:
    """The system M x = b. Its residual is that of the odd system, but for rounding."""

    def __init__(self, S: Schur, inverse: Inverse) -> None:
        self._S, self._inverse = S, inverse

    def residual(self, b: Parts, x: Parts) -> tuple[Parts, Scalar]:
        *r, rr = _full_residual(self._S, *b, *x)
        return r, rr

    def correction(self, r: Parts, aim: Scalar, budget: _Budget) -> Parts:
        S = self._S
        if self._inverse.hermitian:
            odd = S.q.negated_mu @ budget.solve(
                self._inverse, S.q.odd_source(*r), aim * S.stencil.couplings.scale
            )
        else:
            odd = budget.solve(self._inverse, S.odd_source(*r), aim)
        return S.even_part(odd, r[0]), odd


@fused
def _full_residual(S: Schur, b_even: Vector, b_odd: Vector, *x: Vector) -> tuple[Vector, Vector, Scalar]:
    even, odd = (b - image for b, image in zip((b_even, b_odd), S.full(*x), strict=True))
    return even, odd, dot(even, even) + dot(odd, odd)


class _TwoSolves:
    """The system qpqm as two solves: Q Q^dagger is gamma_5 S gamma_5 S', scaled, where S' has -mu."""

    _NORM_OF_S, _GAIN_IF_SMOOTH = 2.0, 0.6  # the second solve's residual is multiplied by S

    def __init__(self, S: Schur, first: Inverse, second: Inverse) -> None:
        self._S, self._first, self._second = S, first, second

    def residual(self, b: Parts, x: Parts) -> tuple[Parts, Scalar]:
        r, rr = residual_of(Normal(self._S), b[0], x[0], "double")
        return [r], rr

    def correction(self, r: Parts, aim: Scalar, budget: _Budget) -> Parts:
        couplings = self._S.stencil.couplings
        norm = self._GAIN_IF_SMOOTH if self._second.leaves_smooth_residual else self._NORM_OF_S
        norm += sum(map(abs, (couplings.twist, couplings.rho, couplings.epsilon, couplings.flavour_rho)))
        halfway = gamma_5(budget.solve(self._first, gamma_5(r[0]), 0.7 * aim))
        return [budget.solve(self._second, halfway, 0.7 * aim / norm) / couplings.scale**2]


def _solve_and_check(
    steps: _Full | _TwoSolves,
    solver: Solver,
    b: Parts,
    x: Parts | None,
    progress: Progress | None,
    attempts: int,
) -> tuple[Parts, Report]:
    bb: Scalar = sum(dot(part, part) for part in b)
    aim, budget = solver.tol * np.sqrt(bb), _Budget(solver.maxiter, progress)
    r, rr = (b, bb) if x is None else steps.residual(b, x)
    for attempt in range(attempts):
        if x is not None and (budget.failed or (np.sqrt(rr) <= aim).all()):
            break
        correction = steps.correction(r, aim / 2**attempt, budget)
        x = correction if x is None else [old + new for old, new in zip(x, correction, strict=True)]
        del r, correction
        r, rr = steps.residual(b, x)  # noqa: RUF059
    assert x is not None
    residuals = np.sqrt(ratio(rr, bb)).tolist()
    untouched = Outcome(stop_reason="converged", iterations=0, true_residual=0.0)
    total = budget.total or Report(
        outcomes=(untouched,) * len(bb), iterations=0, history=History([(0, residuals[0])])
    )
    outcomes = (
        each.judged(residual, solver.tol) for each, residual in zip(total.outcomes, residuals, strict=True)
    )
    return x, replace(total, outcomes=tuple(outcomes))
