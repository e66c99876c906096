"""The inverse of a small last level as one stored matrix. Unlike an iteration, it suits any spectrum."""

from typing import Any

import numpy as np

from lqcd.multigrid.coarse.matrices import inverted
from lqcd.multigrid.coarse.operator import CoarseSchur
from lqcd.multigrid.coarse.product import dense_matrix
from lqcd.multigrid.coarse.space import CoarseSpace
from solvers.algebra import fused
from solvers.spaces import Operator, Vector

_COPIES = 5  # of the matrix in single precision, while it is being inverted


class DenseInverse(Operator):
    def __init__(self, operator: CoarseSchur) -> None:
        self._operator, space = operator, operator.space
        rows = space.flavours * space.sites.stride
        self._inverse = dense_matrix(space.backend, rows, rows)
        self.refresh()

    @property
    def space(self) -> CoarseSpace:
        return self._operator.space

    def refresh(self) -> None:
        """The operator's matrix is what it makes of the unit vectors."""
        space, matrix, xp = self.space, self._inverse.matrix, self.space.backend.xp
        for _ in space.backend.in_parts(1, _COPIES * 8 * matrix.rows**2):
            one = xp.eye(matrix.rows, dtype=np.complex64)
            with space.uncounted():
                transposed = space.as_rows(self._operator @ space.from_rows(one)) + one * ~space.is_used()
            matrix.fill(0, inverted(xp, transposed).T[None])

    @fused
    def __matmul__(self, b: Any, /) -> Vector:
        b.trace.applications[self._operator.whole.level.number] += 1
        return self._inverse.times(b, self.space)
