"""The gauge files of openQCD and of DDalphaAMG: four extents and the plaquette, then little-endian links.

Both have the same header and length. Call the axes t, a, b, c, from the slowest to the fastest. The extents
and each site's links come in that order.

DDalphaAMG  a, b, c are z, y, x, and each site has a record of its four links.
openQCD     a, b, c are x, y, z. Only odd sites n have a record, with U_mu(n) and U_mu(n - mu) for each mu.
"""

import math
import struct
from dataclasses import replace
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lqcd.geometry.lattice import Extents
from lqcd.geometry.slabs import Buffers, slabs_of
from lqcd.io.gauge_file import GaugeFile, is_unit_row
from lqcd.io.gauge_links import mean_plaquette
from lqcd.io.sites import Sites, file_size, read_sites

_HEADER = struct.Struct("<4id")
_REAL = np.dtype("<f8")
_CLEAR_DIFFERENCE = 0.1  # of two plaquettes; that of one slab scatters by about 0.001


class _DdalphaamgFile(GaugeFile):
    def read_records(self, file: BinaryIO, sites: Sites, buffers: Buffers) -> NDArray[Any]:
        return super().read_records(file, sites, buffers)[:, ::-1]


class _OpenqcdFile(GaugeFile):
    z_is_fastest = True

    def read_records(self, file: BinaryIO, sites: Sites, buffers: Buffers) -> NDArray[Any]:
        shape = self.shape
        here = np.array(np.unravel_index(sites, shape))[:, :, None]  # [axis, site, 1]
        even = 1 - here.sum(axis=0) % 2
        # The link from an even site is stored with the odd site at its far end.
        axes = np.array([1, 2, 3, 0])  # of x, y, z, t
        ends = here + even * (np.arange(4)[:, None, None] == axes)
        holders = np.ravel_multi_index(tuple(ends), shape, mode="wrap") // 2
        needed, places = np.unique(holders, return_inverse=True)
        stored = read_sites(file, self.offset, needed, buffers.get("stored", (len(needed), 8, 18), _REAL))
        chosen = 8 * places.reshape(holders.shape) + 2 * axes + even
        records = buffers.get("records", (len(sites), 4, 18), _REAL)
        return stored.reshape(-1, 18).take(chosen, axis=0, out=records, mode="clip")


def recognises(start: bytes, size: int) -> bool:
    """There is no magic number. So the extents must give the file's size, or else a link must follow them."""
    if len(start) < _HEADER.size:
        return False
    *extents, trace = _HEADER.unpack_from(start)
    if not all(0 < extent < 2**24 for extent in extents) or not abs(trace) < 1e6:
        return False
    fits = size == _HEADER.size + 576 * math.prod(extents)
    row = start[_HEADER.size :]
    return fits or is_unit_row(row, _REAL) or (len(row) < 48 and 0 < trace <= 3)  # or it ends before that


def read_header(file: BinaryIO, dims: Extents | None) -> GaugeFile:
    t, a, b, c, trace = _HEADER.unpack(file.read(_HEADER.size))
    stated: dict[str, Any] = {
        "offset": _HEADER.size,
        "real": _REAL,
        "plaquette": Decimal(f"{trace / 3:.15f}"),
        "mismatch_means": "the file is damaged, or of an unknown format with a header like that",
    }
    candidates: list[GaugeFile] = [
        _OpenqcdFile("openQCD", (a, b, c, t), **stated),
        _DdalphaamgFile("DDalphaAMG", (c, b, a, t), **stated),
    ]
    replace(candidates[0], format="openQCD or DDalphaAMG").require_size(file_size(file) - _HEADER.size)
    if any(extent % 2 for extent in (t, a, b, c)):
        return candidates[1]
    slabs = list(slabs_of((t, a, b, c)))
    with np.errstate(all="ignore"):  # damaged links overflow
        # Links in the wrong places have a plaquette near 0, unless the field is smooth in its gauge.
        found = [mean_plaquette(candidate, file, [slabs[len(slabs) // 2]]) for candidate in candidates]
        if len(slabs) > 1 and abs(found[0] - found[1]) < _CLEAR_DIFFERENCE:
            found = [mean_plaquette(candidate, file, slabs) for candidate in candidates]
    misses = [abs(plaquette - trace / 3) for plaquette in found]
    if abs(misses[0] - misses[1]) < 1e-13:  # unit links fit both, so the user's extents decide
        return candidates[dims == candidates[1].dims != candidates[0].dims]
    return candidates[misses[1] < misses[0]]
