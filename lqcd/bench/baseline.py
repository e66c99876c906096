"""The CPU baseline: SciPy's CG on the same Schur system, applied as a chain of CSR factors."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from lqcd.reference import GAMMA, GAMMA_5, Reference


def _blocks(blocks: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any]) -> Any:
    """A CSR matrix with one 12x12 block in each block row."""
    order, count = np.argsort(rows), len(rows)
    matrix = sparse.bsr_array(
        (blocks[order], columns[order], np.arange(count + 1)), shape=(12 * count,) * 2
    ).tocsr()
    matrix.eliminate_zeros()
    return matrix


def _hopping(reference: Reference, sites: NDArray[np.bool_]) -> Any:
    """H from the other parity to these sites."""
    numbers = np.arange(sites.size).reshape(sites.shape) // 2
    total = 0
    for mu, gamma in enumerate(GAMMA):
        forward = reference.phase(mu) * reference.links[..., mu, :, :]
        backward = np.roll(forward, 1, axis=3 - mu).conj().swapaxes(-1, -2)
        for step, links in ((1, forward), (-1, backward)):
            blocks = reference.kappa * np.kron(np.eye(4) - step * gamma, links[sites])
            total = total + _blocks(blocks, numbers[sites], np.roll(numbers, -step, axis=3 - mu)[sites])
    return total


def csr_operator(reference: Reference) -> Any:
    """QpQm for one flavour, on the odd sites in their order in an array."""
    odd, order = reference.odd, np.arange(reference.odd.size // 2)
    to_even, to_odd = _hopping(reference, ~odd), _hopping(reference, odd)
    gamma_5 = np.tile(np.repeat(GAMMA_5.diagonal(), 3), len(order))
    factors = [
        (
            _blocks(reference.site_matrices(odd, sign, reference.rho), order, order),
            _blocks(np.linalg.inv(reference.site_matrices(~odd, sign)), order, order),
        )
        for sign in (-1, 1)
    ]

    def apply(v: NDArray[Any]) -> NDArray[Any]:
        for site_term, inverse in factors:
            v = gamma_5 * (site_term @ v - to_odd @ (inverse @ (to_even @ v)))
        return v

    return LinearOperator((len(gamma_5),) * 2, apply, dtype=np.complex128)


def time_scipy(reference: Reference, source: NDArray[Any], tol: float) -> dict[str, Any]:
    operator, b = csr_operator(reference), source[reference.odd].ravel()
    steps: list[None] = []
    start = time.perf_counter()
    x, _ = cg(operator, b, rtol=tol, callback=lambda _: steps.append(None))
    seconds = time.perf_counter() - start
    residual = float(np.linalg.norm(b - operator @ x) / np.linalg.norm(b))
    return {"name": "SciPy", "iterations": len(steps), "seconds": seconds, "true_residual": residual}
