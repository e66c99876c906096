"""The multigrid preconditioner for one mass: a cycle on each level, whose coarse solver uses the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lqcd.multigrid.coarse_operator import CoarseSchur, CoarseTransfer
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.wilson.operators import Schur
from solvers.cycle import Cycle
from solvers.polynomial import Richardson
from solvers.spaces import Operator, Space
from solvers.steps import Vector, fused


@dataclass(frozen=True)
class Effort:
    smoothing: Sequence[int]
    """The degree of the smoother on each level but the last."""
    steps: Sequence[int]
    """For each coarse level, its iterations of GCR, or on the last one the degree of its polynomial."""
    least_mu: float
    """On the last level."""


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
    """`inverses[k]` is the approximate inverse on level k: one cycle on the fine level, and a solve on the others."""

    def __init__(self, hierarchy: Hierarchy, S: Schur, effort: Effort) -> None:
        self.hierarchy, self._S, self._version = hierarchy, S, -1
        sign, couplings = -1 if S.mirrored else 1, S.stencil.couplings
        twists = [couplings.twist] * len(hierarchy.levels)
        if twists[-1]:
            twists[-1] *= max(1, 2 * couplings.kappa * effort.least_mu / abs(twists[-1]))
        self.operators = [
            CoarseSchur(level, sign * twist, sign * couplings.rho, hierarchy.layout.bits)
            for level, twist in zip(hierarchy.levels, twists, strict=True)
        ]
        self._transfers = [
            CoarseTransfer(*pair) for pair in zip(self.operators, hierarchy.levels[1:], strict=False)
        ]
        self.follow()

        self.inverses: list[Operator] = [self.coarsest(self.operators[-1], effort.steps[-1])]
        finer = [(S.at("half"), hierarchy.transfer), *zip(self.operators, self._transfers, strict=False)]
        for number, (A, transfer) in reversed(list(enumerate(finer))):
            storage = "single" if number else "half"
            correction = Correction(A, transfer, self.operators[number], self.inverses[0], storage)
            cycle = Cycle(A, correction, Richardson.like_gmres(A, effort.smoothing[number], storage))
            self.inverses.insert(0, self.middle(A, effort.steps[number - 1], cycle) if number else cycle)
        for operator in self.operators:
            operator.space.release()  # or the level, which serves all masses, would keep this one alive

    def coarsest(self, A, steps):
        return Richardson.like_gmres(A, steps, "single")

    def middle(self, A, steps, cycle):
        return Richardson.like_gmres(A, steps, "single", cycle)

    @property
    def space(self) -> Space:
        return self._S.space

    def __matmul__(self, r: Vector, /) -> Vector:
        return self.inverses[0] @ r

    def follow(self) -> None:
        """Bring the coarse operators up to date with the fine one."""
        self.hierarchy.follow(self._S)
        if self._version != self.hierarchy.version:
            for operator in self.operators:
                operator.refresh()
            for transfer, P in zip(self._transfers, self.hierarchy.prolongators, strict=True):
                transfer.refresh(P)
            self._version = self.hierarchy.version
