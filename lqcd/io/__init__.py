"""Gauge fields in files. Under MPI each rank reads and writes only its own block."""

import math
import os
import platform
from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import psutil

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.fields.link_means import LinkMeans
from lqcd.files import replacing
from lqcd.geometry.lattice import Lattice, show
from lqcd.geometry.world import World, launched_world
from lqcd.io import ildg, milc, nersc, openqcd
from lqcd.io.gauge_file import GaugeFile
from lqcd.io.sites import reading

__all__ = ["load_gauge", "open_gauge", "save_gauge"]

_READERS = (ildg, nersc, milc, openqcd)  # openQCD has no magic number, so it comes last
_WRITERS = {"ildg": ildg.write, "nersc": nersc.write}
_SITE_BYTES = 4 * 9 * 16
_MAX_INFO_CHARACTERS = 100_000


def open_gauge(path: str | os.PathLike[str]) -> GaugeFile:
    """A gauge file's header, with its `dims` (x, y, z, t) and `format`, checked against the file's length."""
    with reading(Path(path)) as file:
        return _read_header(file)


def load_gauge(
    path: str | os.PathLike[str], *, tile: int = 1, grid: Sequence[int] | None = None, comm: Any = None
) -> GaugeField:
    """Read an ILDG, SciDAC, NERSC, MILC or openQCD file, and verify its checksum and plaquette.

    `tile` repeats the field that many times in each direction; the fingerprint stays that of the file.
    `comm` is an mpi4py communicator, by default all the ranks that were launched, and `grid` is their
    number along x, y, z, t.
    """
    if not isinstance(tile, Integral) or tile < 1:
        raise InputError(f"tile must be a positive integer, not {tile!r}")
    world = launched_world() if comm is None else comm if isinstance(comm, World) else World(comm)
    header = open_gauge(path)
    lattice = Lattice.split([extent * tile for extent in header.dims], world, grid)
    _require_memory(lattice, lattice.local_volume + (math.prod(header.dims) if tile > 1 else 0))
    with reading(Path(path)) as file:
        if tile == 1:
            return header.read(file, lattice)
        return _tiled(header.read(file, Lattice.split(header.dims)), lattice)


def save_gauge(
    path: str | os.PathLike[str], gauge: GaugeField, *, format: str = "ildg", bits: int = 64, info: str = ""
) -> None:
    """Write an "ildg" or "nersc" file of 64 or 32 bits, with free text `info` in its header. Collective."""
    if format not in _WRITERS:
        raise InputError(f"gauge files can be written as {' or '.join(_WRITERS)}, not {format!r}")
    if bits not in (32, 64):
        raise InputError(f"gauge files have 32 or 64 bits, not {bits!r}")
    if len(info) > _MAX_INFO_CHARACTERS:
        raise InputError(f"info has {len(info)} characters; the limit is {_MAX_INFO_CHARACTERS}")
    with replacing(Path(path), gauge.lattice.world) as scratch, scratch.open("r+b") as file:
        _WRITERS[format](file, gauge, bits, info)


def _read_header(file: BinaryIO) -> GaugeFile:
    start = file.read(256)
    file.seek(0)
    for reader in _READERS:
        if reader.recognises(start):
            return reader.read_header(file)
    raise InputError("it is not a gauge file in the ILDG, SciDAC, NERSC, MILC or openQCD format")


def _require_memory(lattice: Lattice, sites: int) -> None:
    ranks = lattice.world.gather((platform.node(), psutil.virtual_memory().available))
    ranks_on = Counter(node for node, _ in ranks)
    for node, available in ranks:
        if (needed := ranks_on[node] * sites * _SITE_BYTES) > available:
            raise InputError(
                f"the lattice {show(lattice.dims)} does not fit in memory: its links need "
                f"{needed / 1e9:.1f} GB on a node that has {available / 1e9:.1f} GB available"
            )


def _tiled(cell: GaugeField, lattice: Lattice) -> GaugeField:
    x, y, z, t = (axis % n for axis, n in zip(lattice.coordinates(), cell.lattice.dims, strict=True))
    links = np.empty((*lattice.shape, 4, 3, 3), np.complex128)
    for time_slice, source in zip(links, t.ravel(), strict=True):
        time_slice[...] = cell.links[source, z[0], y[0], x[0]]
    gauge = GaugeField.adopt(links, lattice, LinkMeans(cell.plaquette, cell.link_trace))
    vars(gauge).update(fingerprint=cell.fingerprint)
    return gauge
