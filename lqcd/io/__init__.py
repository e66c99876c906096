"""Fields in files. Under MPI each rank holds only its own block."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField, tiled
from lqcd.files import writing
from lqcd.geometry.lattice import Extents, Lattice, checked_extents, show
from lqcd.geometry.world import World, launched_world
from lqcd.io import ildg, milc, nersc, openqcd
from lqcd.io.blocks import require_host_memory
from lqcd.io.gauge_file import GaugeFile
from lqcd.io.gauge_links import read_gauge_field
from lqcd.io.sites import file_size, reading
from solvers import checks

__all__ = ["load_gauge", "open_gauge", "save_gauge"]

_READERS = (ildg, nersc, milc, openqcd)  # openQCD and DDalphaAMG have no magic number, so they come last
_WRITERS = {"ildg": ildg.write, "nersc": nersc.write}
_SITE_BYTES = 4 * 9 * 16
_MAX_INFO_CHARACTERS = 100_000


def open_gauge(path: str | os.PathLike[str], *, lattice: Sequence[int] | None = None) -> GaugeFile:
    """A gauge file's header, with its `dims` (x, y, z, t) and `format`, checked against the file's length.

    `lattice` is as for `load_gauge`.
    """
    dims = None if lattice is None else checked_extents(lattice, "lattice")
    with reading(Path(path)) as file:
        return _read_header(file, dims)


def load_gauge(
    path: str | os.PathLike[str],
    *,
    lattice: Sequence[int] | None = None,
    tile: int = 1,
    grid: Sequence[int] | None = None,
    comm: Any = None,
) -> GaugeField:
    """Read an ILDG, SciDAC, NERSC, MILC, openQCD or DDalphaAMG file, and verify its checksum and plaquette.

    `lattice` gives the extents x, y, z, t of a file that has none. Those of any other file must agree.
    `tile` repeats the field that many times in each direction; the fingerprint stays that of the file.
    `comm` is an mpi4py communicator, by default all the ranks that were launched, and `grid` is their
    number along x, y, z, t.
    """
    tile = checks.integer("tile", tile)
    world = launched_world() if comm is None else comm if isinstance(comm, World) else World(comm)
    header = open_gauge(path, lattice=lattice)
    split = Lattice.split([extent * tile for extent in header.dims], world, grid)
    sites = split.local_volume + (math.prod(header.dims) if tile > 1 else 0)
    require_host_memory(split, sites * _SITE_BYTES, "links")
    with reading(Path(path)) as file:
        if tile == 1:
            return read_gauge_field(header, file, split)
        return tiled(read_gauge_field(header, file, Lattice.split(header.dims)), split)


def save_gauge(
    path: str | os.PathLike[str], gauge: GaugeField, *, format: str = "ildg", bits: int = 64, info: str = ""
) -> None:
    """Write an "ildg" or "nersc" file of 64 or 32 bits, with free text `info` in its header. Collective."""
    write = _WRITERS[checks.choice("the format to write", format, _WRITERS)]
    if bits not in (32, 64):
        raise InputError(f"gauge files have 32 or 64 bits, not {bits!r}")
    if len(info) > _MAX_INFO_CHARACTERS:
        raise InputError(f"info has {len(info)} characters; the limit is {_MAX_INFO_CHARACTERS}")
    with writing(Path(path), gauge.lattice.world) as file:
        write(file, gauge, bits, info)


def _read_header(file: BinaryIO, dims: Extents | None) -> GaugeFile:
    start = file.read(256)
    file.seek(0)
    reader = next((reader for reader in _READERS if reader.recognises(start, file_size(file))), None)
    if reader is None:
        raise InputError(
            "its format is unknown: it is not a gauge file in the ILDG, SciDAC, NERSC, MILC, openQCD or "
            "DDalphaAMG format"
        )
    header: GaugeFile = reader.read_header(file, dims)
    if dims not in (None, header.dims):
        raise InputError(f"it holds a lattice of {show(header.dims)}, but {show(dims or ())} was asked for")
    return header
