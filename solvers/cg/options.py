"""The options of CG, checked against each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from solvers import checks
from solvers.cg.classic import CLASSIC
from solvers.cg.recurrence import Recurrence
from solvers.cg.variants import find_recurrence
from solvers.checks import InputError
from solvers.solver import Solver
from solvers.spaces import PRECISIONS

UPDATES = ("adaptive", "delta")
MAX_SHIFTS = 32


@dataclass(frozen=True, kw_only=True)
class CGOptions(Solver):
    """Once built, a setting that does not apply is None."""

    precision: str = "double-half"
    pipeline: int = 0
    """0 for classic CG; any larger number for one reduction per iteration."""
    recurrence: str | Recurrence | None = None
    """Pipelined CG's recurrence: a name (by default stable), a file with a RECURRENCE, or the object."""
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
