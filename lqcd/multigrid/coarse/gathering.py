"""A level that is too small to be worth splitting among all ranks.

Groups of neighbouring ranks pool their sites. Each rank of a group then does all of that group's work, so
none waits idle, and no message goes within a group. If there is one group, the level sends no message at all.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Task
from lqcd.fields.batch import Batch
from lqcd.geometry.lattice import Extents, Lattice
from lqcd.multigrid.coarse.sites import NUMBER_BYTES, CoarseSites
from lqcd.multigrid.coarse.space import CoarseSpace
from solvers.spaces import Vector


@cache
def regrouped(lattice: Lattice, grid: Extents) -> tuple[Lattice, Lattice]:
    """The lattice on a smaller grid, and a rank's block of that as its group shares it. Collective."""
    if math.prod(grid) == 1:
        return Lattice(lattice.dims), lattice
    group = tuple(ranks // fewer for ranks, fewer in zip(lattice.grid, grid, strict=True))
    place, within = np.divmod(lattice.position, group)
    number, member = (
        int(np.ravel_multi_index(*each, order="F")) for each in ((place, grid), (within, group))
    )
    pooled = Lattice(lattice.dims, grid, lattice.world.split(member, number))
    return pooled, Lattice(pooled.local_dims, group, lattice.world.split(number, member))


class Gathering:
    """It goes between a rank's own sites and those of its whole group."""

    def __init__(self, own: CoarseSites, pooled: CoarseSites) -> None:
        """The lattice of `own` is the group's block, split among the group."""
        self._own, self._pooled, lattice = own, pooled, own.lattice
        numbers, ranks = pooled.members.reshape(pooled.lattice.shape), range(math.prod(lattice.grid))
        self._sites = np.stack([numbers[lattice.block_of(rank)].ravel() for rank in ranks])
        """[rank, its site]: that site's number among the pooled ones."""

    def fill(self, pooled: Array, own: Array) -> None:
        """Gather an array whose first axis is the site."""
        backend = self._own.backend
        for _ in backend.in_parts(1, pooled.nbytes):
            parts = self._own.world.gather(backend.to_host(own))
            pooled[backend.xp.asarray(self._sites.ravel())] = backend.to_device(np.concatenate(parts))

    def gather(self, v: Any) -> Vector:
        return v.trace.call(self._gather, [v], CoarseSpace(self._pooled, v.space.fine), "single")

    def own_part(self, v: Any) -> Vector:
        return v.trace.call(self._own_part, [v], CoarseSpace(self._own, v.space.fine), "single")

    def _gather(self, inputs: Sequence[Array], output: Array, batch: Batch) -> list[Task]:
        own, pooled, columns = self._own, self._pooled, batch.columns
        assert own.transport is not None
        gather = own.transport.gather(NUMBER_BYTES * own.size * columns)
        places = np.arange(len(self._sites))[:, None] * len(own.members) * columns + own.members
        pack, unpack = own.moves(own.members, own.members), own.moves(places, self._sites)
        return [
            own.move(pack, [(inputs[0], own.stride)], [(gather.share, own.size)], columns),
            *gather.start,
            *gather.finish,
            pooled.move(unpack, [(gather.shares, own.size)], output, columns),
        ]

    def _own_part(self, inputs: Sequence[Array], output: Array, batch: Batch) -> list[Task]:
        own = self._own
        moves = own.moves(self._sites[own.world.rank], own.members)
        return [own.move(moves, [(inputs[0], self._pooled.stride)], output, batch.columns)]
