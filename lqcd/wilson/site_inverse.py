"""The forms in which the even-site inverse is stored."""

from dataclasses import dataclass
from enum import IntEnum

from lqcd.device.backend import Array
from lqcd.device.kernels import site_bytes
from solvers.spaces import ROUNDING

INVERSE_NUMBERS, WHOLE_NUMBERS = 72, 144


class InverseForm(IntEnum):
    """As `Inverse` in site_terms.h."""

    SCALAR = 0
    UNTWISTED = 1
    SQUARED = 2
    BOTH = 3
    SERIES = 4
    WHOLE = 5


@dataclass(frozen=True)
class SiteInverse:
    form: InverseForm
    first: Array = None
    second: Array = None
    scale: float = 1.0

    @property
    def numbers(self) -> int:
        """The reals that `first` has at a site."""
        return {InverseForm.SCALAR: 0, InverseForm.WHOLE: WHOLE_NUMBERS}.get(self.form, INVERSE_NUMBERS)

    def site_bytes(self, storage: str) -> int:
        return site_bytes(storage, self.numbers) * sum(part is not None for part in (self.first, self.second))


def twisted_form(storage: str, squaring_error: float, series_error: float, compressed: bool) -> InverseForm:
    """The cheapest form of a twisted clover inverse whose relative error the storage hides."""
    if storage != "double" and squaring_error < ROUNDING[storage] / 4:
        return InverseForm.SQUARED
    # Only a GPU in single precision has the arithmetic to spare.
    if compressed and storage == "single" and series_error < ROUNDING[storage] / 4:
        return InverseForm.SERIES
    return InverseForm.BOTH
