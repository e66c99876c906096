"""Some sites of a coarse lattice, how a vector on them lies in memory, and copying between such vectors."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.device.backend import Array, Backend, Launch
from lqcd.device.kernels import padded
from lqcd.device.transport.base import Transport
from lqcd.fields.sites import Sites
from lqcd.geometry.lattice import Lattice

NUMBER_BYTES = 8
_NUMBERS_OF_A_SPINOR = 12

Side = Sequence[tuple[Array, int]]
"""Buffers, each with the numbers from one of its columns to the next."""


class CoarseSites(Sites):
    """A vector on them is [column, site, component] in single precision.

    It is padded to chunks the size of a spinor, which the kernels of sums and dot products take as sites.
    """

    def __init__(
        self,
        backend: Backend,
        lattice: Lattice,
        transport: Transport | None,
        components: int,
        chosen: NDArray[np.bool_] | None = None,
    ) -> None:
        """It has the `chosen` sites of this rank, or all of them."""
        chosen = np.ones(lattice.local_volume, bool) if chosen is None else chosen.ravel()
        self.lattice, self.components = lattice, components
        self.members = np.flatnonzero(chosen).astype(np.int32)
        self.index = np.where(chosen, np.cumsum(chosen) - 1, -1).astype(np.int32)
        """For each site of the lattice, its place among the members, or -1."""
        self.size = len(self.members) * components
        super().__init__(backend, lattice.world, padded(-(-self.size // _NUMBERS_OF_A_SPINOR)), transport)
        self.stride = self.padded * _NUMBERS_OF_A_SPINOR
        """The numbers from one column to the next."""

    @cached_property
    def members_on_device(self) -> Array:
        return self.backend.to_device(self.members)

    def as_target(self, buffer: Array) -> dict[str, Any]:
        """The arguments of a kernel that writes a vector on these sites."""
        return {"to": buffer, "to_size": self.size, "to_stride": self.stride}

    def moves(self, sources: Array, targets: Array, source_buffers: Array = 0) -> Array:
        """A table for `move` to a single target, from the sites and the number of each one's source."""
        columns = np.broadcast_arrays(source_buffers, sources, 0, targets)
        return self.backend.to_device(np.stack(columns, -1).reshape(-1, 4).astype(np.int32))

    def move(
        self, moves: Array, sources: Side, targets: Side | Array, columns: int, lower_sign: int = 1
    ) -> Launch:
        """The launch of move_sites.cu. `targets` is a list of buffers, or else a vector on these sites."""
        arguments = {"moves": moves, "components": self.components, "lower_sign": lower_sign}
        if isinstance(targets, list):
            arguments |= {"to": None, "to_size": 0, "to_stride": 0}
        else:
            arguments, targets = arguments | self.as_target(targets), [(targets, self.stride)]
        for name, side in (("source", sources), ("target", targets)):
            buffers, strides = zip(*side, *[(None, 0)] * (8 - len(side)), strict=True)
            arguments |= {f"{name}s": buffers, f"{name}_strides": strides}
        return self.backend.site_kernel("move_sites", arguments, len(moves) * self.components, groups=columns)
