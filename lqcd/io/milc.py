"""MILC's own gauge files: a 96-byte header and 32-bit links, in the byte order of the magic number."""

import struct
from typing import BinaryIO

import numpy as np

from lqcd.errors import InputError
from lqcd.io.checksums import MILC
from lqcd.io.gauge_file import GaugeFile
from lqcd.io.sites import file_size

_MAGIC = 20103
_BYTE_ORDERS = {struct.pack(f"{order}i", _MAGIC): order for order in "<>"}
_HEADER = "4x4i64xi2I"  # magic, extents, time stamp, site order, checksums
_HEADER_BYTES = 96


def recognises(start: bytes) -> bool:
    return start[:4] in _BYTE_ORDERS


def read_header(file: BinaryIO) -> GaugeFile:
    start = file.read(_HEADER_BYTES)
    if len(start) < _HEADER_BYTES:
        raise InputError("the file is truncated in its MILC header")
    order = _BYTE_ORDERS[start[:4]]
    *dims, site_order, sum29, sum31 = struct.unpack(order + _HEADER, start)
    if site_order != 0:
        raise InputError("it is a MILC checkpoint, with sites in node order; save it with save_serial")
    header = GaugeFile(
        "MILC",
        tuple(dims),
        _HEADER_BYTES,
        np.dtype(f"{order}f4"),
        checksum=(sum29, sum31),
        checksum_rule=MILC,
    )
    header.require_size(file_size(file) - _HEADER_BYTES)
    return header
