"""What a gauge file's header says, and the parsers of its entries."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, BinaryIO, ClassVar

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.geometry.lattice import Extents, checked_extents, show
from lqcd.geometry.slabs import Buffers
from lqcd.io.checksums import SCIDAC, Checksum
from lqcd.io.sites import Sites, read_sites


@dataclass(frozen=True)
class GaugeFile:
    """The header of a gauge file. Its links are in the order [t][z][y][x][mu][row][column][re, im]."""

    format: str
    dims: Extents
    offset: int
    """The byte at which the links begin."""
    real: np.dtype[Any]
    rows: int = 3
    checksum: tuple[int, ...] | None = None
    checksum_rule: Checksum = SCIDAC
    plaquette: Decimal | None = None
    link_trace: Decimal | None = None
    info: str = ""
    """Free text about the field."""
    mismatch_means: str = "the file is damaged"
    """What the user is told if the links contradict the header."""

    z_is_fastest: ClassVar[bool] = False
    """Whether the sites are in the order [t][x][y][z] instead."""

    @property
    def bits(self) -> int:
        return 8 * self.real.itemsize

    @property
    def shape(self) -> Extents:
        """The extents in the order of the file's sites, from the slowest axis to the fastest."""
        x, y, z, t = self.dims
        return (t, x, y, z) if self.z_is_fastest else (t, z, y, x)

    def require_size(self, available: int) -> None:
        """Refuse a header that does not describe exactly the bytes that the file has for its links."""
        checked_extents(self.dims, f"its {self.format} header claims the size {show(self.dims)}, but that")
        needed = math.prod(self.dims) * 24 * self.rows * self.real.itemsize
        if needed != available:
            raise InputError(
                f"its {self.format} header claims the size {show(self.dims)}, which is {needed} bytes of "
                f"{self.bits}-bit links, but there are {available}: "
                f"the file is {'truncated' if available < needed else 'too long'} or the header is wrong"
            )

    def read_records(self, file: BinaryIO, sites: Sites, buffers: Buffers) -> NDArray[Any]:
        """An array [site, mu, number] of the links as stored, for sites numbered in the file's order."""
        records = buffers.get("records", (len(sites), 4, 6 * self.rows), self.real)
        return read_sites(file, self.offset, sites, records)


def is_unit_row(data: bytes, real: np.dtype[Any]) -> bool:
    """Whether the bytes begin with three complex numbers of length 1, as a link in SU(3) does."""
    with np.errstate(all="ignore"):
        row = np.frombuffer(data[:48].ljust(48), real, count=6)
        return bool(abs(row @ row - 1) < 1e-5)


def parse_integer(text: str, name: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,30}", text):
        raise InputError(f"its {name} is {text[:40]!r}, which is not a whole number")
    return int(text)


def parse_decimal(text: str, name: str) -> Decimal:
    """A number that remembers how many digits it was given with."""
    if not re.fullmatch(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eEdD][+-]?[0-9]{1,3})?", text):
        raise InputError(f"its {name} is {text[:40]!r}, which is not a number")
    return Decimal(text.lower().replace("d", "e"))


def parse_word(text: str, name: str) -> int:
    if not re.fullmatch(r"(0x)?0*[0-9a-f]{1,8}", text, re.IGNORECASE):
        raise InputError(f"its {name} is {text[:40]!r}, which is not a 32-bit hexadecimal number")
    return int(text, 16)
