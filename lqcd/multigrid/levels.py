"""A hierarchy's levels at the masses of one operator, with the maps between them."""

from dataclasses import dataclass

from lqcd.geometry.lattice import Lattice, show
from lqcd.multigrid.coarse.gathering import Gathering
from lqcd.multigrid.coarse.operator import CoarseOperator
from lqcd.multigrid.coarse.sites import CoarseSites
from lqcd.multigrid.coarsening import DeepCoarsening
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


def fine_maps(hierarchy: Hierarchy) -> Maps:
    return Maps(hierarchy.fine_transfer, hierarchy.levels[0].gathering)


def coarse_maps(below: DeepCoarsening, sites: CoarseSites) -> Maps:
    """From those sites of a coarse level to the next."""
    return Maps(below.transfer(sites), below.level.gathering)


def masses_of(S: Schur, roughly: bool = False) -> Couplings:
    couplings = S.stencil.rough_couplings if roughly else S.stencil.couplings
    return couplings.negated_mu if S.has_negated_mu else couplings


def public_levels(hierarchy: Hierarchy, S: Schur) -> Levels:
    """Level 0 has the even-odd operator, and each coarse level has its operator on all sites."""
    hierarchy.follow(S, hierarchy.deeper)
    coarse = hierarchy.levels
    all_maps = [
        fine_maps(hierarchy),
        *(coarse_maps(below, level.whole) for below, level in zip(hierarchy.deeper, coarse, strict=False)),
    ]
    operators = [S, *(CoarseOperator(level, masses_of(S), S.space) for level in coarse)]
    texts = [_described(hierarchy.domain.lattice, 12)]
    texts += [_described(level.lattice, 2 * level.vectors) for level in coarse]
    levels = []
    for k, (maps, block) in enumerate(zip(all_maps, hierarchy.layout.blocks, strict=True)):
        text = f"{texts[k]}; {coarse[k].vectors} vectors on blocks of {show(block)}"
        levels.append(Level(operators[k], maps.restrict, maps.prolong, text))
    return Levels([*levels, Level(operators[-1], description=texts[-1])])


def _described(lattice: Lattice, components: int) -> str:
    ranks = f", on a grid of {show(lattice.grid)}" if max(lattice.grid) > 1 else ""
    return f"{show(lattice.dims)} sites with {components} components{ranks}"
