"""MILC's own gauge files: a header and 32-bit links, in the byte order of the magic number."""

import struct
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from lqcd.errors import InputError
from lqcd.geometry.lattice import Extents
from lqcd.io.checksums import MILC
from lqcd.io.gauge_file import GaugeFile
from lqcd.io.sites import file_size

# The layout of the header for each magic number. All begin with that number and the four extents.
_HEADERS = {
    20103: "4x4i64xi2I",  # from version 5 on: a time stamp, the order of the sites and two checksums
    59354: "4x4i8x",  # up to version 4: two couplings
}
_LAYOUTS = {
    struct.pack(f"{order}i", magic): order + header for magic, header in _HEADERS.items() for order in "<>"
}


def recognises(start: bytes, size: int) -> bool:
    return start[:4] in _LAYOUTS


def read_header(file: BinaryIO, dims: Extents | None) -> GaugeFile:
    start = file.read(96)
    layout = _LAYOUTS[start[:4]]
    if len(start) < struct.calcsize(layout):
        raise InputError("the file is truncated in its MILC header")
    fields = struct.unpack_from(layout, start)
    header = GaugeFile("MILC", fields[:4], struct.calcsize(layout), np.dtype(f"{layout[0]}f4"))
    if fields[4:]:
        if fields[4] != 0:
            raise InputError("it is a MILC checkpoint, with sites in node order; save it with save_serial")
        header = replace(header, checksum=fields[5:], checksum_rule=MILC)
    header.require_size(file_size(file) - header.offset)
    return header
