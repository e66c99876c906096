"""A coarse level at one mass: M = X + Y on all its sites, and the even-odd operator that solvers work on.

Dividing each row by its site term X leaves 1 - X^-1 Y X^-1 Y on the odd sites, or 1 + X^-1 Y where the
lattice has no parity.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lqcd.fusion.space import DeviceSpace
from lqcd.multigrid.coarse.level import CoarseLevel
from lqcd.multigrid.coarse.matrices import inverted
from lqcd.multigrid.coarse.product import product
from lqcd.multigrid.coarse.quantised import SITE_BITS, QuantisedMatrix
from lqcd.multigrid.coarse.space import CoarseSpace
from lqcd.wilson.couplings import Couplings
from solvers.algebra import fused, fused_if_fixed
from solvers.spaces import Operator, Vector

EVEN_PART, ODD_PART = 0, -1


class CoarseOperator(Operator):
    """M on all sites. The methods other than `@` are for use within fused functions."""

    def __init__(self, level: CoarseLevel, masses: Couplings, fine: DeviceSpace) -> None:
        self.level, self.masses = level, masses
        self._space = CoarseSpace(level.whole, fine)
        self.parts = [CoarseSpace(sites, fine) for sites in level.parts]
        self._site_matrices: dict[tuple[int, bool], QuantisedMatrix] = {}

    @property
    def space(self) -> CoarseSpace:
        return self._space

    @property
    def has_parity(self) -> bool:
        return len(self.parts) == 2

    @cached_property
    def negated_mu(self) -> "CoarseOperator":
        """gamma_5 M^dagger gamma_5."""
        return CoarseOperator(self.level, self.masses.negated_mu, self.space.fine)

    @property
    def adjoint(self) -> Operator:
        return _Adjoint(self, self)

    def refresh(self, masses: Couplings | None = None) -> None:
        """Follow the level's matrices, perhaps at other masses."""
        self.masses = masses or self.masses
        for key in self._site_matrices:
            self._fill(*key)
        if "negated_mu" in vars(self):
            self.negated_mu.refresh(self.masses.negated_mu)

    def site_matrix(self, part: int, inverse: bool) -> QuantisedMatrix:
        """X or its inverse. Each is made when it is first needed."""
        if (key := (part % len(self.parts), inverse)) not in self._site_matrices:
            sites, size = self.level.parts[part], self.masses.flavours * 2 * self.level.vectors
            self._site_matrices[key] = QuantisedMatrix(
                sites.backend, len(sites.members), size, size, SITE_BITS
            )
            self._fill(*key)
        return self._site_matrices[key]

    def _fill(self, part: int, inverse: bool) -> None:
        matrix, sites = self._site_matrices[part, inverse], self.level.parts[part]
        for some in sites.backend.in_parts(len(sites.members), 5 * 8 * matrix.rows**2):
            X = self.level.site_term(sites.members[some], self.masses)
            matrix.fill(some.start, inverted(sites.backend.xp, X) if inverse else X)

    def times_site_term(self, part: int, v: Vector) -> Vector:
        return product(self.parts[part], None, None, before=v, F=self.site_matrix(part, inverse=False))

    def solved_for(self, part: int, others: Vector | None, b: Vector | None = None, **weights: Any) -> Vector:
        """X^-1 (b - Y others): the x on one part that fulfils its rows of M x = b, given the other part."""
        hop = None if others is None else self.level.hops[part]
        inverse = self.site_matrix(part, inverse=True)
        return product(self.parts[part], hop, hop and others, before=b, F=inverse, **weights)

    @fused
    def __matmul__(self, v: Any, /) -> Vector:
        v.trace.applications[self.level.number] += 1
        images = []
        for part, (space, hop) in enumerate(zip(self.parts, self.level.hops, strict=True)):
            image = self.times_site_term(part, v)
            others = self.parts[-1 - part].assembled(v)
            images.append(product(space, hop, others, weight=-1, plus=[(1, image)]) if hop else image)
        return self.space.assembled(*images)


@dataclass(frozen=True)
class CoarseSchur(Operator):
    """The even-odd operator of M."""

    whole: CoarseOperator

    @property
    def space(self) -> CoarseSpace:
        return self.whole.parts[ODD_PART]

    @property
    def adjoint(self) -> Operator:
        return _Adjoint(self, self.whole)

    @fused
    def __matmul__(self, v: Vector, /) -> Vector:
        return self._plus_hops(v, -1.0, [(1.0, v)])

    def relaxed(self, x: Vector, b: Vector, step: complex) -> Vector:
        if not x.is_symbol:
            return super().relaxed(x, b, step)
        return self._plus_hops(x, step, [(1 - step, x), (step, b)])

    def _plus_hops(self, v: Any, weight: complex, plus: list[tuple[complex, Any]]) -> Vector:
        """The weighted vectors, plus weight (v - A v)."""
        M = self.whole
        v.trace.applications[M.level.number] += 1
        if M.level.hops[ODD_PART] is None:
            return M.solved_for(ODD_PART, None, v, weight=0.0, plus=plus)
        others = M.solved_for(EVEN_PART, v) if M.has_parity else v
        return M.solved_for(ODD_PART, others, weight=weight, plus=plus)


@dataclass(frozen=True)
class _Adjoint(Operator):
    adjoint: Operator = None  # type: ignore[assignment]
    whole: CoarseOperator = None  # type: ignore[assignment]

    @property
    def space(self) -> Any:
        return self.adjoint.space

    @fused
    def __matmul__(self, v: Vector, /) -> Vector:
        negated, v = self.whole.negated_mu, self.space.gamma_5(v)
        if self.adjoint is self.whole:
            return self.space.gamma_5(negated @ v)
        image = CoarseSchur(negated) @ negated.solved_for(ODD_PART, None, v)
        return self.space.gamma_5(negated.times_site_term(ODD_PART, image))


@dataclass(frozen=True, eq=False)
class ThroughOddSites(Operator):
    """It inverts M as well as `inverse` inverts M's even-odd operator."""

    whole: CoarseOperator
    inverse: Operator

    @property
    def space(self) -> CoarseSpace:
        return self.whole.space

    @property
    def is_fixed(self) -> bool:
        return self.inverse.is_fixed

    def refresh(self) -> None:
        self.inverse.refresh()

    @fused_if_fixed
    def __matmul__(self, b: Vector, /) -> Vector:
        return with_even_sites(self.whole, self.inverse @ _odd_source(self.whole, b), b)


@fused
def _odd_source(M: CoarseOperator, b: Vector) -> Vector:
    return M.solved_for(ODD_PART, M.solved_for(EVEN_PART, None, b) if M.has_parity else None, b)


@fused
def with_even_sites(M: CoarseOperator, odd: Vector, b: Vector | None = None) -> Vector:
    """The solution of M x = b on all sites, from its odd ones."""
    return M.space.assembled(M.solved_for(EVEN_PART, odd, b), odd) if M.has_parity else odd
