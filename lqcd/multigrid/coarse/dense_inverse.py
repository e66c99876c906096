"""The inverse of a small last level as one stored matrix. Unlike an iteration, it suits any spectrum."""

from typing import Any

import numpy as np

from lqcd.multigrid.coarse.matrices import inverted
from lqcd.multigrid.coarse.operator import CoarseSchur
from lqcd.multigrid.coarse.product import BlockMatrix
from lqcd.multigrid.coarse.quantised import SITE_BITS, QuantisedMatrix
from lqcd.multigrid.coarse.space import CoarseSpace
from solvers.algebra import fused
from solvers.spaces import Operator, Vector

_COPIES = 5  # of the matrix in single precision, while it is being inverted


class DenseInverse(Operator):
    def __init__(self, operator: CoarseSchur) -> None:
        self._operator, space = operator, operator.space
        rows, backend = space.flavours * space.sites.stride, space.backend
        self.matrix = QuantisedMatrix(backend, 1, rows, rows, SITE_BITS)
        self._blocks = BlockMatrix(self.matrix, backend.to_device(np.zeros((1, 1), np.int32)), None, True)
        self.refresh()

    @property
    def space(self) -> CoarseSpace:
        return self._operator.space

    def refresh(self) -> None:
        """The operator's matrix is what it makes of the unit vectors."""
        space, rows, xp = self.space, self.matrix.rows, self.space.backend.xp
        for _ in space.backend.in_parts(1, _COPIES * 8 * rows**2):
            one, counted = xp.eye(rows, dtype=np.complex64), space.applications.copy()
            images: Any = self._operator @ space.wrap(one.reshape(-1).view(np.uint8), rows, "single")
            space.applications &= counted
            is_padding = xp.asarray(np.arange(rows) % space.sites.stride >= space.sites.size)
            transposed = images.buffer.view(np.complex64).reshape(rows, rows) + one * is_padding
            self.matrix.fill(0, inverted(xp, transposed).T[None])

    @fused
    def __matmul__(self, b: Any, /) -> Vector:
        b.trace.applications[self._operator.whole.level.number] += 1
        return self._blocks.times(b, self.space)
