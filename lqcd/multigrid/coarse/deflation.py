"""The best solution on a last level within the lowest modes of M^dagger M."""

import math
from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.geometry.lattice import Lattice
from lqcd.multigrid.coarse.matrices import inverted
from lqcd.multigrid.coarse.product import dense_matrix
from lqcd.multigrid.coarse.sites import CoarseSites
from lqcd.multigrid.coarse.space import CoarseSpace
from lqcd.multigrid.coarse.whole import WholeOperator
from solvers.algebra import dot
from solvers.lanczos import chebyshev
from solvers.spaces import Operator, Vector

_ROUNDS = 5
_FILTER_STRENGTH = 2.5  # each round favours the lowest mode by cosh(2 x this)
_HIGHEST_DEGREE = 100
_COPIES = 8  # of the modes, while they are being found


class Deflation:
    """With the modes V and M V = Q R, it is V R^-1 Q^dagger. Whatever V is, no residual grows by that."""

    def __init__(self, M: WholeOperator, count: int) -> None:
        """It has `count` modes for each flavour. Every rank must have the whole level."""
        self._M, space, backend = M, M.space, M.space.backend
        self._weights = CoarseSpace(CoarseSites(backend, Lattice((1, 1, 1, 1)), None, count), space.fine)
        few, many = (space.flavours * each.sites.stride for each in (self._weights, space))
        self._to_weights, self._from_weights = (
            dense_matrix(backend, few, many),
            dense_matrix(backend, many, few),
        )
        self._modes = backend.empty((self._weights.dimension, many), np.complex64)
        self.temporary_bytes = _COPIES * self._modes.nbytes

    def find_modes(self, normal: Operator) -> None:
        """By subspace iteration with a Chebyshev filter. `normal` is M^dagger M, scaled to lie below 1."""
        space, xp = self._M.space, self._M.space.backend.xp
        stack: Vector = space.noise(0, len(self._modes))
        for _ in range(_ROUNDS):
            # If the singular values are spread evenly, the highest eigenvalue is three times the mean.
            cut = min(0.5, max(1e-8, 3 * np.mean(dot(stack, normal @ stack) / dot(stack, stack))))
            degree = min(_HIGHEST_DEGREE, math.ceil(_FILTER_STRENGTH / math.sqrt(cut)))
            filtered = space.as_rows(chebyshev(normal, stack, cut, 1.0, degree))
            self._modes[...] = xp.linalg.qr(filtered.T)[0].T * space.is_used()
            stack = space.from_rows(self._modes)

    def follow(self) -> None:
        """Go over to M's present masses, with the same modes."""
        space, xp = self._M.space, self._M.space.backend.xp
        Q, R = xp.linalg.qr(space.as_rows(self._M @ space.from_rows(self._modes)).T)
        self._to_weights.matrix.fill(0, self._padded(Q).T[None], conjugate=True)
        self._from_weights.matrix.fill(0, self._padded(self._modes.T @ inverted(xp, R))[None])

    def _padded(self, columns: Array) -> Array:
        is_used = self._weights.is_used()
        padded = self._weights.backend.xp.zeros((len(columns), len(is_used)), np.complex64)
        padded[:, is_used] = columns
        return padded

    def __matmul__(self, b: Any, /) -> Vector:
        """Within a fused function."""
        return self._from_weights.times(self._to_weights.times(b, self._weights), self._M.space)
