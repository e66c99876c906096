"""A level too small to be worth splitting. Every rank keeps all of it, and solves it with no message."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Task
from lqcd.fields.batch import Batch
from lqcd.multigrid.coarse_space import NUMBER_BYTES, CoarseSpace, move_sites
from solvers.spaces import Vector


class Gathering:
    """Between the space of this rank's sites and that of all ranks' sites."""

    def __init__(self, own: CoarseSpace, whole: CoarseSpace) -> None:
        self._own, self._whole, lattice = own, whole, own.lattice
        numbers, ranks = whole.members.reshape(whole.lattice.shape), range(math.prod(lattice.grid))
        self._sites = np.stack([numbers[lattice.block_of(rank)].ravel() for rank in ranks])
        """[rank, its site]: the site of the whole."""

    def array(self, own: Array) -> Array:
        """From [own site, ...] to [site, ...]."""
        backend = self._own.backend
        parts = self._own.lattice.world.gather(backend.to_host(own))
        return backend.to_device(np.concatenate(parts))[
            backend.xp.asarray(np.argsort(self._sites, axis=None))
        ]

    def gather(self, v: Any) -> Vector:
        return v.trace.call(self._gather, [v], self._whole, "single")

    def own_part(self, v: Any) -> Vector:
        return v.trace.call(self._own_part, [v], self._own, "single")

    def _gather(self, inputs: Sequence[Array], output: Array, batch: Batch) -> list[Task]:
        own, whole, columns = self._own, self._whole, batch.columns
        assert own.sites.transport is not None
        gather = own.sites.transport.gather(NUMBER_BYTES * own.size * columns)
        places = np.arange(len(self._sites))[:, None] * len(own.members) * columns + own.members
        pack, unpack = self._moves(own.members, own.members), self._moves(places, self._sites)
        return [
            move_sites(own, pack, [(inputs[0], own.stride)], [(gather.share, own.size)], columns),
            *gather.start,
            *gather.finish,
            move_sites(whole, unpack, [(gather.shares, own.size)], [(output, whole.stride)], columns, output),
        ]

    def _own_part(self, inputs: Sequence[Array], output: Array, batch: Batch) -> list[Task]:
        own, source = self._own, [(inputs[0], self._whole.stride)]
        moves = self._moves(self._sites[own.lattice.world.rank], own.members)
        return [move_sites(own, moves, source, [(output, own.stride)], batch.columns, output)]

    def _moves(self, sources: Array, targets: Array) -> Array:
        sources, targets = sources.ravel(), targets.ravel()
        return self._own.backend.to_device(
            np.stack([0 * sources, sources, 0 * sources, targets], 1).astype(np.int32)
        )
