"""A multigrid solve: GCR around the cycle, then around a more thorough one, and CG where neither helps."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from lqcd.multigrid.coarse.operator import ODD_PART
from lqcd.multigrid.layout import MOST_VECTORS
from lqcd.multigrid.options import MultigridOptions
from lqcd.multigrid.outer import ImpatientOuter, Outer
from lqcd.multigrid.preconditioner import Preconditioner
from lqcd.wilson.operators import Normal, gamma_5
from solvers.algebra import dot, ratio
from solvers.cg.solver import CG
from solvers.gcr import GCR
from solvers.krylov import residual_of
from solvers.result import Result
from solvers.solver import Inverse, Progress
from solvers.spaces import Scalar, Vector

_ROUNDING = 1e-13  # CG could not improve on such a residual either
_THOROUGH_CYCLES, _THOROUGH_GROWTH = 12, 3


class MultigridInverse(Inverse):
    solver: MultigridOptions
    leaves_smooth_residual = True

    def __init__(self, options: MultigridOptions, M: Preconditioner) -> None:
        super().__init__(options, M.fine)
        self.M = M
        has_deep_cycles = len(M.hierarchy.levels) > 2 and not options.nested
        self._has_reserve = has_deep_cycles and options.deep_cycles < _THOROUGH_CYCLES
        outer = ImpatientOuter if self._has_reserve else Outer
        self._outer = self._around(M, GCR if options.nested else outer)

    def _around(self, M: Preconditioner, outer: type[GCR]) -> Inverse:
        options = self.solver
        return outer(
            tol=options.tol, maxiter=options.maxiter, precision=options.precision, restart=options.restart
        ).bind(M.fine, M)

    @cached_property
    def _thorough(self) -> Inverse:
        """Beyond the critical kappa, the deep levels have more low modes than the usual cycle can resolve."""
        hierarchy, S = self.M.hierarchy, self.M.fine
        options = replace(self.solver, deep_cycles=_THOROUGH_CYCLES)
        with S.space.setting_up():
            deeper = hierarchy.deeper_with_last(self._thorough_vectors)
            return self._around(Preconditioner(hierarchy, S, options, deeper), Outer)

    @property
    def _thorough_vectors(self) -> int:
        """Those of the last level: more than usual, as far as its inverse can still be stored."""
        *_, upper, last = self.M.hierarchy.levels
        rows_for_each = self.M.fine.space.flavours * last.parts[ODD_PART].size // last.vectors
        room = upper.vectors * self.M.hierarchy.deeper[-1].aggregates.volume
        counts = range(8, min(_THOROUGH_GROWTH * last.vectors, room, MOST_VECTORS) + 1, 8)
        storable = (n for n in counts if self.solver.stores_inverse(last.lattice, n * rows_for_each))
        return max([last.vectors, *storable])

    def __matmul__(self, b: Vector, /) -> Vector:
        """As a preconditioner it is one cycle."""
        return super().__matmul__(b) if b.is_symbol else self.M @ b

    def refresh(self) -> None:
        self.M.refresh()

    def solve(
        self,
        b: Vector,
        guess: Vector | None = None,
        tol: Scalar = None,
        maxiter: int | None = None,
        progress: Progress | None = None,
    ) -> Result:
        with self.M.hierarchy.lock:  # or another operator might move it to its own field
            result = self._outer.solve(b, guess, tol, maxiter, progress)
            left = (maxiter or self.solver.maxiter) - result.longest
            is_slow = any(outcome.stop_reason == "stagnated" for outcome in result.outcomes)
            if is_slow and self._has_reserve and left > 0 and result.true_residual > _ROUNDING:
                later = self._thorough.solve(b, result.x, tol, left, result.continuing(progress))
                note = (
                    f"multigrid was slow, so it went on with deep_cycles={_THOROUGH_CYCLES} and "
                    f"{self._thorough_vectors} vectors on its last level"
                )
                result = replace(result.followed_by(later), notes=(note, *later.notes))
        reasons = {outcome.stop_reason for outcome in result.outcomes}
        if self.solver.nested or self.solver._leaves_stalls or reasons <= {"converged", "maxiter"}:
            return result
        return self._finished_by_cg(result, b, self.solver.tol if tol is None else tol, progress)

    def _finished_by_cg(self, so_far: Result, b: Vector, tol: Scalar, progress: Progress | None) -> Result:
        S, x, bb = self.M.fine.at("double"), so_far.x, dot(b, b)
        r, rr = residual_of(S, b, x, "double")
        if (np.sqrt(ratio(rr, bb)) < _ROUNDING).all():  # the tolerance is at fault, and not the hierarchy
            return replace(so_far, notes=())
        aim = np.minimum(0.9 * tol * np.sqrt(ratio(bb, rr)), 2.0)
        finish = CG().bind(Normal(S)).solve(gamma_5(r), None, aim, None, so_far.continuing(progress))
        S.space.workspace = None
        x = (x + S.stencil.couplings.scale * (S.q.negated_mu @ finish.x)).at(b.storage)
        residuals = np.sqrt(ratio(residual_of(S, b, x, "double")[1], bb)).tolist()
        outcomes = tuple(
            replace(
                last.judged(residual, aimed_at),
                iterations=first.iterations,
                refinement_iterations=last.iterations,
                precisions=first.precisions + last.precisions,
            )
            for first, last, residual, aimed_at in zip(
                so_far.outcomes, finish.outcomes, residuals, np.broadcast_to(tol, len(bb)), strict=True
            )
        )
        note = "multigrid gained too little on this field at these couplings, so CG finished the solve"
        return replace(so_far.followed_by(finish), x=x, outcomes=outcomes, notes=(note,))
