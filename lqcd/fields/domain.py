"""A rank's block of the lattice as the kernels see it: sites by parity, faces, and fields."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Backend
from lqcd.device.forking import Lock
from lqcd.device.kernels import TILE, padded, site_bytes
from lqcd.device.transport import HALOS, Exchange, choose_transport
from lqcd.errors import InputError
from lqcd.geometry.lattice import Extents, Lattice, show


def require_even_extents(dims: Extents) -> None:
    if any(extent % 2 for extent in dims):
        raise InputError(
            f"even-odd preconditioning needs even extents, and the lattice {show(dims)} has an odd one"
        )


def face_sites(lattice: Lattice) -> Extents:
    """Room for the sites of one parity on a face across each direction; 0 where it is not split."""
    return tuple(
        padded(-(-lattice.local_volume // (2 * extent))) if mu in lattice.split_directions else 0
        for mu, extent in enumerate(lattice.local_dims)
    )


@dataclass(frozen=True)
class Field:
    """Spinors of one parity: [slot, column, site]."""

    buffer: Array
    storage: str
    slot_bytes: int

    def slot(self, index: int) -> Array:
        return self.buffer[index * self.slot_bytes : (index + 1) * self.slot_bytes]


@dataclass(frozen=True)
class SiteLists:
    """The sites of one parity, sorted by their need of other ranks. These are arrays of int32."""

    interior: Array
    boundary: Array
    faces: tuple[Array, ...]
    """For each halo, the sites that it is made from, padded with -1."""


class Domain:
    def __init__(self, lattice: Lattice, backend: Backend, transport: str) -> None:
        require_even_extents(lattice.dims)
        self.lattice, self.backend = lattice, backend
        self.transport = choose_transport(lattice, backend, transport)
        self.is_split = bool(lattice.split_directions)
        self.sites = lattice.local_volume // 2
        self.padded = padded(self.sites)
        self.face_sites = face_sites(lattice)
        self.sum_tiles = self.padded // TILE + self.is_split  # the interior and the boundary each round up
        self.lists = [self._lists(parity) for parity in (0, 1)] if self.is_split else []
        self.halo_queue = backend.side_queue()
        self.geometry = [self._geometry(parity) for parity in (0, 1)]
        """The arguments of geometry.h for the even and the odd sites."""
        self.lock = Lock()
        """Its operators share buffers, so threads take turns."""
        self._exchanges: dict[tuple[str, int], Exchange] = {}

    def local_parity(self, parity: int) -> int:
        """Of the local coordinates of the sites that have this global one."""
        return (parity + sum(self.lattice.origin)) % 2

    def field(self, storage: str, columns: int, slots: int = 1) -> Field:
        slot_bytes = columns * self.padded * site_bytes(storage)
        return Field(self.backend.allocate(slots * slot_bytes), storage, slot_bytes)

    def exchange(self, storage: str, columns: int) -> Exchange:
        if (storage, columns) not in self._exchanges:
            assert self.transport is not None
            sizes = {halo: columns * self.face_sites[halo // 2] * site_bytes(storage, 12) for halo in HALOS}
            used = {halo: size for halo, size in sizes.items() if size}
            self._exchanges[storage, columns] = Exchange(self.lattice, self.backend, self.transport, used)
        return self._exchanges[storage, columns]

    def _geometry(self, parity: int) -> dict[str, Any]:
        x, y, z, t = self.lattice.local_dims
        arguments = {
            "half_x": x // 2,
            "extent_y": y,
            "extent_z": z,
            "extent_t": t,
            "parity": self.local_parity(parity),
        }
        for axis, divisor in zip("xyz", (x // 2, y, z), strict=True):
            shift = 29 + (divisor - 1).bit_length()  # exact below 2^29 (Granlund and Montgomery)
            arguments |= {f"multiplier_{axis}": -(-(1 << shift) // divisor), f"shift_{axis}": shift}
        return arguments

    def _lists(self, parity: int) -> SiteLists:
        lattice, xp = self.lattice, self.backend.xp
        numbers = np.arange(lattice.local_volume, dtype=np.int32).reshape(lattice.shape) // 2
        numbers[lattice.odd_sites() != parity] = -1
        on_boundary = np.zeros(self.sites, bool)
        faces: list[Array] = [None for _ in HALOS]
        for halo in HALOS:
            if room := self.face_sites[halo // 2]:
                layer = np.take(numbers, -(halo % 2), axis=3 - halo // 2).ravel()
                (places,) = np.nonzero(layer >= 0)
                face = np.full(room, -1, np.int32)
                face[places // 2] = layer[places]
                on_boundary[layer[places]] = True
                faces[halo] = xp.asarray(face)
        interior, boundary = (
            xp.asarray(np.flatnonzero(mask).astype(np.int32)) for mask in (~on_boundary, on_boundary)
        )
        return SiteLists(interior, boundary, tuple(faces))


@cache
def domain_of(lattice: Lattice, backend: Backend, transport: str) -> Domain:
    """Operators on one lattice share its tables and its halo buffers, which other ranks may have mapped."""
    return Domain(lattice, backend, transport)
