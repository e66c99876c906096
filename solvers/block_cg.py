"""Block CG, in which the sources share one Krylov space (O'Leary, Linear Algebra Appl. 29, 293, 1980).

It is the variant BCGrQ (Dubrulle, Electron. Trans. Numer. Anal. 12, 216, 2001), which keeps the residuals
as Q C with an orthonormal stack Q and a small matrix C. Where the residuals are linearly dependent, Q has
fewer vectors than there are sources.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solvers.blocks import gram, mix
from solvers.checks import InputError
from solvers.krylov import Iterates, Krylov
from solvers.spaces import Operator, Vector

# A direction is dropped if its eigenvalue of the Gram matrix is this far below the largest one. What that
# leaves out of a residual is found by the next true residual.
_DEPENDENT = {"double": 1e-13, "single": 1e-6, "half": 1e-6}


@dataclass(frozen=True, kw_only=True)
class BlockCG(Krylov):
    hermitian = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preconditioner or self.steps:
            raise InputError("block CG takes neither a preconditioner nor steps")

    def iterate(self, A: Operator, r: Vector, M: Operator) -> Iterates:
        Q, C = _orthonormalised(r, r.storage)
        x, P = 0.0 * r, Q
        while True:
            AP = A @ P
            step = np.linalg.pinv(np.nan_to_num(gram(P, AP)), hermitian=True)
            x = mix(P, step @ C, x)
            Q, S = _orthonormalised(mix(AP, -step, Q), r.storage)
            C = S @ C
            yield x, np.square(abs(C)).sum(axis=0)
            P = mix(P, S.conj().T, Q).at(r.storage)


def _orthonormalised(W: Vector, storage: str) -> tuple[Vector, NDArray[Any]]:
    """Q and S with W = Q S, where Q is orthonormal and has as many vectors as W has independent ones."""
    G = np.nan_to_num(gram(W, W))
    norms = np.sqrt(abs(G.diagonal()))
    norms[norms == 0] = 1
    U, squares, _ = np.linalg.svd(G / np.outer(norms, norms), hermitian=True)
    rank = max(1, np.count_nonzero(squares > _DEPENDENT[storage] * squares[0]))
    U, sizes = U[:, :rank], np.sqrt(squares[:rank])
    Q = mix(W, U / np.outer(norms, np.where(sizes > 0, sizes, 1)))
    return Q.at(storage), np.outer(sizes, norms) * U.conj().T
