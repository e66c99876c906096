"""Eigenvalues of a Hermitian positive operator, by the Lanczos method.

The lowest eigenpairs come from thick restarts (Wu and Simon, SIAM J. Matrix Anal. Appl. 22, 602, 2000) on a
Chebyshev polynomial of the operator, which makes them its largest. Where that polynomial begins to grow is
read off plain Lanczos's estimate of the density of eigenvalues (Lin, Saad and Yang, SIAM Rev. 58, 34, 2016).
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solvers.algebra import dot, fused, orthogonalised, ratio
from solvers.checks import InputError
from solvers.solver import SetupProgress, silent
from solvers.spaces import ROUNDING, Operator, Scalar, Vector

_MOST_PLAIN_STEPS = 5000
_MOST_RESTARTS = 200
_SPARE_VECTORS = 8
_FILTER_STRENGTH = 2.0  # the polynomial is about cosh(2 x this) at zero


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    values: NDArray[np.float64]
    """The eigenvalues in ascending order."""
    vectors: list[Vector] = field(repr=False)
    residuals: NDArray[np.float64]
    """|A v - value v|, where |v| = 1."""
    largest: float
    converged: bool


@dataclass(frozen=True)
class _Quadrature:
    """Ritz values, the share of the spectrum that each stands for, and how far each is from an eigenvalue."""

    values: NDArray[np.float64]
    shares: NDArray[np.float64]
    errors: NDArray[np.float64]


@fused
def _plain_step(A: Operator, v: Vector, before: Vector, beta: Scalar) -> tuple[Vector, Scalar, Scalar]:
    w = A @ v - beta * before
    alpha = dot(v, w)
    w = w - alpha * v
    return w, alpha, dot(w, w)


def _quadratures(A: Operator, start: Vector) -> Iterator[_Quadrature]:
    """Yield the Ritz values after ever more Lanczos steps, without keeping their vectors."""
    from scipy.linalg import eigh_tridiagonal

    v = before = start / np.sqrt(dot(start, start))
    diagonal, beside, next_look = [], [0.0], 10
    for steps in range(1, _MOST_PLAIN_STEPS + 1):
        w, alpha, ww = _plain_step(A, v, before, beside[-1])
        diagonal.append(float(alpha[0]))
        beside.append(math.sqrt(ww[0]))
        is_last = beside[-1] <= 1e-14 * abs(diagonal[0]) or steps == _MOST_PLAIN_STEPS
        if steps == next_look or is_last:
            values, vectors = eigh_tridiagonal(diagonal, beside[1:-1])
            yield _Quadrature(values, vectors[0] ** 2, beside[-1] * abs(vectors[-1]))
            next_look += max(10, steps // 5)
        if is_last:
            return
        before, v = v, w / beside[-1]


def spectral_range(A: Operator, start: Vector, accuracy: float) -> tuple[float, float]:
    """The least and the largest eigenvalue to a relative accuracy. Both lie inside the true range."""
    for found in _quadratures(A, start):
        if (found.errors[[0, -1]] <= accuracy * abs(found.values[[0, -1]])).all():
            break
    return float(found.values[0]), float(found.values[-1])


def largest_eigenvalue(A: Operator, start: Vector, accuracy: float) -> float:
    """The largest eigenvalue, estimated from below to a relative accuracy."""
    for found in _quadratures(A, start):
        if found.errors[-1] <= accuracy * found.values[-1]:
            break
    return float(found.values[-1])


def _survey(A: Operator, start: Vector, count: int, accuracy: float) -> tuple[float, float]:
    """A value that has at least about `count` eigenvalues below it, and the largest eigenvalue."""
    for found in _quadratures(A, start):
        counts = np.cumsum(found.shares) * A.space.dimension
        node = min(int(np.searchsorted(counts, count)), len(counts) - 1)
        if node >= 5 and found.errors[-1] <= accuracy * found.values[-1]:
            break
    return float(found.values[min(node + 1, len(counts) - 1)]), float(found.values[-1])


@fused
def _chebyshev_step(A: Operator, v: Vector, before: Vector, scale: Scalar, shift: Scalar) -> Vector:
    return shift * v - scale * (A @ v) - before


def chebyshev(A: Operator, v: Vector, low: float, high: float, degree: int) -> Vector:
    """A polynomial of A that stays within 1 from `low` to `high`, and grows as fast as any below `low`."""
    scale, shift = 2 / (high - low), (high + low) / (high - low)
    before, v = v, _chebyshev_step(A, v, v, scale, shift + 1)
    for _ in range(degree - 1):
        before, v = v, _chebyshev_step(A, v, before, 2 * scale, 2 * shift)
    return v


def vectors_needed(A: Operator, count: int) -> int:
    """How many vectors `lowest_eigenpairs` holds at once."""
    if (size := count + max(24, count // 2)) >= A.space.dimension:
        raise InputError(
            f"{count} eigenvectors are too many for an operator of dimension {A.space.dimension}"
        )
    return size + _SPARE_VECTORS


def lowest_eigenpairs(
    A: Operator,
    count: int,
    tol: float,
    storage: str = "double",
    relative: bool = False,
    progress: SetupProgress = silent,
) -> Eigenpairs:
    """Find eigenpairs whose residuals are at most `tol`, times the largest eigenvalue if `relative`."""
    A, space = A.at(storage), A.space
    size = vectors_needed(A, count) - _SPARE_VECTORS
    noises = (space.noise(seed).at(storage) for seed in itertools.count(1))
    low, largest = _survey(A, next(noises), size + 3 * math.isqrt(size), 1e-3 if relative else 1e-7)
    tol *= largest if relative else 1.0
    while True:
        search = _Search(A, min(low, 0.9 * largest), 1.02 * largest, size, noises)
        if (found := search.run(count, tol, largest, progress)) is not None:
            return found
        low *= 3


class _Search:
    """The basis, and the matrix of the polynomial within it. The last vector is the next to be worked on."""

    def __init__(self, A: Operator, low: float, high: float, size: int, noises: Iterator[Vector]) -> None:
        self._A, self._size, self._noises = A, size, noises
        degree = int(_FILTER_STRENGTH * math.sqrt(high / low)) if 4 * low < high else 1
        self._filter = low, high, degree
        self._basis: list[Vector] = []
        self._matrix = np.zeros((size + 1, size + 1))
        self._append(next(noises))

    def run(self, count: int, tol: float, largest: float, progress: SetupProgress) -> Eigenpairs | None:
        """Returns None if the polynomial leaves out some of the wanted eigenvalues."""
        settled, aim = np.zeros(count), max(tol / (2 * largest), 4 * ROUNDING[self._basis[0].storage])
        for restart in range(_MOST_RESTARTS):
            beta = self._fill()
            thetas, rotation = np.linalg.eigh(self._matrix[:-1, :-1], "U")
            thetas, rotation = thetas[::-1], rotation[:, ::-1]
            if self._filter[2] > 1 and thetas[count - 1] < 1.01 and restart >= 2:
                return None
            done = beta * abs(rotation[-1, :count]) <= aim * abs(thetas[:count])
            progress("eigenvectors", done.mean())
            self._restart(thetas, rotation, count if done.all() else (count + self._size) // 2)
            if done.all():
                if np.allclose(thetas[:count], settled, rtol=max(10 * aim, 1e-10), atol=0):
                    break
                # One Krylov space holds only one vector of each eigenvalue, so look again from new noise.
                settled = thetas[:count]
                self._basis.pop()
                self._append(next(self._noises))
        values, residuals = np.transpose([np.ravel(_rayleigh(self._A, v)) for v in self._basis[:count]])
        order, residuals = np.argsort(values), np.sqrt(residuals)
        vectors = [self._basis[k] for k in order]
        return Eigenpairs(values[order], vectors, residuals[order], largest, bool((residuals <= tol).all()))

    def _fill(self) -> float:
        """Returns how strongly the full basis is coupled to its last vector."""
        while (k := len(self._basis) - 1) < self._size:
            self._matrix[: k + 1, k], beta = self._append(chebyshev(self._A, self._basis[k], *self._filter))
        return beta

    def _append(self, w: Vector) -> tuple[NDArray[Any], float]:
        """Orthonormalise a vector and add it. Returns its overlaps with the basis, and the rest's norm."""
        column = np.zeros(len(self._basis))
        for _ in range(2):
            w, projections = orthogonalised(w, self._basis)
            column += np.ravel(projections).real
        norm = math.sqrt(dot(w, w)[0])
        if norm > 1e-14 * abs(column).max(initial=0):
            self._basis.append(w / norm)
            return column, norm
        self._append(next(self._noises))  # the Krylov space has run out
        return column, 0.0

    def _restart(self, thetas: NDArray[Any], rotation: NDArray[Any], kept: int) -> None:
        last = self._basis.pop()
        self._A.space.rotate(self._basis, rotation[:, :kept])
        self._basis.append(last)
        self._matrix[:] = 0
        self._matrix[:kept, :kept] = np.diag(thetas[:kept])


@fused
def _rayleigh(A: Operator, v: Vector) -> tuple[Scalar, Scalar]:
    w = A @ v
    value = ratio(dot(v, w), dot(v, v))
    rest = w - value * v
    return value, dot(rest, rest)
