"""Minimal residual iteration (Saad, Iterative Methods for Sparse Linear Systems, 2003, section 5.3.2).

It converges, if slowly, where A + A^dagger is positive. A few steps of it make a smoother.
"""

from dataclasses import dataclass

from solvers.algebra import dot, fused, inner, ratio
from solvers.krylov import Iterates, Krylov
from solvers.spaces import Operator, Scalar, Vector


@dataclass(frozen=True, kw_only=True)
class MR(Krylov):
    def iterate(self, A: Operator, r: Vector, M: Operator) -> Iterates:
        x = 0.0 * r
        while True:
            x, r, rr = _step(A, x, r, M @ r)
            yield x, rr


@fused
def _step(A: Operator, x: Vector, r: Vector, z: Vector) -> tuple[Vector, Vector, Scalar]:
    w = A @ z
    alpha = ratio(inner(w, r), dot(w, w))
    r = r - alpha * w
    return x + alpha * z, r, dot(r, r)
