"""The links, the clover term and the even-site inverse of an operator, on the device and in each precision.

The double-precision ones are those of the links as given. Lower ones are rounded from them when first needed.
"""

import copy
import math
from dataclasses import dataclass

from lqcd.device.backend import Array
from lqcd.device.kernels import STORAGE_TYPES, site_bytes
from lqcd.errors import InputError
from lqcd.fields.domain import EVEN, ODD, Domain
from lqcd.fields.gauge import GaugeField
from lqcd.wilson.couplings import Couplings
from lqcd.wilson.site_inverse import INVERSE_NUMBERS, WHOLE_NUMBERS, InverseForm, SiteInverse, twisted_form

CLOVER_NUMBERS = 54

# How far a rebuilt third row may lie from the true one: the rounding errors of that cross product.
_ROW_TOLERANCE = {"double": 1e-14, "single": 1e-6, "half": 1e-5}
_SINGULAR_NORM = 1e10


def link_bytes(storage: str, reals: int) -> int:
    return site_bytes(storage, reals) - (4 if (storage, reals) == ("half", 12) else 0)


@dataclass(frozen=True)
class Links:
    """[parity, mu, site], where the links from other ranks follow this rank's own."""

    buffer: Array
    reals: int

    def of(self, parity: int) -> Array:
        size = self.buffer.size // 2
        return self.buffer[parity * size : (parity + 1) * size]


