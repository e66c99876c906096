"""Flexible GCR (Eisenstat, Elman and Schultz, SIAM J. Numer. Anal. 20, 345, 1983).

The preconditioner may change from one iteration to the next. Its results z are kept as they are, and x is
assembled from them only at the end (Luescher, Comput. Phys. Commun. 156, 209, 2004).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from solvers.algebra import combination, dot, fused, inner, orthogonalised, ratio
from solvers.krylov import Iterates, Krylov
from solvers.spaces import Operator, Scalar, Vector


@dataclass(frozen=True, kw_only=True)
class GCR(Krylov):
    restart: int | None = 16

    def iterate(self, A: Operator, r: Vector, M: Operator) -> Iterates:
        directions: list[Vector] = []
        images: list[Vector] = []  # orthogonal: A z_k = w_k + sum_j projections[k][j] w_j
        scales: list[Scalar] = []  # 1 / |w_k|^2
        alphas, projections = [], []
        while True:
            directions.append(z := M @ r)
            w, weights = orthogonalised(A @ z, images, scales)
            images.append(w)
            projections.append(weights)
            r, scale, alpha, rr = _descend(r, w)
            scales.append(scale)
            alphas.append(alpha)
            yield partial(_solution, list(directions), list(alphas), projections), rr


@fused
def _descend(r: Vector, w: Vector) -> tuple[Vector, Scalar, Scalar, Scalar]:
    scale = ratio(1.0, dot(w, w))
    alpha = scale * inner(w, r)
    r = r - alpha * w
    return r, scale, alpha, dot(r, r)


def _solution(directions: list[Vector], weights: list[Scalar], projections: Sequence[Scalar]) -> Vector:
    for k in reversed(range(len(weights))):
        weights[:k] = [weight - weights[k] * h for weight, h in zip(weights, projections[k], strict=False)]
    return combination(weights, directions)
