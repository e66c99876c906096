"""CG as a solver: its options, and its solves with and without shifts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from solvers.cg.multishift import Refinement, run_multishift
from solvers.cg.options import CGOptions
from solvers.cg.run import run_cg
from solvers.result import History, Report, Result
from solvers.solver import Inverse, Progress
from solvers.spaces import Operator, Scalar, Vector


@dataclass(frozen=True, kw_only=True)
class CG(CGOptions):
    """Conjugate gradients with reliable updates."""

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
        guesses: Sequence[Vector] = (),
    ) -> tuple[list[Vector], Report]:
        """(A + shift) x = b for a single source. The results keep the order of the shifts.

        With a guess for each shift they share no Krylov space, and each is only refined.
        """
        if guesses:
            return self._refine_guesses(b, shifts, tolerances, progress, guesses)
        order = np.argsort(shifts, kind="stable")
        system = self.space.system(self.A, b, None, len(shifts))
        report = run_multishift(
            system, self.solver, [shifts[k] for k in order], [tolerances[k] for k in order], progress
        )
        solutions, places = system.solutions(), np.argsort(order)
        outcomes = tuple(report.outcomes[place] for place in places)
        return [solutions[place] for place in places], replace(report, outcomes=outcomes)

    def _refine_guesses(
        self,
        b: Vector,
        shifts: Sequence[float],
        tolerances: Sequence[float],
        progress: Progress | None,
        guesses: Sequence[Vector],
    ) -> tuple[list[Vector], Report]:
        refinement, solutions, outcomes = Refinement(History(), 0, progress), [], []
        for shift, tol, guess in zip(shifts, tolerances, guesses, strict=True):
            system = self.space.system(self.A, b, guess, 1)
            outcomes.append(replace(refinement.refine(system, self.solver, 0, shift, tol), iterations=0))
            solutions += system.solutions()
        return solutions, Report(
            outcomes=tuple(outcomes), iterations=refinement.total, history=refinement.history
        )
