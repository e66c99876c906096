"""The even-odd operators, as chains of hops. B is the site term, so M = B - H."""

from dataclasses import dataclass, replace
from typing import Any

from lqcd.fields.domain import EVEN, ODD
from lqcd.wilson.spinors import SpinorSpace
from lqcd.wilson.stencil import Hop, Stencil
from solvers.algebra import fused
from solvers.spaces import Operator, Scalar, Vector


@fused
def gamma_5(v: Any) -> Vector:
    return v.mapped("times_gamma_5")


@dataclass(frozen=True)
class Schur(Operator):
    """S = B_oo + i rho gamma_5 - H_oe B_ee^-1 H_eo, on the odd sites. Its methods give the rest of M."""

    stencil: Stencil
    storage: str = "double"
    has_negated_mu: bool = False
    """Whether the twisted mass and rho change sign, which makes it gamma_5 S^dagger gamma_5."""
    as_q: bool = False
    """Whether it is multiplied by gamma_5 and the doublet's scale. That is Q, or with -mu Q^dagger."""

    @property
    def space(self) -> SpinorSpace:
        return self.stencil.space

    def at(self, storage: str) -> "Schur":
        return replace(self, storage=storage)

    @property
    def negated_mu(self) -> "Schur":
        return replace(self, has_negated_mu=not self.has_negated_mu)

    @property
    def q(self) -> "Schur":
        return replace(self, as_q=True)

    @property
    def adjoint(self) -> Operator:
        return self.negated_mu if self.as_q else _SchurAdjoint(self)

    @fused
    def __matmul__(self, v: Any, /) -> Vector:
        v = v.at(self.storage)
        v.trace.applications[0] += 1
        return self._hop("site", ODD, self.even_part(v), v, with_rho=True, as_q=self.as_q)

    @fused
    def even_part(self, odd: Vector, source: Vector | None = None) -> Vector:
        """B_ee^-1 (source + H_eo odd)"""
        return self._hop("inverse", EVEN, odd, source)

    @fused
    def odd_source(self, even: Vector, odd: Vector) -> Vector:
        """The source odd + H_oe B_ee^-1 even of S x = b, or with `as_q` that of Q x = b."""
        return self._hop("bare", ODD, self.even_part(0.0 * odd, even), odd, as_q=self.as_q)

    @fused
    def full(self, even: Vector, odd: Vector) -> tuple[Vector, Vector]:
        """M on both parities."""
        even, odd = even.at(self.storage), odd.at(self.storage)
        return self._hop("site", EVEN, odd, even), self._hop("site", ODD, even, odd)

    def _hop(self, kind: Any, parity: int, neighbours: Any, own: Vector | None, **form: bool) -> Vector:
        hop = Hop(self.stencil, kind, parity, self.storage, self.has_negated_mu, **form)
        return neighbours.trace.hop(hop, neighbours, own)


@dataclass(frozen=True)
class _SchurAdjoint(Operator):
    adjoint: Schur = None  # type: ignore[assignment]

    @property
    def space(self) -> SpinorSpace:
        return self.adjoint.space

    def at(self, storage: str) -> Operator:
        return _SchurAdjoint(self.adjoint.at(storage))

    @fused
    def __matmul__(self, v: Vector, /) -> Vector:
        return gamma_5(self.adjoint.negated_mu @ gamma_5(v))


@dataclass(frozen=True)
class Normal(Operator):
    """Q Q^dagger + shift."""

    schur: Schur
    shift: Scalar = None

    hermitian = True

    @property
    def space(self) -> SpinorSpace:
        return self.schur.space

    def at(self, storage: str) -> "Normal":
        return replace(self, schur=self.schur.at(storage))

    def shifted(self, shift: Scalar) -> "Normal":
        return replace(self, shift=shift)

    @fused
    def __matmul__(self, v: Any, /) -> Vector:
        # (v, A v) is the norm of the half-way result, so CG has that sum two hops early.
        v = v.at(self.schur.storage)
        halfway = self.schur.q.negated_mu @ v
        norm = halfway.dot(halfway)
        if self.shift is not None:
            norm += self.shift * v.dot(v)
        image: Any = self.schur.q @ halfway
        if self.shift is not None:
            image += self.shift * v
        image.known_dot = (v, norm)
        return image
