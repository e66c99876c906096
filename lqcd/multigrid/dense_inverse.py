"""The inverse of a small last level as one stored matrix. Unlike a polynomial, it suits any spectrum."""

from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.multigrid.block_matrix import BlockMatrix
from lqcd.multigrid.coarse_operator import SITE_BITS, CoarseSchur
from lqcd.multigrid.coarse_space import CoarseSpace
from solvers.algebra import fused
from solvers.spaces import Operator, Vector

_COPIES = 6  # of the dense matrix, while it is being inverted


class DenseInverse(Operator):
    def __init__(self, operator: CoarseSchur) -> None:
        self._operator, space = operator, operator.space
        everywhere = np.arange(len(space.members), dtype=np.int32)
        self._matrix = BlockMatrix(space, space, np.tile(everywhere, (len(everywhere), 1)), SITE_BITS)

    @property
    def space(self) -> CoarseSpace:
        return self._operator.space

    @property
    def nbytes(self) -> int:
        return self._matrix.octets.nbytes

    def refresh(self) -> None:
        backend, size = self.space.backend, self.space.size
        if backend.rehearsal:
            backend.empty((_COPIES, size, size), np.complex64)
            return
        operator, one = self._operator, backend.xp.eye(size, dtype=np.float32)
        hops = [self._dense(*pair) for pair in zip(operator.hops, operator.divided_links(), strict=True)]
        matrix = one + hops[0] if len(hops) == 1 else one - hops[1] @ hops[0]
        self._matrix.octets.fill(backend.xp.linalg.inv(matrix).reshape(-1, self.space.components, size))

    def _dense(self, hop: BlockMatrix, links: Array) -> Array:
        xp, (sites, rows) = self.space.backend.xp, links.shape[:2]
        dense = xp.zeros((sites, rows, sites, rows), np.complex64)
        for halo in range(hop.table.shape[1]):  # one by one, as two of them may reach the same site
            dense[xp.arange(sites), :, hop.table[:, halo]] += links[:, :, halo * rows : (halo + 1) * rows]
        return dense.reshape(sites * rows, -1)

    @fused
    def __matmul__(self, b: Any, /) -> Vector:
        b.trace.applications[self._operator.level.number] += 1
        return self._matrix @ b
