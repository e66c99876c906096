"""What a caller of `solve` asks for, checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from solvers import checks
from solvers.cg.solver import CG, CGInverse
from solvers.checks import InputError
from solvers.registry import Registry
from solvers.result import Report
from solvers.solver import Inverse, Progress, Solver
from solvers.spaces import Vector


@dataclass(frozen=True)
class Request:
    solver: Solver
    shifts: tuple[float, ...] | None
    tolerances: tuple[float, ...]
    """One for each shift, or just one."""

    @classmethod
    def checked(
        cls, methods: Registry, solver: str | Solver, shifts: Iterable[float] | None, settings: dict[str, Any]
    ) -> "Request":
        """`settings` are the solver's options, except that with shifts `tol` may list one for each."""
        values = None if shifts is None else CG.checked_shifts(shifts)
        count, tol = len(values or [0]), settings.get("tol")
        if isinstance(tol, Iterable) and not isinstance(tol, str):
            tolerances = tuple(checks.fraction("tol", each) for each in tol)
            if len(tolerances) != count:
                raise InputError(
                    f"tol must be one number or one for each shift, not {len(tolerances)} for {count}"
                )
            built = methods.build(solver, settings | {"tol": min(tolerances)})
        else:
            built = methods.build(solver, settings)
            tolerances = (built.tol,) * count
        if values is not None and type(built) is not CG:
            raise InputError("shifts need the solver cg, which solves for all of them at once")
        return cls(built, values, tolerances)

    def run(
        self, inverse: Inverse, b: Vector, guess: Vector | None, progress: Progress | None
    ) -> tuple[list[Vector], Report]:
        """The solution, or one for each shift."""
        if self.shifts is None:
            result = inverse.solve(b, guess, self.solver.tol, self.solver.maxiter, progress)
            return [result.x], result
        if guess is not None:
            raise InputError("a guess does not apply to shifts, which share one Krylov space")
        assert isinstance(self.solver, CG)
        return CGInverse(self.solver, inverse.A).solve_shifted(b, self.shifts, self.tolerances, progress)
