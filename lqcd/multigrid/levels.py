"""A hierarchy's levels at the masses of one operator, with the maps between them."""

from dataclasses import dataclass
from typing import Any

from lqcd.geometry.lattice import Lattice, show
from lqcd.multigrid.coarse.gathering import Gathering
from lqcd.multigrid.coarse.operator import CoarseOperator
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.multigrid.transfer.coarse import CoarseTransfer
from lqcd.multigrid.transfer.fine import FineTransfer
from lqcd.wilson.couplings import Couplings
from lqcd.wilson.operators import Schur
from solvers.algebra import fused
from solvers.multilevel.level import Level, Levels
from solvers.spaces import Vector


@dataclass(frozen=True)
class Maps:
    """Restriction and prolongation, to and from a level that may be gathered."""

    transfer: FineTransfer | CoarseTransfer
    gathering: Gathering | None

    @fused
    def restrict(self, r: Vector) -> Vector:
        coarse = self.transfer.restrict(r)
        return self.gathering.gather(coarse) if self.gathering else coarse

    @fused
    def prolong(self, x: Vector) -> Vector:
        return self.transfer.prolong(self.gathering.own_part(x) if self.gathering else x)


def masses_of(S: Schur) -> Couplings:
    return S.stencil.couplings.negated_mu if S.has_negated_mu else S.stencil.couplings


def public_levels(hierarchy: Hierarchy, S: Schur) -> Levels:
    """Level 0 has the even-odd operator, and each coarse level has its operator on all sites."""
    hierarchy.follow(S)
    coarse = hierarchy.levels
    transfers: list[Any] = [hierarchy.fine_transfer]
    for index, P in enumerate(hierarchy.prolongators):
        transfers.append(
            CoarseTransfer(coarse[index].whole, hierarchy.aggregates[index + 1], coarse[index + 1].own)
        )
        transfers[-1].fill(P)
    operators = [S, *(CoarseOperator(level, masses_of(S), S.space) for level in coarse)]
    texts = [
        _described(hierarchy.domain.lattice, 12),
        *(_described(it.lattice, 2 * it.vectors) for it in coarse),
    ]
    levels = []
    for operator, text, transfer, below, block in zip(
        operators, texts, transfers, coarse, hierarchy.layout.blocks, strict=False
    ):
        maps, text = (
            Maps(transfer, below.gathering),
            f"{text}; {below.vectors} vectors on blocks of {show(block)}",
        )
        levels.append(Level(operator, maps.restrict, maps.prolong, text))
    return Levels([*levels, Level(operators[-1], description=texts[-1])])


def _described(lattice: Lattice, components: int) -> str:
    ranks = f", on a grid of {show(lattice.grid)}" if max(lattice.grid) > 1 else ""
    return f"{show(lattice.dims)} sites with {components} components{ranks}"
