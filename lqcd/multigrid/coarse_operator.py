"""A coarse level at one mass: its even-odd operator, and the way from all its sites to that and back.

Each row is divided by its site term X, so M becomes 1 + Y, and the odd sites have 1 - Y_oe Y_eo.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.multigrid.block_matrix import BlockMatrix
from lqcd.multigrid.coarse_halos import Neighbours
from lqcd.multigrid.coarse_level import CoarseLevel
from lqcd.multigrid.coarse_space import CoarseSpace, Join
from solvers.algebra import fused
from solvers.spaces import Operator, Vector

SITE_BITS = 16
"""Of whatever contains a site term, whose entries differ much in size."""


class CoarseSchur(Operator):
    def __init__(self, level: CoarseLevel, twist: float, rho: float, bits: int) -> None:
        self.level, self._masses = level, (twist, rho)
        self._parts = [level.odd] if level.even is None else [level.even, level.odd]
        self._divisions = [
            BlockMatrix(level.whole, part, part.members[:, None], SITE_BITS) for part in self._parts
        ]
        self.hops = [
            BlockMatrix(source, target, Neighbours(source, target, level.halos), bits)
            for source, target in zip(self._parts[::-1], self._parts, strict=True)
        ]
        self._join = Join(level.whole, *self._parts)

    @property
    def space(self) -> CoarseSpace:
        return self.level.odd

    def site_term(self) -> Array:
        return self.level.site_term(*self._masses)

    def refresh(self) -> None:
        """From the level's present matrices."""
        level, backend = self.level, self.space.backend
        if backend.rehearsal:
            backend.allocate(3 * level.site.nbytes + 2 * level.links.nbytes // len(self._parts))
            return
        inverse = backend.xp.linalg.inv(self.site_term())
        for part, division in zip(self._parts, self._divisions, strict=True):
            division.octets.fill(inverse[backend.xp.asarray(part.members)])
        for hop, links in zip(self.hops, self.divided_links(inverse), strict=True):
            hop.octets.fill(links)

    def divided_links(self, inverse: Array = None) -> Iterator[Array]:
        """Y for each of `hops` before rounding, as [site, row, halo and column]. `inverse` is that of X."""
        level, xp = self.level, self.space.backend.xp
        inverse = xp.linalg.inv(self.site_term()) if inverse is None else inverse
        for part in self._parts:
            sites = xp.asarray(part.members)
            links = level.links[sites] if len(level.halos) == 8 else level.links[sites][:, :, level.halos]
            yield inverse[sites] @ links.reshape(*links.shape[:2], -1)

    @fused
    def __matmul__(self, v: Any, /) -> Vector:
        v.trace.applications[self.level.number] += 1
        if self.level.even is None:
            return v + self.hops[0] @ v
        return v - self.hops[1] @ (self.hops[0] @ v)

    @fused
    def solve_whole(self, inverse: Operator, b: Vector) -> Vector:
        """M^-1 b on all of this rank's sites, as well as `inverse` inverts this operator."""
        if (gathering := self.level.gathering) is None:
            return self._solve(inverse, b)
        return gathering.own_part(self._solve(inverse, gathering.gather(b)))

    def _solve(self, inverse: Operator, b: Vector) -> Vector:
        if self.level.even is None:
            return inverse @ (self._divisions[0] @ b)
        even, odd = (division @ b for division in self._divisions)
        x = inverse @ (odd - self.hops[1] @ even)
        return self._join(even - self.hops[0] @ x, x)


class CoarseTransfer:
    """P, between a coarse level's odd sites and the next level. Restricting undoes the division by X."""

    def __init__(self, operator: CoarseSchur, coarser: CoarseLevel) -> None:
        self._operator, self._aggregates = operator, coarser.aggregates
        aggregates, odd = coarser.aggregates, operator.space
        room = aggregates.volume if operator.level.even is None else -(-aggregates.volume // 2)
        self._places = aggregates.places_of(odd.index >= 0, room)
        self._sites = aggregates.sites_at(self._places)
        self._owners = np.argsort(aggregates.members, axis=None)[odd.members]
        self._restriction = BlockMatrix(odd, coarser.own, np.maximum(odd.index[self._sites], 0), SITE_BITS)
        owners = (self._owners // aggregates.volume).astype(np.int32)
        self._prolongation = BlockMatrix(coarser.own, odd, owners[:, None], SITE_BITS)

    def refresh(self, P: Array) -> None:
        backend = self._operator.space.backend
        if backend.rehearsal:
            return
        xp, (count, _, vectors, components, volume) = backend.xp, P.shape
        dense = xp.zeros((count, volume, 2, components, 2, vectors), np.complex64)
        for chirality in (0, 1):
            dense[:, :, chirality, :, chirality] = P[:, chirality].transpose(0, 3, 2, 1)
        dense = dense.reshape(count, volume, 2 * components, 2 * vectors)
        self._prolongation.octets.fill(dense.reshape(-1, *dense.shape[2:])[xp.asarray(self._owners)])
        places, sites = xp.asarray(self._places), xp.asarray(self._sites)
        blocks = (
            dense[xp.arange(count)[:, None], places].swapaxes(-1, -2).conj()
            @ self._operator.site_term()[sites]
        )
        blocks *= (places >= 0)[:, :, None, None]
        self._restriction.octets.fill(blocks.swapaxes(1, 2).reshape(count, 2 * vectors, -1))

    def restrict(self, r: Vector) -> Vector:
        return self._restriction @ r

    def prolong(self, x: Vector, *_: object) -> Vector:
        return self._prolongation @ x
