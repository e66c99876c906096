"""The inverse of a small last level as one stored matrix. Unlike an iteration, it suits any spectrum."""

from dataclasses import astuple
from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.multigrid.coarse.matrices import adjoint, inverted
from lqcd.multigrid.coarse.operator import EVEN_PART, ODD_PART, CoarseOperator, with_even_sites
from lqcd.multigrid.coarse.product import dense_matrix, product
from lqcd.multigrid.coarse.space import CoarseSpace
from solvers.algebra import fused
from solvers.spaces import Operator, Vector

_COPIES = 5  # of the matrix in single precision, while it is being inverted


class DenseInverse(Operator):
    """It stores the inverse of X - Y X^-1 Y on the odd sites."""

    def __init__(self, M: CoarseOperator) -> None:
        self._M, self._odd = M, M.parts[ODD_PART]
        rows = self._odd.flavours * self._odd.sites.stride
        self._exact = M.level.backend.empty((rows, rows), np.complex64)
        self._rounded = dense_matrix(M.level.backend, rows, rows)
        self._made_for: object = None
        self.refresh()

    @property
    def space(self) -> CoarseSpace:
        return self._M.space

    def refresh(self) -> None:
        """Both signs of mu share one inversion. It is always at the same sign, or the bits would vary."""
        M = self._M
        positive = max(M.masses, M.masses.negated_mu, key=astuple)
        for _ in M.level.backend.in_parts(1, _COPIES * self._exact.nbytes):
            if self._made_for != (M.level.version, positive):
                self._exact[...] = self._inverted(M if M.masses == positive else M.negated_mu)
                self._made_for = M.level.version, positive
            self._rounded.matrix.fill(
                0, (self._exact if M.masses == positive else self._at_negated_mu())[None]
            )

    def _inverted(self, M: CoarseOperator) -> Array:
        """The operator's matrix is what it makes of the unit vectors."""
        odd, xp = self._odd, self._odd.backend.xp
        one = xp.eye(len(self._exact), dtype=np.complex64)
        transposed = odd.as_rows(_undivided_schur(M, odd.from_rows(one))) + one * ~odd.is_used()
        return inverted(xp, transposed).T

    def _at_negated_mu(self) -> Array:
        sites = self._odd.sites
        is_lower = np.arange(len(self._exact)) % sites.stride % sites.components >= sites.components // 2
        gamma_5 = sites.backend.xp.asarray(np.where(is_lower, -1, 1).astype(np.float32))
        return gamma_5[:, None] * adjoint(self._exact) * gamma_5

    @fused
    def __matmul__(self, b: Any, /) -> Vector:
        M, source = self._M, b
        b.trace.applications[M.level.number] += 1
        if M.has_parity:
            source = product(self._odd, M.level.hops[ODD_PART], M.solved_for(EVEN_PART, None, b), before=b)
        return with_even_sites(M, self._rounded.times(source, self._odd), b)


@fused
def _undivided_schur(M: CoarseOperator, v: Vector) -> Vector:
    hop, within = M.level.hops[ODD_PART], M.times_site_term(ODD_PART, v)
    if hop is None:
        return within
    others = M.solved_for(EVEN_PART, v) if M.has_parity else v
    return product(M.parts[ODD_PART], hop, others, weight=-1.0, plus=[(1.0, within)])
