"""NERSC gauge files: lines of KEY = VALUE between BEGIN_HEADER and END_HEADER, and then the links."""

import itertools
import re
import textwrap
from typing import Any, BinaryIO

import numpy as np

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField, on_host
from lqcd.geometry.lattice import Extents
from lqcd.io.blocks import write_block
from lqcd.io.checksums import NERSC
from lqcd.io.gauge_file import GaugeFile, is_unit_row, parse_decimal, parse_integer, parse_word
from lqcd.io.sites import file_size

MAX_HEADER_BYTES = 2**20

_ROWS = {"4D_SU3_GAUGE": 2, "4D_SU3_GAUGE_3X3": 3}
_EXTENTS = ("DIMENSION_1", "DIMENSION_2", "DIMENSION_3", "DIMENSION_4")
_KEYS_IN_USE = {*_EXTENTS, "DATATYPE", "FLOATING_POINT", "CHECKSUM", "PLAQUETTE", "LINK_TRACE"}

# Chroma aborts on a line of more than 127 bytes, so free text goes on under further keys. Other readers
# have a table of fixed size for the lines.
_LABEL_BYTES = 104
_LABEL_KEYS = ("ENSEMBLE_LABEL", *(f"ENSEMBLE_LABEL_{number}" for number in range(2, 101)))


def recognises(start: bytes, size: int) -> bool:
    return start.decode("utf-8-sig", errors="replace").lstrip().startswith("BEGIN_HEADER")


def read_header(file: BinaryIO, dims: Extents | None) -> GaugeFile:
    start = file.read(MAX_HEADER_BYTES)
    end = re.search(rb"^[ \t]*END_HEADER[ \t\r]*\n", start, re.MULTILINE)
    if end is None:
        raise InputError(
            f"there is no END_HEADER line in its first {len(start)} bytes: the file is truncated or damaged"
        )
    entries = _entries(start[: end.start()].decode("utf-8-sig", errors="replace"))
    for key in ("DATATYPE", *_EXTENTS):
        if key not in entries:
            raise InputError(f"its NERSC header lacks {key}")
    if (rows := _ROWS.get(entries["DATATYPE"].upper())) is None:
        raise InputError(
            f"its DATATYPE is {entries['DATATYPE'][:40]!r}, not 4D_SU3_GAUGE or 4D_SU3_GAUGE_3x3"
        )
    stated = {key: parse_decimal(entries[key], key) for key in ("PLAQUETTE", "LINK_TRACE") if key in entries}
    header = GaugeFile(
        "NERSC",
        tuple(parse_integer(entries[key], key) for key in _EXTENTS),
        end.end(),
        _real(entries.get("FLOATING_POINT", "IEEE32"), start[end.end() :]),
        rows,
        checksum=(parse_word(entries["CHECKSUM"], "CHECKSUM"),) if "CHECKSUM" in entries else None,
        checksum_rule=NERSC,
        plaquette=stated.get("PLAQUETTE"),
        link_trace=stated.get("LINK_TRACE"),
        info=" ".join(entries[key] for key in itertools.takewhile(entries.__contains__, _LABEL_KEYS)),
    )
    header.require_size(file_size(file) - header.offset)
    return header


def write(file: BinaryIO, gauge: GaugeField, bits: int, info: str) -> None:
    lattice, real = gauge.lattice, np.dtype(f">f{bits // 8}")
    info = lattice.world.broadcast(info)
    offset = len(_header(gauge, bits, info, checksum=0))
    checksum = write_block(file, offset, on_host(gauge.links), lattice, real, NERSC)
    header = _header(gauge, bits, info, *checksum)
    if lattice.world.is_root:
        file.seek(0)
        file.write(header)


def _header(gauge: GaugeField, bits: int, info: str, checksum: int) -> bytes:
    entries = {
        "HDR_VERSION": "1.0",
        "DATATYPE": "4D_SU3_GAUGE_3x3",
        "STORAGE_FORMAT": "1.0",
        **dict(zip(_EXTENTS, gauge.lattice.dims, strict=True)),
        "LINK_TRACE": f"{gauge.link_trace:.12f}",
        "PLAQUETTE": f"{gauge.plaquette:.12f}",
        **{f"BOUNDARY_{axis}": "PERIODIC" for axis in (1, 2, 3, 4)},
        "CHECKSUM": f"{checksum:08x}",
        "ENSEMBLE_ID": "0",
        **dict(zip(_LABEL_KEYS, _label_lines(info), strict=False)),
        "SEQUENCE_NUMBER": "0",
        "CREATOR": "lqcd",
        "FLOATING_POINT": f"IEEE{bits}BIG",
    }
    lines = "".join(f"{key} = {value}\n" for key, value in entries.items())
    return f"BEGIN_HEADER\n{lines}END_HEADER\n".encode()


def _label_lines(info: str) -> list[str]:
    words = "".join(letter if letter.isprintable() else " " for letter in info).split()
    text = " ".join(words).replace("END_HEADER", "END HEADER") or "none"  # Grid would stop at that line
    width = _LABEL_BYTES // len(max(text).encode())
    return textwrap.wrap(text, width, max_lines=len(_LABEL_KEYS), break_on_hyphens=False)


def _entries(text: str) -> dict[str, str]:
    """The keys that have a value."""
    entries: dict[str, str] = {}
    for line in text.split("\n"):
        name, _, value = line.partition("=")
        key, value = name.strip().upper(), value.strip()
        if value and entries.setdefault(key, value) != value and key in _KEYS_IN_USE:
            raise InputError(f"its header gives {key} twice, as {entries[key][:40]!r} and {value[:40]!r}")
    return entries


def _real(name: str, data: bytes) -> np.dtype[Any]:
    match = re.fullmatch(r"IEEE(32|64)(BIG|LITTLE)?", name.upper())
    if match is None:
        raise InputError(f"its FLOATING_POINT is {name[:40]!r}, not IEEE32 or IEEE64 with BIG or LITTLE")
    big = np.dtype(f">f{int(match[1]) // 8}")
    if match[2]:
        return big if match[2] == "BIG" else big.newbyteorder()
    # Codes disagree on the byte order of a bare IEEE32 or IEEE64. Only one gives a first row of length 1.
    return big.newbyteorder() if is_unit_row(data, big.newbyteorder()) else big
