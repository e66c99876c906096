"""What a caller asks for, checked, and the choice between CG and multi-shift CG."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from solvers.cg.multishift import run_multishift
from solvers.cg.options import CG
from solvers.cg.run import Progress, run_cg
from solvers.checks import InputError
from solvers.result import Report
from solvers.system import System


@dataclass(frozen=True)
class Request:
    options: CG
    shifts: tuple[float, ...] | None
    tolerances: tuple[float, ...]
    """One for each shift, or just one."""

    @classmethod
    def checked(cls, shifts: Iterable[float] | None, settings: dict[str, Any]) -> "Request":
        """`settings` are the fields of CG, except that with shifts `tol` may list one for each."""
        if unknown := sorted(settings.keys() - {option.name for option in fields(CG)}):
            raise InputError(f"unknown setting {unknown[0]!r}")
        tol = settings.get("tol", CG.tol)
        listed = isinstance(tol, Iterable) and not isinstance(tol, str)
        values = None if shifts is None else CG.checked_shifts(shifts)
        count = 1 if values is None else len(values)
        tolerances = tuple(CG(tol=each).tol for each in (tol if listed else [tol] * count))
        if len(tolerances) != count:
            raise InputError(
                f"tol must be one number or one for each shift, not {len(tolerances)} for {count}"
            )
        others = {name: value for name, value in settings.items() if name != "tol"}
        return cls(CG(tol=min(tolerances), **others), values, tolerances)

    @property
    def places(self) -> Sequence[int]:
        """Which of the system's solutions belongs to each shift. The system has them in ascending order."""
        order = self._ascending()
        return [order.index(k) for k in range(len(order))]

    def _ascending(self) -> list[int]:
        shifts = self.shifts or (0.0,)
        return sorted(range(len(shifts)), key=shifts.__getitem__)

    def run(self, system: System, progress: Progress | None, sources: int = 1) -> Report:
        if self.shifts is None:
            return run_cg(system, self.options, self.tolerances * sources, progress)
        order = self._ascending()
        shifts, tolerances = [self.shifts[k] for k in order], [self.tolerances[k] for k in order]
        report = run_multishift(system, self.options, shifts, tolerances, progress)
        return replace(report, outcomes=tuple(report.outcomes[place] for place in self.places))
