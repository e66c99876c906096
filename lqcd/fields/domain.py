"""A rank's block of the lattice as the kernels see it: sites by parity, faces, and fields."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Backend
from lqcd.device.kernels import padded
from lqcd.device.transport import choose_transport
from lqcd.device.transport.base import HALOS, Transport
from lqcd.device.transport.by_mpi import MpiTransport
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.fields.sites import Sites
from lqcd.geometry.lattice import Extents, Lattice, show

EVEN, ODD = 0, 1
GAUGE_SITE_BYTES = 576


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
class SiteLists:
    """The sites of one parity, sorted by their need of other ranks. These are arrays of int32."""

    interior: Array
    boundary: Array
    faces: tuple[Array, ...]
    """For each halo, the sites that it is made from, padded with -1."""


def transport_for(lattice: Lattice, backend: Backend, wanted: str) -> Transport | None:
    """A rehearsal gets the one that takes the most device memory. Collective."""
    if not backend.rehearsal:
        return choose_transport(lattice, backend, wanted)
    return MpiTransport("cuda-aware", lattice, backend) if lattice.split_directions else None


class Domain(Sites):
    def __init__(self, lattice: Lattice, backend: Backend, transport: str) -> None:
        require_even_extents(lattice.dims)
        chosen = transport_for(lattice, backend, transport)
        super().__init__(backend, lattice.world, lattice.local_volume // 2, chosen)
        self.lattice, self.face_sites = lattice, face_sites(lattice)
        self.lists = [self._lists(parity) for parity in (0, 1)] if self.is_split else []
        self.geometry = [self._geometry(parity) for parity in (0, 1)]
        """The arguments of geometry.h for the even and the odd sites."""

    def local_parity(self, parity: int) -> int:
        """The parity of the local coordinates of those sites whose global parity is the given one."""
        return (parity + sum(self.lattice.origin)) % 2

    def extended_links(self, gauge: GaugeField) -> Array:
        """The links on the device, with one layer of the neighbouring ranks' sites around them."""
        backend, lattice = self.backend, self.lattice
        if backend.rehearsal:  # a CPU reads an unsplit field where it lies
            sites = math.prod(
                n + 2 * margin for n, margin in zip(lattice.local_dims, lattice.margins(1), strict=True)
            )
            return backend.allocate(GAUGE_SITE_BYTES * sites * (backend.asynchronous or self.is_split))
        return backend.to_device(lattice.extend(gauge.links_on(backend), self.pass_on))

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
        if self.backend.rehearsal:
            table = self.backend.allocate(2 * self.sites).view(np.int32)
            return SiteLists(table, table.view(), (table,) * len(HALOS))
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
    """Operators on one lattice share its tables."""
    return Domain(lattice, backend, transport)
