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
        self.field = (gauge.identity, *couplings.field_couplings().values())
        """Equal for operators that differ only in their masses."""
        source = {"gauge": domain.extended_links(gauge), "margins": domain.lattice.margins(1)}
        self._clover: dict[tuple[str, int], Array] = {}
        if couplings.csw:
            self._build_clover(source)
        self._link_reals = self._choose_link_reals(source)
        self._links = {"double": self._pack_links(source)}
        del source  # the largest array of all, so let the inverse have its memory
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
            exact, reals = self._links["double"], self._link_reals[storage]
            buffer = self.domain.backend.allocate(8 * self.link_count * link_bytes(storage, reals))
            constants: dict[str, int | str] = {
                "Store": STORAGE_TYPES[storage],
                "LINK_REALS": reals,
                "FROM_REALS": exact.reals,
            }
            arguments = {"from": exact.buffer, "to": buffer}
            self.domain.backend.site_kernel(
                "round_links", arguments, self.link_count, constants=constants, groups=8
            )()
            self._links[storage] = Links(buffer, reals)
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
            form = exact.form
            if form == InverseForm.BOTH:
                form = twisted_form(storage, *self._errors, self.domain.backend.compresses_links)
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
            arguments = {
                "first": exact.first,
                "second": exact.second,
                "twist": -self._couplings.twist if dagger else self._couplings.twist,
                "to": self._matrices(storage, WHOLE_NUMBERS),
            }
            self.domain.backend.site_kernel(
                "join_inverse", arguments, self.domain.sites, constants={"Store": STORAGE_TYPES[storage]}
            )()
            self._whole_inverses[storage, dagger] = SiteInverse(InverseForm.WHOLE, arguments["to"])
        return self._whole_inverses[storage, dagger]

    def renew(self, gauge: GaugeField) -> bool:
        """Refill the buffers from another field, for the HMC. Returns whether earlier launches stay valid."""
        fresh = Coefficients(self.domain, gauge, self._couplings)
        links = [(old, fresh.links(storage)) for storage, old in self._links.items()]
        inverses = [(old, fresh.inverse(storage)) for storage, old in self._inverses.items()]
        inverses += [(old, fresh.whole_inverse(*key)) for key, old in self._whole_inverses.items()]
        same_layout = all(old.reals == new.reals for old, new in links) and all(
            old.form == new.form for old, new in inverses
        )
        if same_layout:
            buffers = [(old, fresh.clover(*key)) for key, old in self._clover.items()]
            buffers += [(old.buffer, new.buffer) for old, new in links]
            for old, new in inverses:
                buffers += [(old.first, new.first), (old.second, new.second)]
            for kept, made in buffers:
                if kept is not None:
                    self.domain.backend.copy(kept, made)
            fresh._links, fresh._clover, fresh._inverses = self._links, self._clover, self._inverses
            fresh._whole_inverses = self._whole_inverses
        vars(self).update(vars(fresh))
        return same_layout

    def _matrices(self, storage: str, numbers: int) -> Array:
        return self.domain.backend.allocate(self.domain.padded * site_bytes(storage, numbers))

    def _rounded(self, exact: Array, storage: str, numbers: int) -> Array:
        if exact is None:
            return None
        arguments = {"from": exact, "to": self._matrices(storage, numbers)}
        constants: dict[str, int | str] = {"Store": STORAGE_TYPES[storage], "NUMBERS": numbers}
        self.domain.backend.site_kernel("round_matrices", arguments, self.domain.sites, constants=constants)()
        return arguments["to"]

    def _build_clover(self, source: dict[str, Array]) -> None:
        for parity in (EVEN, ODD):
            clover = self._clover["double", parity] = self._matrices("double", CLOVER_NUMBERS)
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

    def _pack_links(self, source: dict[str, Array]) -> Links:
        reals, backend = self._link_reals["double"], self.domain.backend
        links = Links(backend.allocate(8 * self.link_count * link_bytes("double", reals)), reals)
        for parity in (EVEN, ODD):
            arguments = self._link_arguments(source, parity, links)
            backend.site_kernel("pack_links", arguments, self.domain.sites, constants={"LINK_REALS": reals})()
        return links

    def _invert(self) -> SiteInverse:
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
        first, second = (self._matrices("double", INVERSE_NUMBERS) for _ in range(2))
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
