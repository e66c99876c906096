"""openQCD's exported gauge files: the extents t, x, y, z and the plaquette, then little-endian links.

Only odd sites n have a record, with t slowest and z fastest. It holds U_mu(n) and U_mu(n - mu) for
mu = t, x, y, z.
"""

import struct
from decimal import Decimal
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lqcd.io.gauge_file import GaugeFile
from lqcd.io.sites import Sites, file_size, read_sites

_HEADER = struct.Struct("<4id")


def recognises(start: bytes) -> bool:
    """There is no magic number, so go by even extents too small to be text or links."""
    if len(start) < _HEADER.size:
        return False
    *extents, trace = _HEADER.unpack_from(start)
    return all(0 < extent < 2**24 and extent % 2 == 0 for extent in extents) and abs(trace) < 1e6


def read_header(file: BinaryIO) -> GaugeFile:
    t, x, y, z, trace = _HEADER.unpack(file.read(_HEADER.size))
    plaquette = Decimal(f"{trace / 3:.15f}")
    header = _OddSiteFile("openQCD", (x, y, z, t), _HEADER.size, np.dtype("<f8"), plaquette=plaquette)
    header.require_size(file_size(file) - _HEADER.size)
    return header


class _OddSiteFile(GaugeFile):
    def read_records(self, file: BinaryIO, sites: Sites) -> NDArray[Any]:
        lx, ly, lz, lt = self.dims
        slice_sites = lx * ly * lz
        t = int(sites[0]) // slice_sites
        needed, places = _holders((sites - t * slice_sites).tobytes(), t % 2, (lx, ly, lz))
        numbers = (needed + t * slice_sites // 2) % (lt * slice_sites // 2)
        records = read_sites(file, self.offset, numbers, self.real, 144)
        return records.reshape(-1, 18).take(places, axis=0).reshape(len(sites), 72)


@lru_cache(maxsize=2)  # every other time slice has the same
def _holders(spatial_sites: bytes, parity: int, dims: tuple[int, int, int]) -> tuple[Sites, Sites]:
    """The records that hold a slice's links, counted from its first, and each link's place among theirs."""
    z, y, x = (axis[:, None] for axis in np.unravel_index(np.frombuffer(spatial_sites, np.int64), dims[::-1]))
    even = 1 - (parity + z + y + x) % 2
    # The link from an even site is stored with the odd site at its far end.
    dx, dy, dz, dt = (even * step for step in np.eye(4, dtype=int))
    holders = np.ravel_multi_index((dt, x + dx, y + dy, z + dz), (2, *dims), mode="wrap") // 2
    needed, places = np.unique(holders, return_inverse=True)
    return needed, 8 * places.reshape(holders.shape) + [2, 4, 6, 0] + even
