"""The multigrid preconditioner for one mass: a cycle on each level, whose coarse solver uses the next."""

import math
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
    """The options of `Multigrid` that shape a cycle."""

    smoothing: int
    coarse_smoothing: int
    coarse_cycles: int
    coarsest_degree: int
    coarsest_mu: float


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
    """Every smoother and coarse solver is a fixed polynomial, so the whole of it needs no sum."""

    def __init__(self, hierarchy: Hierarchy, S: Schur, effort: Effort) -> None:
        self.hierarchy, self.fine, self._version = hierarchy, S, -1
        sign, couplings, levels = -1 if S.mirrored else 1, S.stencil.couplings, hierarchy.levels
        heavier = max(abs(couplings.twist), 2 * couplings.kappa * effort.coarsest_mu)
        twists = [*[couplings.twist] * (len(levels) - 1), math.copysign(heavier, couplings.twist)]
        self.operators = [
            CoarseSchur(level, sign * twist, sign * couplings.rho, hierarchy.layout.bits)
            for level, twist in zip(levels, twists, strict=True)
        ]
        self._transfers = [CoarseTransfer(*pair) for pair in zip(self.operators, levels[1:], strict=False)]
        self.follow()

        inverse = Richardson.like_gmres(self.operators[-1], effort.coarsest_degree, "single")
        for A, transfer, coarse in [*zip(self.operators, self._transfers, self.operators[1:], strict=False)][
            ::-1
        ]:
            smoother = Richardson.like_gmres(A, effort.coarse_smoothing, "single")
            cycle = Cycle(A, Correction(A, transfer, coarse, inverse, "single"), smoother)
            inverse = Richardson.like_gmres(A, effort.coarse_cycles, "single", cycle)
        correction = Correction(S, hierarchy.transfer, self.operators[0], inverse, "half")
        self._cycle = Cycle(S.at("half"), correction, Richardson.like_gmres(S, effort.smoothing, "half"))
        for operator in self.operators:
            operator.space.release()  # or the level, which serves all masses, would keep this one alive

    @property
    def space(self) -> Space:
        return self.fine.space

    def __matmul__(self, r: Vector, /) -> Vector:
        return self._cycle @ r

    def follow(self) -> None:
        """Bring the coarse operators up to date with the fine one."""
        self.hierarchy.follow(self.fine)
        if self._version != self.hierarchy.version:
            for operator in self.operators:
                operator.refresh()
            for transfer, P in zip(self._transfers, self.hierarchy.prolongators, strict=True):
                transfer.refresh(P)
            self._version = self.hierarchy.version
