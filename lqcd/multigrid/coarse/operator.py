"""A coarse level at one mass: M = X + Y on all its sites, and the even-odd operator that solvers work on.

Dividing each row by its site term X leaves 1 - X^-1 Y X^-1 Y on the odd sites, or 1 + X^-1 Y where the
lattice has no parity.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from lqcd.fusion.space import DeviceSpace
from lqcd.multigrid.coarse.level import CoarseLevel
from lqcd.multigrid.coarse.matrices import inverted
from lqcd.multigrid.coarse.product import product
from lqcd.multigrid.coarse.quantised import QuantisedMatrix
from lqcd.multigrid.coarse.space import CoarseSpace
from lqcd.multigrid.coarse.whole import WholeOperator
from lqcd.wilson.couplings import Couplings
from solvers.algebra import fused, fused_if_fixed
from solvers.spaces import Operator, Vector

EVEN_PART, ODD_PART = 0, -1


class CoarseOperator(Operator):
    """M on all sites. `times_site_term` and `solved_for` are for use within fused functions."""

    def __init__(self, level: CoarseLevel, masses: Couplings, fine: DeviceSpace) -> None:
        self.level, self.masses = level, masses
        self._space = CoarseSpace(level.whole, fine)
        self.parts = [CoarseSpace(sites, fine) for sites in level.parts]
        self._site_matrices: dict[tuple[int, bool], QuantisedMatrix] = {}
        self._wholes: dict[bool, WholeOperator] = {}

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
        return self._on_all_sites(is_adjoint=True)

    def __matmul__(self, v: Vector, /) -> Vector:
        return self._on_all_sites(is_adjoint=False) @ v

    def _on_all_sites(self, is_adjoint: bool) -> WholeOperator:
        if is_adjoint not in self._wholes:
            self._wholes[is_adjoint] = WholeOperator(self.level, self.masses, self.space.fine, is_adjoint)
        return self._wholes[is_adjoint]

    def refresh(self, masses: Couplings | None = None) -> None:
        """Follow the level's matrices, perhaps at other masses."""
        self.masses = masses or self.masses
        for key in self._site_matrices:
            self._fill(*key)
        for whole in self._wholes.values():
            whole.follow(self.masses)
        if "negated_mu" in vars(self):
            self.negated_mu.refresh(self.masses.negated_mu)

    def site_matrix(self, part: int, inverse: bool) -> QuantisedMatrix:
        """X or its inverse. Each is made when it is first needed."""
        if (key := (part % len(self.parts), inverse)) not in self._site_matrices:
            self._site_matrices[key] = self.level.new_site_matrix(
                self.level.parts[part], self.masses.flavours
            )
            self._fill(*key)
        return self._site_matrices[key]

    def _fill(self, part: int, inverse: bool) -> None:
        level = self.level
        function = partial(inverted, level.backend.xp) if inverse else None
        level.fill_site_matrix(self._site_matrices[part, inverse], level.parts[part], self.masses, function)

    def times_site_term(self, part: int, v: Vector) -> Vector:
        return product(self.parts[part], None, None, before=v, F=self.site_matrix(part, inverse=False))

    def solved_for(self, part: int, others: Vector | None, b: Vector | None = None, **weights: Any) -> Vector:
        """X^-1 (b - Y others): the x on one part that fulfils its rows of M x = b, given the other part."""
        hop = None if others is None else self.level.hops[part]
        inverse = self.site_matrix(part, inverse=True)
        return product(self.parts[part], hop, hop and others, before=b, F=inverse, **weights)


@dataclass(frozen=True)
class CoarseSchur(Operator):
    """The even-odd operator of M."""

    whole: CoarseOperator

    @property
    def space(self) -> CoarseSpace:
        return self.whole.parts[ODD_PART]

    @property
    def adjoint(self) -> Operator:
        return _SchurAdjoint(self.whole)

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
class _SchurAdjoint(Operator):
    whole: CoarseOperator

    @property
    def space(self) -> CoarseSpace:
        return self.whole.parts[ODD_PART]

    @property
    def adjoint(self) -> Operator:
        return CoarseSchur(self.whole)

    @fused
    def __matmul__(self, v: Vector, /) -> Vector:
        negated, v = self.whole.negated_mu, self.space.gamma_5(v)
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