class Coefficients:
    def __init__(self, domain: Domain, gauge: GaugeField, couplings: Couplings) -> None:
        self.domain, self._couplings = domain, couplings
        self.link_count = domain.padded + max(domain.face_sites)
        self._clover: dict[tuple[str, int], Array] = {}
        self._link_reals: dict[str, int] = {}
        self._links: dict[str, Links] = {}
        self.refill_links_and_clover(gauge)
        self.field = (gauge.identity, *couplings.field_couplings().values())
        """Equal for operators that differ only in their masses."""
        self.log_det_even = 0.0
        """log det (A^2 - T^2) over all even sites: the even block of two flavours, degenerate or not."""
        self._inverses = {"double": self._invert()}
        self._whole_inverses: dict[tuple[str, bool], SiteInverse] = {}

    def at_mass(self, couplings: Couplings) -> "Coefficients":
        """The coefficients at another mass, which share these links and this clover term."""
        other = copy.copy(self)
        other._couplings, other._whole_inverses = couplings, {}
        other._inverses = {"double": other._invert()}
        self.domain.backend.release_stacks()
        return other

    def links(self, storage: str) -> Links:
        if storage not in self._links:
            reals = self._link_reals[storage]
            buffer = self.domain.backend.allocate(8 * self.link_count * link_bytes(storage, reals))
            self._links[storage] = Links(buffer, reals)
            self._round_links(storage)
        return self._links[storage]

    def clover(self, storage: str, parity: int) -> Array:
        """The clover term on the sites of one parity, or None if csw is 0."""
        if (storage, parity) not in self._clover:
            self._clover[storage, parity] = self._rounded(
                self._clover.get(("double", parity)), storage, CLOVER_NUMBERS
            )
        return self._clover[storage, parity]

    def inverse(self, storage: str) -> SiteInverse:
        if storage not in self._inverses:
            exact = self._inverses["double"]
            form = self._inverse_form(storage)
            self._inverses[storage] = SiteInverse(
                form,
                self._rounded(exact.first, storage, INVERSE_NUMBERS),
                self._rounded(exact.second if form == InverseForm.BOTH else None, storage, INVERSE_NUMBERS),
                exact.scale,
            )
        return self._inverses[storage]

    def whole_inverse(self, storage: str, dagger: bool) -> SiteInverse:
        """One flavour's even-site inverse as one matrix. A batch gains by more bytes and less arithmetic."""
        exact = self._inverses["double"]
        if exact.form != InverseForm.BOTH:
            return self.inverse(storage)
        if (storage, dagger) not in self._whole_inverses:
            joined = SiteInverse(InverseForm.WHOLE, self._matrices(storage, WHOLE_NUMBERS))
            self._whole_inverses[storage, dagger] = joined
            self._join_inverse(storage, dagger)
        return self._whole_inverses[storage, dagger]

    def refill_links_and_clover(self, gauge: GaugeField) -> bool:
        """Put another field into the same buffers, for the HMC. Each mass then needs `refill_inverse`.

        Returns whether earlier launches stay valid. They do not if the field needs another storage format.
        """
        source = {"gauge": self.domain.extended_links(gauge), "margins": self.domain.lattice.margins(1)}
        if self._couplings.csw:
            self._build_clover(source)
        for (storage, parity), rounded in self._clover.items():
            if storage != "double":
                self._round(self._clover.get(("double", parity)), rounded, storage, CLOVER_NUMBERS)
        reals = self._choose_link_reals(source)
        if not (is_same_format := reals == self._link_reals):
            self._link_reals.update(reals)
            self._links.clear()
        self._pack_links(source)
        for storage in self._links:
            if storage != "double":
                self._round_links(storage)
        return is_same_format

    def refill_inverse(self, gauge: GaugeField) -> bool:
        """Invert the clover term, which is now that of this field. The result means the same as above."""
        self.field = (gauge.identity, *self.field[1:])
        forms = [self._inverse_form(storage) for storage in STORAGE_TYPES]
        exact = self._invert(self._inverses["double"])
        if forms != [self._inverse_form(storage) for storage in STORAGE_TYPES]:
            self._inverses, self._whole_inverses = {"double": exact}, {}
            return False
        for storage, rounded in self._inverses.items():
            if storage != "double":
                self._round(exact.first, rounded.first, storage, INVERSE_NUMBERS)
                self._round(exact.second, rounded.second, storage, INVERSE_NUMBERS)
        for key in self._whole_inverses:
            self._join_inverse(*key)
        return True

    def _inverse_form(self, storage: str) -> InverseForm:
        if (form := self._inverses["double"].form) != InverseForm.BOTH:
            return form
        return twisted_form(storage, *self._errors, self.domain.backend.compresses_links)

    def _round_links(self, storage: str) -> None:
        exact, rounded = self._links["double"], self._links[storage]
        constants: dict[str, int | str] = {
            "Store": STORAGE_TYPES[storage],
            "LINK_REALS": rounded.reals,
            "FROM_REALS": exact.reals,
        }
        arguments = {"from": exact.buffer, "to": rounded.buffer}
        self.domain.backend.site_kernel(
            "round_links", arguments, self.link_count, constants=constants, groups=8
        )()

    def _join_inverse(self, storage: str, dagger: bool) -> None:
        exact = self._inverses["double"]
        arguments = {
            "first": exact.first,
            "second": exact.second,
            "twist": -self._couplings.twist if dagger else self._couplings.twist,
            "to": self._whole_inverses[storage, dagger].first,
        }
        self.domain.backend.site_kernel(
            "join_inverse", arguments, self.domain.sites, constants={"Store": STORAGE_TYPES[storage]}
        )()

    def _matrices(self, storage: str, numbers: int) -> Array:
        return self.domain.backend.allocate(self.domain.padded * site_bytes(storage, numbers))

    def _rounded(self, exact: Array, storage: str, numbers: int) -> Array:
        rounded = None if exact is None else self._matrices(storage, numbers)
        self._round(exact, rounded, storage, numbers)
        return rounded

    def _round(self, exact: Array, rounded: Array, storage: str, numbers: int) -> None:
        if rounded is not None:
            constants: dict[str, int | str] = {"Store": STORAGE_TYPES[storage], "NUMBERS": numbers}
            self.domain.backend.site_kernel(
                "round_matrices", {"from": exact, "to": rounded}, self.domain.sites, constants=constants
            )()

    def _build_clover(self, source: dict[str, Array]) -> None:
        for parity in (EVEN, ODD):
            if ("double", parity) not in self._clover:
                self._clover["double", parity] = self._matrices("double", CLOVER_NUMBERS)
            clover = self._clover["double", parity]
            own = {"clover": clover, "kappa_csw": self._couplings.kappa * self._couplings.csw}
            self.domain.backend.site_kernel(
                "build_clover", source | self.domain.geometry[parity] | own, self.domain.sites
            )()

    def _link_arguments(self, source: dict[str, Array], parity: int, links: Links | None) -> dict[str, Array]:
        return {
            **source,
            **self.domain.geometry[parity],
            "links_here": links and links.of(parity),
            "links_there": links and links.of(1 - parity),
            "link_count": self.link_count,
            "first_remote_link": self.domain.padded,
            "tolerances": tuple(_ROW_TOLERANCE.values()),
        }

    def _choose_link_reals(self, source: dict[str, Array]) -> dict[str, int]:
        """Store only two rows of a link in each precision in which every third row follows from them."""
        domain = self.domain
        if not domain.backend.compresses_links:
            return dict.fromkeys(_ROW_TOLERANCE, 18)
        defects = sum(
            domain.backend.site_sums(
                "pack_links",
                self._link_arguments(source, parity, None),
                domain.sites,
                3,
                constants={"LINK_REALS": 0},
            )
            for parity in (EVEN, ODD)
        )
        counts = domain.lattice.world.sum(defects)
        return {storage: 18 if count else 12 for storage, count in zip(_ROW_TOLERANCE, counts, strict=True)}

    def _pack_links(self, source: dict[str, Array]) -> None:
        reals, backend = self._link_reals["double"], self.domain.backend
        if "double" not in self._links:
            size = 8 * self.link_count * link_bytes("double", reals)
            self._links["double"] = Links(backend.allocate(size), reals)
        for parity in (EVEN, ODD):
            arguments = self._link_arguments(source, parity, self._links["double"])
            backend.site_kernel("pack_links", arguments, self.domain.sites, constants={"LINK_REALS": reals})()

    def _invert(self, reused: SiteInverse | None = None) -> SiteInverse:
        domain, couplings, root = self.domain, self._couplings, self._couplings.twist_root
        twist = math.hypot(couplings.twist, couplings.epsilon)
        if not couplings.csw:
            determinant = 1 - (root * root).real
            if abs(determinant) * _SINGULAR_NORM < 1:
                raise InputError(
                    "the even-site block is singular: 1 + mubar^2 - epsbar^2 is 0, in units of 2 kappa"
                )
            self.log_det_even = 6 * domain.lattice.volume * math.log(abs(determinant))
            return SiteInverse(InverseForm.SCALAR, scale=1 / determinant)
        first, second = (
            self._matrices("double", INVERSE_NUMBERS) if buffer is None else buffer
            for buffer in ((reused.first, reused.second) if reused else (None, None))
        )
        arguments = {
            "clover": self._clover["double", EVEN],
            "first": first,
            "second": second,
            "root_re": root.real,
            "root_im": root.imag,
            "singular_norm2": _SINGULAR_NORM**2,
        }
        sums = domain.lattice.world.sum(domain.backend.site_sums("invert_clover", arguments, domain.sites, 5))
        singular, squaring_error2, size2, self.log_det_even, series_error2 = map(float, sums)
        if singular:
            raise InputError(
                f"the even-site block is singular: {singular:.0f} of its 6x6 matrices cannot be inverted; "
                "change csw or the twisted masses"
            )
        # The series leaves out T^2 (G2 - G1^2) (G2 + G1^2).
        self._errors = (
            twist * math.sqrt(squaring_error2 / size2),
            twist * abs(root) ** 2 * math.sqrt(series_error2 / size2),
        )
        return (
            SiteInverse(InverseForm.BOTH, first, second)
            if twist
            else SiteInverse(InverseForm.UNTWISTED, first)
        )
