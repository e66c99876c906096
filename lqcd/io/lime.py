"""LIME, the container of ILDG, SciDAC and tmLQCD files: typed records, each behind a 144-byte header."""

import io
import math
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.geometry.lattice import Extents, Lattice
from lqcd.io.blocks import write_block
from lqcd.io.checksums import SCIDAC
from lqcd.io.gauge_file import parse_integer, parse_word
from lqcd.io.sites import file_size

MAGIC = bytes.fromhex("456789ab")
BEGIN, END = 0x8000, 0x4000  # a record's flags: it is the first, or the last, of a message
MAX_RECORDS = 100_000
MAX_TEXT_BYTES = 2**20

_HEADER = struct.Struct(">4sHHQ128s")
_DECLARATIONS = re.compile(r"<[?!]\w[^<>]*>")
_ATTRIBUTES = re.compile(r"<(\w+)\s[^<>]*?(/?)>")


@dataclass(frozen=True)
class Record:
    type: str
    offset: int
    size: int

    def text(self, file: BinaryIO) -> str:
        if self.size > MAX_TEXT_BYTES:
            raise InputError(f"its {self.type} record has {self.size} bytes; the limit is {MAX_TEXT_BYTES}")
        file.seek(self.offset)
        return file.read(self.size).rstrip(b"\0").decode(errors="replace")


def list_records(file: BinaryIO) -> list[Record]:
    records: list[Record] = []
    position, end = 0, file_size(file)
    while position < end:
        if len(records) == MAX_RECORDS:
            raise InputError(f"it has more than {MAX_RECORDS} LIME records")
        file.seek(position)
        header = file.read(_HEADER.size)
        if not MAGIC.startswith(header[:4]):
            raise InputError(f"there is no LIME record at byte {position}: the file is damaged")
        if len(header) < _HEADER.size:
            raise InputError(f"the file is truncated in the LIME header at byte {position}")
        *_, size, name = _HEADER.unpack(header)
        record = Record(name.split(b"\0")[0].decode(errors="replace"), position + _HEADER.size, size)
        if record.offset + size > end:
            raise InputError(
                f"the file is truncated: its record {record.type!r} claims a size of {size} bytes, "
                f"but {end - record.offset} are left"
            )
        records.append(record)
        position = record.offset + size + -size % 8
    return records


def tag(xml: str, name: str, default: str | None = None) -> str:
    """The text of the first element of that name, in one or several XML documents.

    Files in use have a quote missing in an attribute, or invalid text after the elements that are needed.
    So the parser is given no attributes or declarations, and stops at the element.
    """
    elements = _ATTRIBUTES.sub(r"<\1\2>", _DECLARATIONS.sub("", xml))
    with suppress(ElementTree.ParseError):
        for _, element in ElementTree.iterparse(io.StringIO(f"<documents>{elements}</documents>")):
            if element.tag == name:
                return (element.text or "").strip()
    if default is None:
        raise InputError(f"its header lacks <{name}>")
    return default


def parse_checksum(xml: str) -> tuple[int, ...]:
    return tuple(parse_word(tag(xml, name), f"checksum <{name}>") for name in ("suma", "sumb"))


def parse_dims(xml: str) -> Extents:
    return tuple(parse_integer(tag(xml, name), f"<{name}>") for name in ("lx", "ly", "lz", "lt"))


def checksum_xml(checksum: tuple[int, ...]) -> str:
    return xml_document("scidacChecksum", version="1.0", suma=f"{checksum[0]:08x}", sumb=f"{checksum[1]:08x}")


def xml_document(root: str, attributes: str = "", **elements: object) -> str:
    body = "".join(f"  <{name}>{value}</{name}>\n" for name, value in elements.items())
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}{attributes}>\n{body}</{root}>'


def extent_elements(lattice: Lattice) -> dict[str, Any]:
    return dict(zip(("lx", "ly", "lz", "lt"), lattice.dims, strict=True))


def record_bytes(content: int) -> int:
    """What a record takes in a file, with its header and its padding."""
    return _HEADER.size + content + -content % 8


def field_bytes(data: int) -> int:
    """What `Writer.field` takes in a file, for so many bytes of data."""
    return record_bytes(data) + record_bytes(len(checksum_xml((0, 0))))


class Writer:
    """Appends records to a file that every rank has open. Every rank makes the same calls.

    With `unsealed_at`, the records begin at that byte, and the first one lacks its magic number.
    The caller writes `MAGIC` there once they are all on the disk, and can so tell later that they are.
    """

    def __init__(self, file: BinaryIO, lattice: Lattice, unsealed_at: int | None = None) -> None:
        self._file, self._lattice, self._unsealed_at = file, lattice, unsealed_at
        self._end = unsealed_at or 0

    def text(self, name: str, text: str, flags: int = 0) -> None:
        content = self._lattice.world.broadcast(text).encode()  # the ranks' texts may differ in a time stamp
        self._begin_record(name, len(content), flags)
        if self._lattice.world.is_root:
            self._file.write(content + bytes(-len(content) % 8))

    def field(self, name: str, field: NDArray[Any], bits: int, flags: int = 0, factor: float = 1.0) -> None:
        """Write this rank's block of a field times `factor`, and then the checksum record."""
        lattice, real = self._lattice, np.dtype(f">f{bits // 8}")
        size = lattice.volume * 2 * math.prod(field.shape[4:]) * real.itemsize
        offset = self._begin_record(name, size, flags)
        checksum = write_block(self._file, offset, field, lattice, real, SCIDAC, factor)
        self.text("scidac-checksum", checksum_xml(checksum), END)

    def _begin_record(self, name: str, size: int, flags: int) -> int:
        if self._lattice.world.is_root:
            skipped = len(MAGIC) if self._end == self._unsealed_at else 0
            self._file.seek(self._end + skipped)
            self._file.write(_HEADER.pack(MAGIC, 1, flags, size, name.encode())[skipped:])
        offset = self._end + _HEADER.size
        self._end += record_bytes(size)
        return offset
