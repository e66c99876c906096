"""How a solve went."""

from dataclasses import dataclass, field, replace
from typing import Any

ADVICE = {
    "maxiter": "the iteration limit was reached; raise maxiter",
    "stagnated": "the true residual stopped falling; loosen tol, or try another precision or recurrence",
    "breakdown": "the iteration broke down; use a higher precision or another recurrence, and check that the "
    "operator is positive definite",
}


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
    """Of the first right-hand side, or of the pass and then each refinement."""

    @property
    def converged(self) -> bool:
        return all(outcome.converged for outcome in self.outcomes)

    @property
    def stop_reason(self) -> str:
        return next((o.stop_reason for o in self.outcomes if not o.converged), "converged")

    @property
    def true_residual(self) -> float:
        """The worst."""
        return max((o.true_residual for o in self.outcomes), key=lambda r: (r != r, r))

    def followed_by(self, later: "Report") -> "Report":
        """This solve and its continuation as one."""
        history = History(list(self.history.iterated), list(self.history.updates))
        history.extend(later.history, self.outcomes[0].iterations)
        pairs = zip(self.outcomes, later.outcomes, strict=True)
        outcomes = tuple(
            replace(last, iterations=first.iterations + last.iterations) for first, last in pairs
        )
        return Report(outcomes=outcomes, iterations=self.iterations + later.iterations, history=history)


class NotConverged(RuntimeError):
    """A solve missed its tolerance. `solution` holds what it reached."""

    def __init__(self, solution: Report) -> None:
        super().__init__(
            f"not converged: the true residual is {solution.true_residual:.3g} after {solution.iterations} "
            f"iterations; {ADVICE[solution.stop_reason]}"
        )
        self.solution = solution

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.solution,), vars(self)


class Indefinite(ValueError):
    """A negative shift reaches into the spectrum."""
