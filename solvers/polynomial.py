"""The polynomial of GMRES, found once and then applied with no sums (Loe and Morgan, Numer. Linear Algebra
Appl. 29, e2427, 2022).

GMRES on noise gives the polynomial that damps the bulk of the spectrum best. Its roots, the harmonic Ritz
values, are then the step sizes of a Richardson iteration. That makes a smoother with one kernel for each hop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from solvers import checks
from solvers.algebra import dot, fused_if_fixed, orthogonalised
from solvers.krylov import Restarted
from solvers.mr import MR
from solvers.solver import Inverse, Solver
from solvers.spaces import PRECISIONS, Operator, Space, Vector


@dataclass(frozen=True, kw_only=True)
class Polynomial(Solver):
    """As a preconditioner it is the polynomial. On its own it repeats that, with the best step each time."""

    degree: int = 8
    """Of the residual's polynomial, so that the preconditioner applies the operator one time less."""
    precision: str = "double-single"

    only_on_its_own: ClassVar = {"tol", "maxiter"}

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("precision", self.precision, PRECISIONS)
        self.settle(degree=checks.integer("degree", self.degree, most=200))

    def bind(self, A: Operator) -> Inverse:
        method = MR(precision=self.precision, tol=self.tol, maxiter=self.maxiter)
        return _Repeated(method, A, Richardson.like_gmres(A, self.degree, PRECISIONS[self.precision]))


class _Repeated(Restarted):
    @property
    def is_fixed(self) -> bool:
        return self.M.is_fixed

    def __matmul__(self, b: Vector, /) -> Vector:
        return self.M @ b


@dataclass(frozen=True, eq=False)
class Richardson(Operator):
    """p(A), where 1 - z p(z) is the product of 1 - step z over the steps."""

    A: Operator
    steps: tuple[complex, ...]
    storage: str

    @classmethod
    def like_gmres(cls, A: Operator, degree: int, storage: str) -> "Richardson":
        exact = "double" if storage == "double" else "single"
        roots = _leja_ordered(_harmonic_ritz_values(A.at(exact), degree, exact))
        return cls(A.at(storage), tuple(1 / root for root in roots), storage)

    @property
    def space(self) -> Space:
        return self.A.space

    @property
    def is_fixed(self) -> bool:
        return self.A.is_fixed

    @fused_if_fixed
    def __matmul__(self, b: Vector, /) -> Vector:
        b = b.at(self.storage)
        return self.improved(self.steps[0] * b, b, first=1)

    def improved(self, x: Vector, b: Vector, first: int = 0) -> Vector:
        """A guess after the steps from `first` on."""
        for step in self.steps[first:]:
            x = self.A.relaxed(x, b, step)
        return x


def chebyshev_steps(low: float, degree: int) -> tuple[float, ...]:
    """The steps that damp eigenvalues from `low` to 1 best. They make none between 0 and `low` grow."""
    cosines = np.cos(np.pi * (np.arange(degree) + 0.5) / degree)
    return tuple(1 / root.real for root in _leja_ordered(((1 + low + (1 - low) * cosines) / 2).tolist()))


def _harmonic_ritz_values(A: Operator, count: int, storage: str) -> Sequence[complex]:
    """Those that are finite and not zero, or else just 1, so that there always is a polynomial."""
    from scipy.linalg import eigvals

    w, basis = A.space.noise(0).at(storage), []
    hessenberg, norm = np.zeros((count + 1, count), complex), np.sqrt(dot(w, w))
    for k in range(count):
        basis.append(w / norm)
        w = A @ basis[k]
        for _ in range(2):
            w, projections = orthogonalised(w, basis)
            hessenberg[: k + 1, k] += np.ravel(projections)
        hessenberg[k + 1, k : k + 1] = norm = np.sqrt(dot(w, w))
        if not norm[0] > 1e-5 * abs(hessenberg).max():  # the space has no more dimensions
            hessenberg = np.nan_to_num(hessenberg[: k + 2, : k + 1], posinf=0, neginf=0)
            break
    values = eigvals(hessenberg.conj().T @ hessenberg, hessenberg[:-1].conj().T)
    values = values.real if A.hermitian else values
    return values[np.isfinite(values) & (values != 0)].tolist() or [1.0]


def _leja_ordered(roots: Sequence[complex]) -> tuple[complex, ...]:
    """Each as far as can be from those before, which keeps the partial products small."""
    left = sorted(roots, key=abs)
    ordered = [left.pop()]
    while left:
        distances = np.log(abs(np.subtract.outer(left, ordered)) + 1e-300).sum(axis=1)
        ordered.append(left.pop(int(distances.argmax())))
    return tuple(ordered)
