"""CG as a solver: its options, and its solves with and without shifts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from solvers import checks
from solvers.cg.classic import CLASSIC
from solvers.cg.multishift import run_multishift
from solvers.cg.recurrence import Recurrence
from solvers.cg.run import run_cg
from solvers.checks import InputError
from solvers.plugins import find_recurrence
from solvers.result import Report, Result
from solvers.solver import Inverse, Progress, Solver
from solvers.spaces import PRECISIONS, Operator
from solvers.steps import Scalar, Vector

UPDATES = ("adaptive", "delta")
MAX_SHIFTS = 32


@dataclass(frozen=True, kw_only=True)
class CG(Solver):
    """Conjugate gradients with reliable updates. Once built, a setting that does not apply is None."""

    precision: str = "double-half"
    pipeline: int = 0
    """0 for classic CG; any larger number for one reduction per iteration."""
    recurrence: str | Recurrence | None = None
    """Of pipelined CG: a name, a file that defines RECURRENCE, or the object. It is stable by default."""
    updates: str = "adaptive"
    """When the residual is recomputed in double: by an estimate of its error, or by `delta` alone."""
    delta: float | None = None
    """Recompute the residual once it has dropped by this factor: 0.1 by default."""

    hermitian = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("precision", self.precision, PRECISIONS)
        checks.choice("updates", self.updates, UPDATES)
        self.settle(pipeline=checks.integer("pipeline", self.pipeline, 0))
        unused = self.inapplicable(vars(self))
        if "recurrence" not in unused:
            self.settle(recurrence="stable" if self.recurrence is None else self.recurrence)
            find_recurrence(self.recurrence)
        elif self.recurrence is not None:
            raise InputError("recurrence applies only to pipelined CG: set pipeline above 0, or leave it out")
        if "delta" not in unused:
            self.settle(delta=checks.fraction("delta", 0.1 if self.delta is None else self.delta))
        elif self.delta is not None:
            raise InputError(
                "delta does not apply to adaptive updates in double precision: set updates to delta"
            )

    @classmethod
    def inapplicable(cls, options: Mapping[str, Any]) -> set[str]:
        pipeline, precision, updates = (
            options.get(name, getattr(cls, name)) for name in ("pipeline", "precision", "updates")
        )
        unused = {"recurrence": pipeline == 0, "delta": (precision, updates) == ("double", "adaptive")}
        return {name for name, is_unused in unused.items() if is_unused}

    @staticmethod
    def checked_shifts(shifts: Any) -> tuple[float, ...]:
        return checks.numbers("shifts", shifts, most=MAX_SHIFTS)

    @property
    def variant(self) -> Recurrence:
        return CLASSIC if self.recurrence is None else find_recurrence(self.recurrence)

    def bind(self, A: Operator) -> Inverse:
        return CGInverse(self, A)


class CGInverse(Inverse):
    solver: CG

    def solve(
        self,
        b: Vector,
        guess: Vector | None = None,
        tol: Scalar = None,
        maxiter: int | None = None,
        progress: Progress | None = None,
    ) -> Result:
        options = self.solver
        if maxiter and maxiter != options.maxiter:  # a copy would check all options again
            options = replace(options, maxiter=maxiter)
        tolerances = np.full(b.count, options.tol if tol is None else tol, float).tolist()
        system = self.space.system(self.A, b, guess, 0)
        report = run_cg(system, options, tolerances, progress)
        return Result(**vars(report), x=system.solutions()[0].at(b.storage))

    def solve_shifted(
        self,
        b: Vector,
        shifts: Sequence[float],
        tolerances: Sequence[float],
        progress: Progress | None = None,
    ) -> tuple[list[Vector], Report]:
        """(A + shift) x = b for a single source. The results keep the order of the shifts."""
        order = np.argsort(shifts, kind="stable")
        system = self.space.system(self.A, b, None, len(shifts))
        report = run_multishift(
            system, self.solver, [shifts[k] for k in order], [tolerances[k] for k in order], progress
        )
        solutions, places = system.solutions(), np.argsort(order)
        outcomes = tuple(report.outcomes[place] for place in places)
        return [solutions[place] for place in places], replace(report, outcomes=outcomes)
