"""A lattice cut into equal blocks, each of which is one site of a coarser lattice."""

import math
from dataclasses import replace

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
        self.places = np.arange(self.volume, dtype=np.int32)
        corners = np.indices(self.lattice.shape).reshape(4, -1).T * block[::-1]
        offsets = np.indices(block[::-1]).reshape(4, -1).T
        self.corners: Table = np.asarray(np.ravel_multi_index(corners.T, finer.shape), np.int32)
        self.offsets: Table = np.asarray(np.ravel_multi_index(offsets.T, finer.shape), np.int32)
        """A site's number is that of its aggregate's corner plus the offset of its place."""
        self.corner_parities = ((corners.sum(axis=1) + sum(finer.origin)) % 2).astype(np.int32)
        self.offset_parities = (offsets.sum(axis=1) % 2).astype(np.int32)

    def odd_places(self, room: int) -> Table:
        """[the corner's parity, room]: the places of the odd sites, and then -1."""
        table = np.full((2, room), -1, np.int32)
        for parity in (0, 1):
            places = self.places[self.offset_parities != parity]
            table[parity, : len(places)] = places
        return table

    def face(self, mu: int, end: int) -> Table:
        """The places at the start (0) or the end (-1) of a block along mu."""
        return self.places.reshape(self.block[::-1]).take(end, axis=3 - mu).ravel()

    def sources_within(self) -> Table:
        """[place, 5]: its forward neighbours that lie in the same block, or -1, and itself."""
        places = self.places.reshape(self.block[::-1])
        sources = np.stack([*(np.roll(places, -1, 3 - mu).ravel() for mu in range(4)), self.places], 1)
        for mu in range(4):
            if self.lattice.dims[mu] > 1:  # or else the block is its own neighbour
                sources[self.face(mu, -1), mu] = -1
        return sources

    def sources_across(self, mu: int) -> Table:
        """The same for the face at the end along mu, whose neighbours are the next block's first face."""
        sources = np.full((self.volume // self.block[mu], 5), -1, np.int32)
        sources[:, mu] = np.arange(len(sources))
        return sources
