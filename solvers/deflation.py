"""CG with the lowest modes taken out (Erhel and Guyomarc'h, SIAM J. Matrix Anal. Appl. 21, 1279, 2000).

Rounding brings those modes back, and at another mass they are only approximate. So CG runs in stages, each
about as long as the rest of the spectrum needs to fall a few decades, and each begins with a new projection.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from solvers import checks
from solvers.algebra import dot
from solvers.cg.solver import CG, CGInverse
from solvers.krylov import residual_of
from solvers.lanczos import Eigenpairs, lowest_eigenpairs
from solvers.projection import Projection
from solvers.result import Result
from solvers.solver import Inverse, Progress, SetupProgress, silent
from solvers.spaces import Operator, Scalar, Vector

_STAGE_LENGTH = 3.0  # times the square root of the condition number that is left
_MODE_TOLERANCE = 3e-6  # times the largest eigenvalue: what single precision can reach


@dataclass(frozen=True, kw_only=True)
class DeflatedCG(CG):
    vectors: int = 32
    """The low modes, which are kept in single precision."""
    _modes: Eigenpairs | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(vectors=checks.integer("vectors", self.vectors, most=4096))

    def prepared(self, A: Operator, progress: SetupProgress = silent) -> Self:
        if self._modes is not None and len(self._modes.vectors) == self.vectors:
            self._modes.vectors[0].space.require_same(A.space)
            return self
        modes = lowest_eigenpairs(
            A, self.vectors, _MODE_TOLERANCE, "single", relative=True, progress=progress
        )
        return self.with_modes(modes)

    def with_modes(self, modes: Eigenpairs) -> Self:
        return replace(self, _modes=modes)

    def smaller(self) -> Iterator[dict[str, Any]]:
        return ({"vectors": self.vectors >> halvings} for halvings in range(1, self.vectors.bit_length()))

    def bind(self, A: Operator) -> Inverse:
        return _Deflated(self.prepared(A), A)


class _Deflated(Inverse):
    def __init__(self, solver: DeflatedCG, A: Operator) -> None:
        super().__init__(solver, A)
        assert solver._modes is not None
        self._modes, self._cg = solver._modes, CGInverse(solver, A)
        self.refresh()

    def refresh(self) -> None:
        self._projection = Projection(self.A.at("double"), self._modes.vectors)

    def solve(
        self,
        b: Vector,
        guess: Vector | None = None,
        tol: Scalar = None,
        maxiter: int | None = None,
        progress: Progress | None = None,
    ) -> Result:
        length = math.ceil(_STAGE_LENGTH * math.sqrt(self._modes.largest / abs(self._modes.values[-1])))
        A, left = self.A.at(b.storage), maxiter or self.solver.maxiter
        x = guess or self.space.zeros(b.count, b.storage)
        target = (self.solver.tol if tol is None else tol) ** 2 * dot(b, b)
        total: Result | None = None
        while True:
            x = self._improved(A, b, x, target)
            stage = self._cg.solve(
                b, x, tol, min(length, left), total.continuing(progress) if total else progress
            )
            if total is not None and stage.true_residual > 0.1 * total.true_residual:
                length *= 2  # the modes do not help, so let it become plain CG
            x, total = stage.x, total.followed_by(stage) if total else stage
            left -= stage.longest
            if left <= 0 or all(o.stop_reason != "maxiter" for o in stage.outcomes):
                return total

    def _improved(self, A: Operator, b: Vector, x: Vector, target: Scalar) -> Vector:
        """A projection may raise a residual, so a right-hand side that has met its target is left alone."""
        r, rr = residual_of(A, b, x, b.storage)
        return self.space.select(rr > target, self._projection.improved(x, r), x)
