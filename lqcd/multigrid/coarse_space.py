"""Vectors on some sites of a coarse lattice, and moving sites between such vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.device.backend import Array, Launch
from lqcd.device.kernels import padded
from lqcd.fields.sites import Sites
from lqcd.fusion.space import DeviceSpace, DeviceVector
from lqcd.geometry.lattice import Lattice

NUMBER_BYTES = 8
_NUMBERS_OF_A_SPINOR = 12


class CoarseSpace(DeviceSpace):
    """Its vectors are [column, site, component] in single precision, padded as coarse.h says."""

    def __init__(self, lattice: Lattice, fine: Sites, chosen: NDArray[np.bool_], components: int) -> None:
        self.lattice, self.components = lattice, components
        self.members = np.flatnonzero(chosen).astype(np.int32)
        """The sites that it has."""
        self.index = np.where(chosen.ravel(), np.cumsum(chosen) - 1, -1).astype(np.int32)
        """For each site of the lattice, its place among those, or -1."""
        self.size = len(self.members) * components
        spinors = padded(-(-self.size // _NUMBERS_OF_A_SPINOR))
        self.stride = spinors * _NUMBERS_OF_A_SPINOR
        sites = Sites(
            fine.backend, lattice.world, spinors, fine.transport if lattice.split_directions else None
        )
        super().__init__(sites, 1, self.size * lattice.world.size)

    def stored_as(self, storage: str) -> str:
        return "single"

    def noise(self, seed: int, count: int = 1) -> DeviceVector:
        if self.backend.rehearsal:
            return self.empty(count)
        random = np.random.default_rng([seed, self.lattice.world.rank])
        return self.from_array(random.standard_normal((count, 2 * self.size), np.float32).view(np.complex64))

    def from_array(self, values: Array) -> DeviceVector:
        """From [right-hand side, site, component]."""
        vector = self.zeros(len(values))
        self.as_array(vector)[...] = self.backend.xp.asarray(values).reshape(len(values), -1, self.components)
        return vector

    def as_array(self, vector: Any) -> Array:
        columns = vector.buffer.view(np.complex64).reshape(-1, self.stride)
        return columns[: vector.count, : self.size].reshape(vector.count, -1, self.components)

    def target(self, buffer: Array) -> dict[str, Any]:
        """The arguments of a kernel that writes one of its vectors."""
        return {"to": buffer, "to_size": self.size, "to_stride": self.stride}


Side = Sequence[tuple[Array, int]]
"""Buffers, each with the numbers from one of its columns to the next."""


def move_sites(
    space: CoarseSpace, moves: Array, sources: Side, targets: Side, columns: int, whole: Array = None
) -> Launch:
    """As move_sites.cu. `whole` is the target that is a vector of the space, if there is one."""
    arguments = {"moves": moves, "components": space.components}
    for name, side in (("source", sources), ("target", targets)):
        arguments[f"{name}s"], arguments[f"{name}_strides"] = zip(*[*side, *[(None, 0)] * 8][:8], strict=True)
    arguments |= {"to": None, "to_size": 0, "to_stride": 0} if whole is None else space.target(whole)
    return space.backend.site_kernel("move_sites", arguments, len(moves) * space.components, groups=columns)


class Join:
    """Makes a vector on all sites from its even and odd ones."""

    def __init__(self, whole: CoarseSpace, *parts: CoarseSpace) -> None:
        self._whole, self._parts = whole, parts
        moves = [
            np.stack([0 * part.members + number, part.index[part.members], 0 * part.members, part.members], 1)
            for number, part in enumerate(parts)
        ]
        self._moves = whole.backend.to_device(np.concatenate(moves))

    def __call__(self, *parts: Any) -> Any:
        return parts[0].trace.call(self._launches, parts, self._whole, "single")

    def _launches(self, inputs: Sequence[Array], output: Array, batch: Any) -> list[Any]:
        sources = [(buffer, part.stride) for buffer, part in zip(inputs, self._parts, strict=True)]
        return [
            move_sites(
                self._whole, self._moves, sources, [(output, self._whole.stride)], batch.columns, output
            )
        ]
