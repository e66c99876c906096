"""The best solution within a few given vectors: low modes for deflation, or earlier solutions for a guess."""

from collections.abc import Iterable, Sequence

import numpy as np

from solvers.algebra import combination, dot, orthogonalised, overlaps
from solvers.spaces import Operator, Space, Vector


class Projection(Operator):
    """V (V^dagger A V)^-1 V^dagger, for independent single vectors V, which need not be eigenvectors of A."""

    def __init__(self, A: Operator, basis: Sequence[Vector]) -> None:
        self._space, self._basis, self.hermitian = A.space, basis, A.hermitian
        self._inverse = np.linalg.pinv(np.transpose([np.ravel(overlaps(basis, A @ v)) for v in basis]))

    @property
    def space(self) -> Space:
        return self._space

    def __matmul__(self, r: Vector, /) -> Vector:
        return self.improved(self.space.zeros(r.count, r.storage), r)

    def improved(self, x: Vector, residual: Vector) -> Vector:
        return combination(self._inverse @ np.asarray(overlaps(self._basis, residual)), self._basis, x)


def chronological_guess(A: Operator, b: Vector, earlier: Iterable[Vector]) -> Vector | None:
    """The best guess within earlier solutions, newest first (Brower et al., Nucl. Phys. B 484, 353, 1997)."""
    basis: list[Vector] = []
    for v in earlier:
        size = dot(v, v)
        for _ in range(2):  # they are nearly parallel
            v, _ = orthogonalised(v, basis)
        if ((rest := dot(v, v)) > 1e-26 * size).all():
            basis.append(v / np.sqrt(rest))
    return Projection(A, basis) @ b if basis else None
