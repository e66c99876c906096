"""What a caller of `solve` asks for, checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from solvers import checks
from solvers.algebra import dot, fused
from solvers.cg.solver import CG, CGInverse
from solvers.checks import InputError
from solvers.registry import Registry
from solvers.result import Report
from solvers.solver import Inverse, Progress, Solver
from solvers.spaces import Operator, Scalar, Vector


@dataclass(frozen=True)
class Request:
    solver: Solver
    shifts: tuple[float, ...] | None
    tolerances: tuple[float, ...]
    """One for each shift, or just one."""
    has_plugin: bool = False
    """Whether code from outside takes part, whose word on the true residual is not taken."""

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
        if values is not None and type(built) is not CG and not built.takes_shifts:
            able = [name for name, kind in methods.built_in.items() if kind is CG or kind.takes_shifts]
            raise InputError(f"shifts need the solver {' or '.join(able)}")
        return cls(built, values, tolerances, bool(methods.plugin_files(built)))

    def require_no_shifts_with(self, guess: object) -> None:
        """Refuse a user's guess, if there is one, together with shifts."""
        if guess is not None and self.shifts is not None:
            raise InputError("a guess does not apply to shifts, which share one Krylov space")

    def run(
        self, inverse: Inverse, b: Vector, guesses: Sequence[Vector], progress: Progress | None
    ) -> tuple[list[Vector], Report]:
        """The solution, or one for each shift. There is a guess for each of those, or none."""
        report: Report
        if self.shifts is None:
            guess = guesses[0].at(b.storage) if guesses else None
            report = result = inverse.solve(b, guess, self.solver.tol, self.solver.maxiter, progress)
            solutions = [result.x]
        else:
            assert isinstance(self.solver, CG)
            shifted = CGInverse(self.solver, inverse.A)
            solutions, report = shifted.solve_shifted(b, self.shifts, self.tolerances, progress, guesses)
        return solutions, self._verified(inverse.A, b, solutions, report) if self.has_plugin else report

    def _verified(self, A: Operator, b: Vector, solutions: list[Vector], report: Report) -> Report:
        """The report by true residuals that are computed here. That work is not counted as the method's."""
        counted, outcomes = A.space.applications.copy(), iter(report.outcomes)
        if len(report.outcomes) != len(solutions) * b.count:
            raise TypeError("a solve must return one outcome for each right-hand side")
        judged = []
        for x, shift, tol in zip(solutions, self.shifts or [0.0], self.tolerances, strict=True):
            squares, sizes = _squared_residual(A.at("double"), b, x, shift), dot(b, b)
            residuals = np.sqrt(squares / np.where(sizes > 0, sizes, 1))
            judged += [next(outcomes).judged(each, tol) for each in residuals.tolist()]
        A.space.applications &= counted
        return replace(report, outcomes=tuple(judged))


@fused
def _squared_residual(A: Operator, b: Vector, x: Vector, shift: Scalar) -> Scalar:
    r = b - A @ x - shift * x
    return dot(r, r)
