"""The neighbours of coarse sites, and fetching those that lie on other ranks."""

from collections.abc import Callable

import numpy as np

from lqcd.device.backend import Array, Launch
from lqcd.device.transport.base import WithHalos
from lqcd.multigrid.coarse.sites import NUMBER_BYTES, CoarseSites, Side

Product = Callable[[Array, Side], Launch]
"""It runs over a list of sites, or all of them, and is given the halo of each column of the table."""


class Neighbours:
    """Of the sites of `target` in `source`. Halo 2 mu lies ahead along mu, and 2 mu + 1 behind."""

    def __init__(self, source: CoarseSites, target: CoarseSites, halos: list[int]) -> None:
        self._source, self._halos, lattice, backend = source, halos, source.lattice, source.backend
        index, is_target = source.index.reshape(lattice.shape), target.index.reshape(lattice.shape) >= 0
        columns, packing, self._rooms = [], [], {}
        for halo in halos:
            axis, is_behind = 3 - halo // 2, halo % 2
            column = np.roll(index, 1 if is_behind else -1, axis)
            if halo // 2 in lattice.split_directions:
                face = np.moveaxis(index, axis, 0)[-is_behind]
                sent = face[face >= 0]
                packing.append(np.stack([0 * sent, sent, 0 * sent + halo, np.arange(len(sent))], 1))
                edge, asks = (np.moveaxis(each, axis, 0)[is_behind - 1] for each in (column, is_target))
                edge[asks] = -1 - np.arange(asks.sum())
                self._rooms[halo] = source.components * (
                    face.size if source is target else -(-face.size // 2)
                )
            columns.append(column.ravel()[target.members])
        self.table = np.stack(columns, 1)
        """[site, halo]: a site of `source`, or -1 - its place in that halo."""
        if self._rooms:
            self._packing = backend.to_device(np.concatenate(packing).astype(np.int32))
            on_boundary = (self.table < 0).any(axis=1)
            self._interior, self._boundary = (
                backend.to_device(np.flatnonzero(mask).astype(np.int32))
                for mask in (~on_boundary, on_boundary)
            )

    def around(self, product: Product, vector: Array, columns: int) -> Launch:
        source, transport = self._source, self._source.transport
        if transport is None or not self._rooms:
            return product(None, ())
        exchange = transport.exchange({halo: NUMBER_BYTES * n * columns for halo, n in self._rooms.items()})

        def side(buffers: list[Array]) -> Side:
            return [(buffer, self._rooms.get(halo, 0)) for halo, buffer in enumerate(buffers)]

        own = [(vector, source.stride)]
        packs = [source.move(self._packing, own, side(each), columns) for each in exchange.outgoing]
        interior = [product(self._interior, ())] if transport.overlaps and self._interior.size else []
        boundaries = [
            product(self._boundary if interior else None, [side(each)[halo] for halo in self._halos])
            for each in exchange.incoming
        ]
        return WithHalos(transport, exchange, packs, interior, boundaries)
