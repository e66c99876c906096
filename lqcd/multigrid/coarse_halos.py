"""The neighbours of coarse sites, and fetching those that lie on other ranks."""

from dataclasses import dataclass

import numpy as np

from lqcd.device.backend import Array, Backend, Launch, prepare
from lqcd.device.transport import PHASES, Exchange
from lqcd.fields.domain import Domain
from lqcd.multigrid.coarse_space import CoarseSpace, move_sites

_COMPLEX_BYTES = 8


@dataclass(frozen=True)
class _Fetch(Launch):
    backend: Backend
    exchange: Exchange
    packs: list[Launch]
    unpacks: list[Launch]

    def prepare(self) -> None:
        prepare([*self.packs, *self.unpacks])

    def __call__(self) -> None:
        phase = self.exchange.phase
        self.packs[phase]()
        self.backend.synchronise()
        self.exchange.complete()
        self.unpacks[phase]()


class Neighbours:
    """Of the sites of `target` among those of `source`. Halo 2 mu lies ahead along mu, and 2 mu + 1 behind."""

    def __init__(self, domain: Domain, source: CoarseSpace, target: CoarseSpace, halos: list[int]) -> None:
        self._domain, self._source = domain, source
        lattice, own = source.lattice, len(source.members)
        index, columns = source.index.reshape(lattice.shape), []
        packing, unpacking, self._rooms, self.ghosts = [], [], {}, 0
        for halo in halos:
            axis, is_behind = 3 - halo // 2, halo % 2
            column = np.roll(index, 1 if is_behind else -1, axis)
            if halo // 2 in lattice.split_directions:
                # A whole face has a slot for each of its sites, of which those of one parity are used.
                sent, edge = index.take(-is_behind, axis).ravel(), np.moveaxis(column, axis, 0)[is_behind - 1]
                (slots,) = np.nonzero(sent >= 0)
                packing.append(np.stack([0 * slots, sent[slots], 0 * slots + halo, slots], 1))
                (slots,) = np.nonzero(
                    target.index.reshape(lattice.shape).take(is_behind - 1, axis).ravel() >= 0
                )
                ghosts = self.ghosts + np.arange(len(slots))
                unpacking.append(np.stack([0 * slots + halo, slots, 0 * slots, ghosts], 1))
                edge[np.unravel_index(slots, edge.shape)] = own + ghosts
                self._rooms[halo], self.ghosts = sent.size * source.components, self.ghosts + len(slots)
            columns.append(column.ravel()[target.members])
        self.table = np.stack(columns, 1)
        """[site, halo]: a site of `source`, or past those, a ghost."""
        if self._rooms:
            self._packing, self._unpacking = (
                domain.backend.to_device(np.concatenate(moves).astype(np.int32))
                for moves in (packing, unpacking)
            )

    def fetch(self, vector: Array, columns: int) -> tuple[Array, list[Launch]]:
        """A buffer for the ghosts, and what fills it."""
        if not self._rooms:
            return None, []
        domain, source, stride = self._domain, self._source, self.ghosts * self._source.components
        ghosts = domain.backend.allocate(_COMPLEX_BYTES * stride * columns)
        exchange = domain.exchange(
            {halo: _COMPLEX_BYTES * room * columns for halo, room in self._rooms.items()}
        )

        def halos(buffers: list[Array]) -> list[tuple[Array, int]]:
            return [(buffer, self._rooms.get(halo, 0)) for halo, buffer in enumerate(buffers)]

        own = [(vector, source.stride)]
        packs = [move_sites(source, self._packing, own, halos(exchange.outgoing[k]), columns) for k in PHASES]
        unpacks = [
            move_sites(source, self._unpacking, halos(exchange.incoming[k]), [(ghosts, stride)], columns)
            for k in PHASES
        ]
        return ghosts, [_Fetch(domain.backend, exchange, packs, unpacks)]
