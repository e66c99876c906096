"""Small dense matrices that are stored in 8 or 16 bits."""

import numpy as np

from lqcd.device.backend import Array, Backend

SITE_BITS = 16
"""Of the matrices whose entries differ much in size, such as site terms and their inverses."""

_ENTRY_TYPES = {8: "unsigned char", 16: "unsigned short"}


class QuantisedMatrix:
    """A matrix of `rows` by `length` at each site, stored as octets.h says, with a unit for each row."""

    def __init__(self, backend: Backend, sites: int, rows: int, length: int, bits: int) -> None:
        self._backend, self.sites, self.rows, self.length = backend, sites, rows, length
        self.row_tiles = -(-rows // 8)
        self.constants: dict[str, int | str] = {"Entry": _ENTRY_TYPES[bits]}
        self.entries = backend.allocate(sites * self.row_tiles * length * 2 * bits).reshape(sites, -1)
        self.units = backend.allocate(sites * self.row_tiles * 8 * 4).reshape(sites, -1)

    @property
    def nbytes(self) -> int:
        return self.entries.nbytes + self.units.nbytes

    def fill(self, first: int, values: Array, columns: Array = None, conjugate: bool = False) -> None:
        """Round [site, row, column] into the sites from `first` on.

        `columns` [n, length] picks the columns for each of n equal runs of those sites, with -1 for zeros.
        """
        backend = self._backend
        arguments = {"matrix": self.entries[first:], "units": self.units[first:], "length": self.length}
        arguments |= {
            "from": backend.to_device(values.astype(np.complex64, copy=False)),
            "rows": self.rows,
            "width": values.shape[2],
        }
        arguments |= {"columns": columns, "sharing": 1 if columns is None else len(values) // len(columns)}
        arguments["imaginary_sign"] = -1 if conjugate else 1
        items = len(values) * self.row_tiles * backend.team
        backend.site_kernel("pack_octets", arguments, items, constants=self.constants)()
