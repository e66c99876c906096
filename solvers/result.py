"""How a solve went."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from solvers.spaces import Vector

Later = TypeVar("Later", bound="Report")

_ADVICE = {
    "maxiter": "the iteration limit was reached; raise maxiter",
    "stagnated": "the true residual stopped falling; loosen tol, or try another precision or method",
    "breakdown": "the iteration broke down; use a higher precision or another method, "
    "and for CG check that the operator is positive definite",
}


def advice_after(stop_reason: str, true_residual: float | None) -> str:
    if stop_reason == "stagnated" and (true_residual or 0) > 1:
        return "the iteration diverged; try another method, or another preconditioner"
    return _ADVICE[stop_reason]


@dataclass
class History:
    """Relative residuals by iteration: the iterated ones, and the true ones of the reliable updates."""

    iterated: list[tuple[int, float]] = field(default_factory=list)
    updates: list[tuple[int, float]] = field(default_factory=list)

    def extend(self, later: "History", offset: int) -> None:
        self.iterated += [(offset + iteration, residual) for iteration, residual in later.iterated]
        self.updates += [(offset + iteration, residual) for iteration, residual in later.updates]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The end of one right-hand side, or of one shift."""

    stop_reason: str
    """converged, maxiter, stagnated or breakdown."""
    iterations: int
    """For a shift, those of the multi-shift pass in which it took part."""
    true_residual: float
    refinement_iterations: int = 0
    precisions: tuple[str, ...] = ()
    """The precisions used in turn."""
    shift: float | None = None

    @property
    def converged(self) -> bool:
        return self.stop_reason == "converged"

    def judged(self, residual: float, tol: float) -> "Outcome":
        """The outcome by the true residual of the system that this one stood for."""
        missed = "stagnated" if self.converged else self.stop_reason
        return replace(self, true_residual=residual, stop_reason="converged" if residual <= tol else missed)


@dataclass(frozen=True, kw_only=True)
class Report:
    """The outcomes of a solve, in the order of its right-hand sides or shifts."""

    outcomes: tuple[Outcome, ...]
    iterations: int
    """The total. A multi-shift pass counts once, and each refinement adds to it."""
    history: History = field(repr=False)
    """The residuals of the first right-hand side, or of the multi-shift pass and then each refinement."""
    notes: tuple[str, ...] = ()
    """What the user should know of how it went, in sentences."""

    @property
    def converged(self) -> bool:
        return all(outcome.converged for outcome in self.outcomes)

    @property
    def stop_reason(self) -> str:
        return next((o.stop_reason for o in self.outcomes if not o.converged), "converged")

    @property
    def true_residual(self) -> float:
        """The worst true residual of any right-hand side or shift."""
        return max((o.true_residual for o in self.outcomes), key=lambda r: (r != r, r))

    @property
    def longest(self) -> int:
        """The iterations of the right-hand side that took most."""
        return max(outcome.iterations for outcome in self.outcomes)

    def summary(self) -> dict[str, Any]:
        """The fields of a Report, to build something that has more."""
        return {each.name: getattr(self, each.name) for each in fields(Report)}

    def followed_by(self, later: Later) -> Later:
        """This solve and its continuation as one."""
        history = History(list(self.history.iterated), list(self.history.updates))
        history.extend(later.history, self.outcomes[0].iterations)
        pairs = zip(self.outcomes, later.outcomes, strict=True)
        outcomes = tuple(
            replace(
                last,
                iterations=first.iterations + last.iterations,
                refinement_iterations=first.refinement_iterations + last.refinement_iterations,
            )
            for first, last in pairs
        )
        notes, iterations = tuple(dict.fromkeys(self.notes + later.notes)), self.iterations + later.iterations
        return replace(later, outcomes=outcomes, iterations=iterations, history=history, notes=notes)

    def continuing(
        self, progress: Callable[[int, float], None] | None
    ) -> Callable[[int, float], None] | None:
        """The progress of a continuation, which counts on from here."""
        done = self.longest
        return progress and (lambda iterations, residual: progress(done + iterations, residual))


@dataclass(frozen=True, kw_only=True)
class Result(Report):
    x: Vector = field(repr=False)
    """After a failure, the last iterate."""


class NotConverged(RuntimeError):
    """A solve missed its tolerance. `solution` holds what it reached."""

    def __init__(self, solution: Report) -> None:
        advice = advice_after(solution.stop_reason, solution.true_residual)
        super().__init__(
            f"not converged: the true residual is {solution.true_residual:.3g} after {solution.iterations} "
            f"iterations; {'; '.join([advice, *solution.notes])}"
        )
        self.solution = solution

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.solution,), vars(self)
