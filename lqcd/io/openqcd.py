"""openQCD's exported gauge files: the extents t, x, y, z and the plaquette, then little-endian links.

Only odd sites n have a record, with t slowest and z fastest. It holds U_mu(n) and U_mu(n - mu) for
mu = t, x, y, z.
"""

import struct
from decimal import Decimal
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
        t, z, y, x = (axis[:, None] for axis in np.unravel_index(sites, (lt, lz, ly, lx)))
        even = 1 - (t + z + y + x) % 2
        # The link from an even site is stored with the odd site at its far end.
        dx, dy, dz, dt = (even * step for step in np.eye(4, dtype=int))
        holders = np.ravel_multi_index((t + dt, x + dx, y + dy, z + dz), (lt, lx, ly, lz), mode="wrap") // 2
        needed, places = np.unique(holders, return_inverse=True)
        records = read_sites(file, self.offset, needed, self.real, 144).reshape(-1, 4, 2, 18)
        return records[places.reshape(holders.shape), [1, 2, 3, 0], even].reshape(len(sites), 72)
