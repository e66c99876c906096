"""What a gauge file's header says, and reading the links that it describes."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, BinaryIO, ClassVar

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.fields.link_means import Links
from lqcd.geometry.lattice import MAX_EXTENT, Extents, Lattice, show
from lqcd.geometry.slabs import Buffers, Slab, over_slabs
from lqcd.io.checksums import SCIDAC, Checksum, show_checksum
from lqcd.io.sites import Sites, read_sites

# Beyond the digits of a header: its writer summed in another order, and perhaps before rounding to 32 bits.
_ROUNDING = {64: 1e-12, 32: 5e-7}


@dataclass(frozen=True)
class GaugeFile:
    """The header of a gauge file. Its links are in the order [t][z][y][x][mu][row][column][re, im]."""

    format: str
    dims: Extents
    offset: int
    """Where the links begin."""
    real: np.dtype[Any]
    rows: int = 3
    checksum: tuple[int, ...] | None = None
    checksum_rule: Checksum = SCIDAC
    plaquette: Decimal | None = None
    link_trace: Decimal | None = None
    info: str = ""
    """Free text about the field."""
    doubt: str = "the file is damaged"
    """What it means if the links contradict the header."""

    z_is_fastest: ClassVar[bool] = False
    """Whether the sites are in the order [t][x][y][z] instead."""

    @property
    def bits(self) -> int:
        return 8 * self.real.itemsize

    def require_size(self, available: int) -> None:
        """Refuse a header that does not describe exactly the bytes that the file has for its links."""
        if not all(1 <= extent <= MAX_EXTENT for extent in self.dims):
            raise InputError(
                f"its {self.format} header claims the size {show(self.dims)}, "
                f"but extents must be from 1 to {MAX_EXTENT}"
            )
        needed = math.prod(self.dims) * 24 * self.rows * self.real.itemsize
        if needed != available:
            raise InputError(
                f"its {self.format} header claims the size {show(self.dims)}, which is {needed} bytes of "
                f"{self.bits}-bit links, but there are {available}: "
                f"the file is {'truncated' if available < needed else 'too long'} or the header is wrong"
            )

    def read(self, file: BinaryIO, lattice: Lattice) -> GaugeField:
        """This rank's block, checked against all that the header says. Collective."""
        with np.errstate(all="ignore"):  # damaged links overflow, and are refused
            gauge = GaugeField.adopt(self._read_links(file, lattice), lattice)
            if self.plaquette is not None:
                self._require_close("plaquette", self.plaquette, gauge.plaquette)
            if self.link_trace is not None:
                self._require_close("link trace", self.link_trace, gauge.link_trace)
        return gauge

    def read_records(self, file: BinaryIO, sites: Sites, buffers: Buffers) -> NDArray[Any]:
        """An array [site, mu, number] of the links as stored, for sites numbered in the file's order."""
        records = buffers.get("records", (len(sites), 4, 6 * self.rows), self.real)
        return read_sites(file, self.offset, sites, records)

    def _read_links(self, file: BinaryIO, lattice: Lattice) -> Links:
        links = np.empty((*lattice.shape, 4, 3, 3), np.complex128)
        axes = (0, 3, 2, 1) if self.z_is_fastest else (0, 1, 2, 3)
        in_file_order = links.transpose(*axes, 4, 5, 6)
        places = np.ogrid[tuple(lattice.block[axis] for axis in axes)]
        extents = [lattice.dims[3 - axis] for axis in axes]

        def fill(slab: Slab, buffers: Buffers) -> tuple[list[int], bool]:
            t, z, y, x = places
            sites = (((t[slab[0]] * extents[1] + z[:, slab[1]]) * extents[2] + y) * extents[3] + x).ravel()
            records, box = self.read_records(file, sites, buffers), in_file_order[slab]
            _unpack(records, self.rows, box)
            reals = box.view(np.float64)
            finite = np.isfinite(reals, out=buffers.get("finite", reals.shape, bool)).all()
            part = self.checksum_rule.part(sites, records.reshape(len(sites), -1)) if self.checksum else []
            return part, bool(finite)

        parts, finite = zip(*over_slabs(fill, in_file_order.shape[:4], lattice.world), strict=True)
        if self.checksum is not None:
            self._require_checksum(self.checksum, self.checksum_rule.total(parts, lattice.world))
        if not all(lattice.world.gather(all(finite))):
            raise InputError("its links contain NaN or infinity")
        return links

    def _require_checksum(self, stated: tuple[int, ...], computed: tuple[int, ...]) -> None:
        if stated != computed:
            raise InputError(
                f"its checksum is {show_checksum(stated)}, but its links give {show_checksum(computed)}: "
                f"{self.doubt}"
            )

    def _require_close(self, name: str, stated: Decimal, computed: float) -> None:
        last_digit = 10.0 ** min(0, int(stated.as_tuple().exponent))
        if not abs(computed - float(stated)) <= last_digit / 2 + _ROUNDING[self.bits]:
            raise InputError(
                f"its {self.format} header gives the {name} {stated:.15g}, "
                f"but its links give {computed:.15g}: {self.doubt}"
            )


def _unpack(records: NDArray[Any], rows: int, links: Links) -> None:
    """Fill links [..., mu, 3, 3] from records of two or three rows a link."""
    np.copyto(links.view(np.float64)[..., :rows, :], records.reshape(*links.shape[:-2], rows, 6))
    if rows == 2:
        np.conjugate(np.cross(links[..., 0, :], links[..., 1, :]), out=links[..., 2, :])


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
