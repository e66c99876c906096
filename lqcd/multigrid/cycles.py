"""The multigrid preconditioner for one mass: a cycle on each level, whose coarse solver uses the next."""

import math
from dataclasses import dataclass, replace
from typing import Any

from lqcd.multigrid.coarse_operator import CoarseSchur, CoarseTransfer
from lqcd.multigrid.dense_inverse import DenseInverse
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.wilson.operators import Schur
from lqcd.wilson.stencil import Stencil
from solvers.algebra import fused
from solvers.cycle import Cycle
from solvers.polynomial import Richardson
from solvers.spaces import Operator, Space, Vector

_MOST_DOUBLINGS = 2


@dataclass(frozen=True)
class Effort:
    """The options of `Multigrid` that shape a cycle."""

    smoothing: int
    schwarz: bool
    coarse_smoothing: int
    coarse_cycles: int
    deep_cycles: int
    coarsest_degree: int
    coarsest_mu: float
    dense: int


@dataclass(frozen=True, eq=False)
class Correction(Operator):
    """P M^-1 P^dagger, for the level below that of A."""

    A: Any
    transfer: Any
    coarse: CoarseSchur
    inverse: Operator
    storage: str

    @property
    def space(self) -> Space:
        return self.A.space

    @fused
    def __matmul__(self, r: Vector, /) -> Vector:
        x = self.coarse.solve_whole(self.inverse, self.transfer.restrict(r))
        return self.transfer.prolong(x, self.space, self.storage)


class Cycles(Operator):
    """Every smoother and coarse solver is a fixed polynomial or matrix, so the whole of it needs no sum."""

    def __init__(self, hierarchy: Hierarchy, S: Schur, effort: Effort) -> None:
        self.hierarchy, self.fine, self._effort, self._version = hierarchy, S, effort, -1
        sign, couplings, levels = -1 if S.has_negated_mu else 1, S.stencil.couplings, hierarchy.levels
        is_dense = levels[-1].odd.size <= effort.dense and not levels[-1].lattice.split_directions
        heavier = max(abs(couplings.twist), 0 if is_dense else 2 * couplings.kappa * effort.coarsest_mu)
        twists = [*[couplings.twist] * (len(levels) - 1), math.copysign(heavier, couplings.twist)]
        self.operators = [
            CoarseSchur(level, sign * twist, sign * couplings.rho, hierarchy.layout.bits)
            for level, twist in zip(levels, twists, strict=True)
        ]
        self._transfers = [CoarseTransfer(*pair) for pair in zip(self.operators, levels[1:], strict=False)]
        self.dense = DenseInverse(self.operators[-1]) if is_dense else None
        self.follow()
        local = replace(S, stencil=Stencil(S.stencil.coefficients, couplings, is_isolated=True))
        self._smoother = Richardson.like_gmres(local if effort.schwarz else S, effort.smoothing, "half")
        local.space.release()
        self._cycles, self._doublings = [self._fine_cycle(1)], 0

    @property
    def space(self) -> Space:
        return self.fine.space

    def __matmul__(self, r: Vector, /) -> Vector:
        return self._cycles[self._doublings] @ r

    def follow(self) -> None:
        """Bring the coarse operators up to date with the fine one, and go back to the usual effort."""
        self.hierarchy.follow(self.fine)
        self._doublings = 0
        if self._version != self.hierarchy.version:
            for operator in self.operators:
                operator.refresh()
            for transfer, P in zip(self._transfers, self.hierarchy.prolongators, strict=True):
                transfer.refresh(P)
            if self.dense:
                self.dense.refresh()
            self._version = self.hierarchy.version

    def try_harder(self) -> None:
        """Double the effort on the first coarse level, which mends whatever the levels below it miss."""
        if self._doublings < _MOST_DOUBLINGS and not (self.dense and len(self.operators) == 1):
            self._doublings += 1
            if self._doublings == len(self._cycles):
                self._cycles.append(self._fine_cycle(2**self._doublings))

    def _fine_cycle(self, factor: int) -> Cycle:
        inverse = self._coarse_inverse(0, factor)
        for operator in self.operators:
            operator.space.release()  # or the level, which serves all masses, would keep this one alive
        correction = Correction(self.fine, self.hierarchy.transfer, self.operators[0], inverse, "half")
        return Cycle(self.fine.at("half"), correction, self._smoother)

    def _coarse_inverse(self, number: int, factor: int = 1) -> Operator:
        A, effort = self.operators[number], self._effort
        if A is self.operators[-1]:
            return self.dense or Richardson.like_gmres(A, factor * effort.coarsest_degree, "single")
        below = self.operators[number + 1], self._coarse_inverse(number + 1)
        smoother = Richardson.like_gmres(A, effort.coarse_smoothing, "single")
        cycle = Cycle(A, Correction(A, self._transfers[number], *below, "single"), smoother)
        degree = effort.coarse_cycles if number == 0 else effort.deep_cycles
        return Richardson.like_gmres(A, factor * degree, "single", cycle)
