"""What a method that is a plain Python loop needs around it: mixed precision, true residuals and an end.

The method solves for a correction, in its working precision and from zero. Once its residual has dropped by
`delta`, the true one is computed and it starts again. Only a true residual can end a solve as converged.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from solvers import checks
from solvers.algebra import dot, fused, fused_if_fixed, ratio
from solvers.checks import InputError
from solvers.result import History, Outcome, Result
from solvers.solver import Inverse, Progress, SetupProgress, Solver, silent
from solvers.spaces import PRECISIONS, Operator, Scalar, Space, Vector

Iterates = Iterator[tuple[Vector | Callable[[], Vector], Scalar]]

_DELTA = {"double": 1e-14, "single": 1e-5, "half": 1e-2}
_MARGIN = 0.9  # the iterated residual must be this far below the tolerance, so that the true one is too
_PATIENCE = 2000  # iterations without a new lowest residual, after which a method starts again
_STRIKES = 3  # restarts without progress that end a solve
_DIVERGED = 1e24
_REVIEWED = 16  # the least iterations over which a rate is judged


@dataclass(frozen=True, kw_only=True)
class Krylov(Solver):
    """The base of a method that is written as `iterate`."""

    precision: str = "double-single"
    delta: float | None = None
    """Start again from the true residual once the iterated one has dropped by this factor."""
    restart: int | None = None
    """Or after so many iterations."""
    steps: int | None = None
    """As a preconditioner, take just so many iterations. It then waits for no sum, and can be fused."""
    preconditioner: Solver | None = None

    slowest_rate: ClassVar[float | None] = None
    """A solve ends as stagnated if its last few iterations each cut the residual by less than this."""
    unjudged_iterations: ClassVar[int] = 0
    """So many at the start may gain nothing. Progress is measured from the residual that they leave."""

    def __post_init__(self) -> None:
        super().__post_init__()
        storage = PRECISIONS[checks.choice("precision", self.precision, PRECISIONS)]
        self.settle(delta=_DELTA[storage] if self.delta is None else checks.fraction("delta", self.delta))
        for name in ("restart", "steps"):
            if getattr(self, name) is not None:
                self.settle(**{name: checks.integer(name, getattr(self, name), most=1000)})
        if not isinstance(self.preconditioner, Solver | None):
            raise InputError(f"preconditioner must be a solver, not {self.preconditioner!r}")

    @classmethod
    def inapplicable(cls, options: Mapping[str, Any]) -> set[str]:
        return set() if options.get("steps") is None else {"tol", "maxiter", "delta", "restart"}

    @classmethod
    def implied(cls, options: Mapping[str, Any]) -> set[str]:
        storage = PRECISIONS.get(str(options.get("precision")))
        return {"delta"} if storage and options.get("delta") == _DELTA[storage] != cls.delta else set()

    @abstractmethod
    def iterate(self, A: Operator, r: Vector, M: Operator) -> Iterates:
        """Yield x and |r - A x|^2 after each iteration from x = 0. M is the preconditioner, or the identity.

        Where x costs extra, yield a function that makes it.
        """

    def prepared(self, A: Operator, progress: SetupProgress = silent) -> Self:
        inner = self.preconditioner and self.preconditioner.prepared(A, progress)
        return replace(self, preconditioner=inner)

    def bind(self, A: Operator, M: Operator | None = None) -> "Restarted":
        """M, if it is given, takes the place of the preconditioner."""
        if M is None and self.preconditioner:
            M = self.preconditioner.bind(A.at(PRECISIONS[self.precision]))
        return Restarted(self, A, M or Identity(A))


class Identity(Operator):
    hermitian = True

    def __init__(self, like: Operator) -> None:
        self._space = like.space

    @property
    def space(self) -> Space:
        return self._space

    def __matmul__(self, v: Vector, /) -> Vector:
        return v


@fused
def residual_of(A: Operator, b: Vector, x: Vector, storage: str) -> tuple[Vector, Scalar]:
    r = b - A @ x
    return r.at(storage), dot(r, r)


class Restarted(Inverse):
    solver: Krylov

    def __init__(self, solver: Krylov, A: Operator, M: Operator) -> None:
        super().__init__(solver, A)
        self.M, self._storage = M, PRECISIONS[solver.precision]

    @property
    def is_fixed(self) -> bool:
        return self.solver.steps is not None and self.M.is_fixed

    def refresh(self) -> None:
        self.M.refresh()

    def __matmul__(self, b: Vector, /) -> Vector:
        return super().__matmul__(b) if self.solver.steps is None else self._take_steps(b)

    @fused_if_fixed
    def _take_steps(self, b: Vector) -> Vector:
        *_, (x, _) = itertools.islice(self._iterates(b.at(self._storage)), self.solver.steps)
        return x() if callable(x) else x

    def _iterates(self, r: Vector) -> Iterates:
        iterates = self.solver.iterate(self.A.at(self._storage), r, self.M)
        first = next(iterates, None) if isinstance(iterates, Iterator) else None
        match first:
            case (x, rr) if (isinstance(x, Vector) or callable(x)) and not isinstance(rr, Vector):
                yield first
            case _:
                raise TypeError("iterate must yield x and the squared norm of its residual")
        del first, x  # or that vector would be held to the end
        yield from iterates

    def solve(
        self,
        b: Vector,
        guess: Vector | None = None,
        tol: Scalar = None,
        maxiter: int | None = None,
        progress: Progress | None = None,
    ) -> Result:
        solver, A = self.solver, self.A.at(b.storage)
        watch = _Watch(dot(b, b), solver.tol if tol is None else tol, maxiter or solver.maxiter, progress)
        if guess is None:
            x, r, rr = self.space.zeros(b.count, b.storage), b.at(self._storage), watch.bb
        else:
            x, (r, rr) = guess, residual_of(A, b, guess, self._storage)
        while watch.goes_on(rr, solver.slowest_rate, solver.unjudged_iterations):
            correction, usable = self._correct(r, watch)
            x = self.space.select(usable, (x + correction).at(b.storage), x)
            del r, correction
            r, rr = residual_of(A, b, x, self._storage)
        result = watch.result(x, solver.precision)
        if solver.restart and result.stop_reason in ("stagnated", "maxiter") and watch.restarts > 2:
            advice = f"it started again every {solver.restart} iterations, so a larger restart may help"
            return replace(result, notes=(advice,))
        return result

    def _correct(self, r: Vector, watch: "_Watch") -> tuple[Vector, Scalar]:
        """Returns a correction, and the right-hand sides that are to take it."""
        assert self.solver.delta is not None
        watch.aim = np.maximum(_MARGIN**2 * watch.target, self.solver.delta**2 * watch.true_rr)
        restart = self.solver.restart or self.space.default_restart
        with np.errstate(all="ignore"):  # a right-hand side that has ended may divide by zero
            for x, rr in itertools.islice(self._iterates(r), restart):  # noqa: B007
                if not watch.iterates_on(rr):
                    break
        return x() if callable(x) else x, watch.active


class _Watch:
    """Follows each right-hand side of a solve, and says why it stopped."""

    def __init__(self, bb: Scalar, tol: Scalar, maxiter: int, progress: Progress | None) -> None:
        self.bb, self.target, self.maxiter, self._progress = bb, np.square(tol) * bb, maxiter, progress
        self.iterations, self._strikes, self.restarts = np.zeros(len(bb), int), np.zeros(len(bb), int), 0
        self.true_rr = self.aim = self._iterated_rr = self._best = np.full(len(bb), np.inf)
        self.active, self._reasons = np.ones(len(bb), bool), np.full(len(bb), "", object)
        self._enough, self._diverged = _MARGIN**2 * self.target, _DIVERGED * bb
        self._history, self._reviewed = History(), (self.iterations, bb)

    def goes_on(self, rr: Scalar, slowest_rate: float | None, unjudged_iterations: int) -> bool:
        """Take note of true residuals."""
        if self.iterations.max() <= unjudged_iterations:
            self._best, self._reviewed = np.full(len(rr), np.inf), (self.iterations.copy(), rr)
        # A method that says it has reached its aim must have gained more than rounding would.
        improved = rr < self._best * np.where(self._iterated_rr <= self.aim, 0.5, 1 - 1e-6)
        self._strikes = np.where(improved, 0, self._strikes + 1)
        self.true_rr, self._best = rr, np.fmin(self._best, rr)
        self._lowest, self._waited, self.restarts = rr, 0, self.restarts + 1
        if self.active[0] or self.restarts == 1:
            self._log(self._history.updates if self.restarts > 1 else self._history.iterated, rr)
        self._stop(rr <= self.target, "converged")
        self._stop(~(rr < self._diverged), "breakdown")
        self._stop(self.iterations >= self.maxiter, "maxiter")
        self._stop(self._strikes >= _STRIKES, "stagnated")
        steps = self.iterations - self._reviewed[0]
        if slowest_rate and steps.max() >= _REVIEWED:
            self._stop(rr > slowest_rate ** (2 * steps) * self._reviewed[1], "stagnated")
            self._reviewed = self.iterations.copy(), rr
        self._iterated_rr = rr
        return bool(self.active.any())

    def iterates_on(self, rr: Scalar) -> bool:
        """Take note of an iteration. Right-hand sides that are done only keep the others company.

        A GPU is idle meanwhile, so this takes few array operations.
        """
        is_first = self._iterated_rr is self.true_rr
        counted = self.active if is_first else self.active & (self._iterated_rr > self._enough)
        self.iterations += counted
        self._iterated_rr = rr = abs(rr)
        if counted[0]:
            self._log(self._history.iterated, rr)
        if not all(is_bounded := rr < self._diverged):
            self._stop(~is_bounded, "breakdown")
        if self._progress is not None:
            self._progress(int(self.iterations.max()), float(self._relative(rr)[self.active].max(initial=0)))
        wanted = self.active & (rr > self.aim)
        self._waited = 0 if any(wanted & (rr < self._lowest)) else self._waited + 1
        self._lowest = np.fmin(self._lowest, rr)
        exhausted = max(self.iterations[self.active], default=0) >= self.maxiter
        return any(wanted) and self._waited < _PATIENCE and not exhausted

    def result(self, x: Vector, precision: str) -> Result:
        ends = zip(
            self._reasons, self.iterations.tolist(), self._relative(self.true_rr).tolist(), strict=True
        )
        outcomes = tuple(
            Outcome(stop_reason=reason, iterations=count, true_residual=residual, precisions=(precision,))
            for reason, count, residual in ends
        )
        return Result(x=x, outcomes=outcomes, iterations=int(self.iterations.sum()), history=self._history)

    def _stop(self, condition: Scalar, reason: str) -> None:
        self._reasons[self.active & condition] = reason
        self.active = self.active & ~condition

    def _log(self, log: list[tuple[int, float]], rr: Scalar) -> None:
        """A history is that of the first right-hand side."""
        bb = float(self.bb[0])
        log.append((int(self.iterations[0]), math.sqrt(float(rr[0]) / bb) if bb > 0 else 0.0))

    def _relative(self, rr: Scalar) -> Scalar:
        return np.sqrt(ratio(rr, self.bb))
