"""What a gauge file's header says, and reading the links that it describes."""

import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.fields.link_means import LinkMeans, Links, link_means
from lqcd.geometry.lattice import MAX_EXTENT, Extents, Lattice, show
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
            means = self._verify(file, lattice)
            links = np.empty((*lattice.shape, 4, 3, 3), np.complex128)
            for t, time_slice in enumerate(self._slices(file, lattice)):
                links[t] = time_slice
        return GaugeField.adopt(links, lattice, means)

    def read_records(self, file: BinaryIO, sites: Sites) -> NDArray[Any]:
        """The four links of each of these sites of one time slice, as stored."""
        return read_sites(file, self.offset, sites, self.real, 24 * self.rows)

    def _verify(self, file: BinaryIO, lattice: Lattice) -> LinkMeans | None:
        """A pass that keeps no links, so that a damaged file is refused before they are allocated."""
        if self.plaquette is None and self.link_trace is None:
            deque(self._slices(file, lattice), maxlen=0)
            return None
        means = link_means(self._slices(file, lattice), lattice)
        if self.plaquette is not None:
            self._require_close("plaquette", self.plaquette, means.plaquette)
        if self.link_trace is not None:
            self._require_close("link trace", self.link_trace, means.link_trace)
        return means

    def _slices(self, file: BinaryIO, lattice: Lattice) -> Iterator[Links]:
        """This rank's time slices. After the last it raises if the checksum fails or a link is not finite."""
        parts, finite = [], True
        for numbers in lattice.site_numbers():
            sites = numbers.ravel()
            records = self.read_records(file, sites)
            if self.checksum is not None:
                parts.append(self.checksum_rule.part(sites, records))
            links = _unpacked(records, self.rows).reshape(*numbers.shape, 4, 3, 3)
            finite = finite and bool(np.isfinite(links.view(np.float64)).all())
            yield links
        if self.checksum is not None:
            self._require_checksum(self.checksum, self.checksum_rule.total(parts, lattice.world))
        if not all(lattice.world.gather(finite)):
            raise InputError("its links contain NaN or infinity")

    def _require_checksum(self, stated: tuple[int, ...], computed: tuple[int, ...]) -> None:
        if stated != computed:
            raise InputError(
                f"its checksum is {show_checksum(stated)}, but its links give {show_checksum(computed)}: "
                "the file is damaged"
            )

    def _require_close(self, name: str, stated: Decimal, computed: float) -> None:
        last_digit = 10.0 ** min(0, int(stated.as_tuple().exponent))
        if not abs(computed - float(stated)) <= last_digit / 2 + _ROUNDING[self.bits]:
            raise InputError(
                f"its {self.format} header gives the {name} {stated:.15g}, but its links give {computed:.15g}"
            )


def _unpacked(records: NDArray[Any], rows: int) -> Links:
    """Matrices [link, 3, 3] from records of two or three rows a link."""
    stored = records.reshape(-1, rows, 6)
    matrices = np.empty((len(stored), 3, 3), np.complex128)
    matrices.view(np.float64)[:, :rows] = stored
    if rows == 2:
        matrices[:, 2] = np.cross(matrices[:, 0], matrices[:, 1]).conj()
    return matrices


def parse_integer(text: str, name: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,30}", text):
        raise InputError(f"its {name} is {text[:40]!r}, which is not a whole number")
    return int(text)


def parse_decimal(text: str, name: str) -> Decimal:
    """A number that remembers how many digits it was given with."""
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eEdD][+-]?[0-9]{1,3})?", text):
        raise InputError(f"its {name} is {text[:40]!r}, which is not a number")
    return Decimal(text.lower().replace("d", "e"))


def parse_word(text: str, name: str) -> int:
    if not re.fullmatch(r"(0x)?0*[0-9a-f]{1,8}", text, re.IGNORECASE):
        raise InputError(f"its {name} is {text[:40]!r}, which is not a 32-bit hexadecimal number")
    return int(text, 16)
