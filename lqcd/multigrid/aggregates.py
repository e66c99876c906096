"""A lattice cut into equal blocks, each of which is one site of a coarser lattice."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lqcd.geometry.lattice import Extents, Lattice

Table = NDArray[np.int32]

OWN_SITE = 4
"""The column of a table of sources that follows the four forward neighbours."""


class Aggregates:
    """Sites, aggregates and the places within one are all numbered with x fastest, on this rank alone."""

    def __init__(self, finer: Lattice, block: Extents) -> None:
        self.finer, self.block = finer, block
        self.lattice = replace(
            finer, dims=tuple(n // size for n, size in zip(finer.dims, block, strict=True))
        )
        self.count, self.volume = self.lattice.local_volume, math.prod(block)
        self._places = np.arange(self.volume, dtype=np.int32).reshape(block[::-1])

    @cached_property
    def members(self) -> Table:
        """[aggregate, place]: the site."""
        shape = [n for pair in zip(self.lattice.shape, self.block[::-1], strict=True) for n in pair]
        sites = np.arange(self.finer.local_volume, dtype=np.int32).reshape(shape)
        return sites.transpose(0, 2, 4, 6, 1, 3, 5, 7).reshape(self.count, self.volume)

    def places_of(self, chosen: NDArray[np.bool_], room: int) -> Table:
        """[aggregate, room]: the places of the chosen sites, and then -1."""
        is_chosen = chosen.ravel()[self.members]
        places = np.full((self.count, max(room, self.volume)), -1, np.int32)
        places[:, : self.volume] = np.argsort(~is_chosen, axis=1, kind="stable")
        return np.where(np.arange(room) < is_chosen.sum(axis=1)[:, None], places[:, :room], -1).astype(
            np.int32
        )

    def sites_at(self, places: Table) -> Table:
        return np.where(places < 0, -1, np.take_along_axis(self.members, np.maximum(places, 0), axis=1))

    def face(self, mu: int, end: int) -> Table:
        """The places at the start (0) or the end (-1) of a block along mu."""
        return self._places.take(end, axis=3 - mu).ravel()

    def sources_within(self) -> Table:
        """[place, 5]: its forward neighbours that lie in the same block, or -1, and itself."""
        sources = np.stack(
            [np.roll(self._places, -1, 3 - mu).ravel() for mu in range(4)] + [self._places.ravel()], 1
        )
        for mu in range(4):
            sources[self.face(mu, -1), mu] = -1
        return sources

    def sources_across(self, mu: int) -> Table:
        """The same for the face at the end along mu, whose neighbours are the next block's first face."""
        sources = np.full((self.volume // self.block[mu], 5), -1, np.int32)
        sources[:, mu] = np.arange(len(sources))
        return sources
