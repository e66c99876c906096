"""The options of a solve, checked when they are built."""

import importlib
import math
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

from solvers import checks
from solvers.cg.classic import CLASSIC
from solvers.checks import InputError
from solvers.steps import Recurrence

PRECISIONS = {"double": "double", "double-single": "single", "double-half": "half"}
"""Each precision, and the storage in which it iterates."""

UPDATES = ("adaptive", "delta")
MAX_SHIFTS = 32


@cache
def recurrences() -> dict[str, Recurrence]:
    """The pipelined recurrences: every module of this package that defines RECURRENCE."""
    here = Path(__file__).parent
    modules = {
        module.name: importlib.import_module(f"{package}.{module.name}")
        for package, folder in (("solvers.cg", here), ("solvers", here.parent))
        for module in pkgutil.iter_modules([str(folder)])
    }
    return {name: module.RECURRENCE for name, module in modules.items() if hasattr(module, "RECURRENCE")}


@dataclass(frozen=True, kw_only=True)
class CG:
    """Conjugate gradients with reliable updates. Once built, a setting that does not apply is None."""

    precision: str = "double-half"
    pipeline: int = 0
    """0 for classic CG; any larger number for one reduction per iteration."""
    recurrence: str | None = None
    """Which pipelined recurrence: stable by default."""
    updates: str = "adaptive"
    """When the residual is recomputed in double: by an estimate of its error, or by `delta` alone."""
    delta: float | None = None
    """Recompute the residual once it has dropped by this factor: 0.1 by default."""
    tol: float = 1e-10
    """The true relative residual to reach, not squared."""
    maxiter: int = 100_000

    def __post_init__(self) -> None:
        checks.choice("precision", self.precision, PRECISIONS)
        checks.choice("updates", self.updates, UPDATES)
        self._settle("pipeline", checks.integer("pipeline", self.pipeline, 0))
        self._settle("maxiter", checks.integer("maxiter", self.maxiter, 1))
        self._settle("tol", checks.number("tol", self.tol, above=0, below=1))
        unused = self.inapplicable(vars(self))
        if "recurrence" not in unused:
            self._settle("recurrence", "stable" if self.recurrence is None else self.recurrence)
            checks.choice("recurrence", self.recurrence, recurrences())
        elif self.recurrence is not None:
            raise InputError("recurrence applies only to pipelined CG: set pipeline above 0, or leave it out")
        if "delta" not in unused:
            self._settle(
                "delta", checks.number("delta", 0.1 if self.delta is None else self.delta, above=0, below=1)
            )
        elif self.delta is not None:
            raise InputError(
                "delta does not apply to adaptive updates in double precision: set updates to delta"
            )

    def _settle(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def inapplicable(cls, options: Mapping[str, Any]) -> set[str]:
        """The settings that mean nothing beside these."""
        pipeline, precision, updates = (
            options.get(name, getattr(cls, name)) for name in ("pipeline", "precision", "updates")
        )
        unused = {"recurrence": pipeline == 0, "delta": (precision, updates) == ("double", "adaptive")}
        return {name for name, is_unused in unused.items() if is_unused}

    @staticmethod
    def checked_shifts(shifts: Iterable[float]) -> tuple[float, ...]:
        values = tuple(shifts) if isinstance(shifts, Iterable) else ()
        if not 1 <= len(values) <= MAX_SHIFTS:
            raise InputError(f"shifts must be a list of 1 to {MAX_SHIFTS} numbers, not of {len(values)}")
        for shift in values:
            if not isinstance(shift, Real) or not math.isfinite(shift):
                raise InputError(f"shifts must be finite numbers, not {shift!r}")
        return tuple(float(shift) for shift in values)

    @property
    def variant(self) -> Recurrence:
        return CLASSIC if self.recurrence is None else recurrences()[self.recurrence]
