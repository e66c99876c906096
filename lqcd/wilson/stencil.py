"""Launching the stencil: its arguments for a hop, and the exchange of halos around it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from lqcd.device.backend import Array, Ingredients, Launch, Task, Together
from lqcd.device.kernels import STORAGE_TYPES, TILE, padded, site_bytes
from lqcd.device.transport.base import HALOS, WithHalos
from lqcd.fields.batch import Batch
from lqcd.fields.sites import SiteKernel
from lqcd.wilson.coefficients import CLOVER_NUMBERS, Coefficients, link_bytes
from lqcd.wilson.couplings import Couplings
from lqcd.wilson.site_inverse import INVERSE_NUMBERS
from lqcd.wilson.spinors import SpinorSpace

# Blocks of 128 threads that a multiprocessor must hold, which caps the registers: by storage and columns.
RESIDENT_BLOCKS = {
    ("half", 1): 4,
    ("half", 2): 3,
    ("single", 1): 3,
    ("single", 2): 2,
    ("double", 1): 2,
    ("double", 2): 2,
}
RESIDENT_STAGED_BLOCKS = 5  # as many as the shared memory holds

_CONSTANTS_OF_HOPPING = ("Store", "COLUMNS", "SEVERAL_SITES", "STREAM_LINKS")


@dataclass(frozen=True)
class Hop:
    """One use of the stencil on a vector of neighbours n and one of the site's own values o."""

    stencil: "Stencil"
    kind: Literal["inverse", "site", "bare"]
    """B^-1 (o + H n), where o is optional; B o - H n; or o + H n."""
    parity: int
    storage: str
    has_negated_mu: bool = False
    """Whether the twisted mass changes sign."""
    with_rho: bool = False
    as_q: bool = False
    """Whether the result is multiplied by gamma_5 and the doublet's scale."""

    @property
    def name(self) -> str:
        return f"hop_{self.kind}"

    def code(self, own: str | None) -> list[str]:
        lines = (
            ["Spinor<Work> own[COLUMNS];", f"EACH_COLUMN own[c] = convert<Work>({own}[c]);"] if own else []
        )
        if self.kind != "inverse":
            as_q = str(self.as_q).lower()
            return [*lines, f"subtract_from_site_term<(MATRIX_NUMBERS > 0), {as_q}>(a, site, own, hopped);"]
        lines += ["EACH_COLUMN hopped[c] = own[c] + kappa(a) * hopped[c];"] if own else []
        return [*lines, f"invert_site_term<Inverse(INVERSE)>(a, site, {1 if own else 'kappa(a)'}, hopped);"]

    def launch(self, kernel: SiteKernel, neighbours: Array, meanwhile: Sequence[Task]) -> Launch:
        return self.stencil.launch(kernel, self, neighbours, meanwhile)

    def matrix_bytes(self, batch: Batch) -> int:
        stencil, storage = self.stencil, self.storage
        _, site_term = stencil.site_term(self, storage, batch.is_staged(storage))
        matrices = (site_term["matrix"], site_term["second_matrix"])
        links = 8 * stencil.domain.padded * link_bytes(storage, stencil.coefficients.links(storage).reals)
        return links + sum(matrix.nbytes for matrix in matrices if matrix is not None)


class Stencil:
    def __init__(
        self,
        coefficients: Coefficients,
        couplings: Couplings,
        space: SpinorSpace | None = None,
        is_isolated: bool = False,
    ) -> None:
        """It has a new space unless it is to share one, and with that the compiled code and the work fields.

        An isolated one takes the sites of other ranks as zero, and so sends no message.
        """
        self.coefficients, self.couplings, self.domain = coefficients, couplings, coefficients.domain
        self.space, self.is_isolated = space or SpinorSpace(self.domain, couplings.flavours), is_isolated
        self.unshifted: Stencil | None = None
        self.rough_couplings = couplings
        """Those that a rough inverse may take instead, so that it can serve neighbouring shifts too."""

    @cached_property
    def for_two_flavours(self) -> "Stencil":
        """That of a degenerate doublet, whose applications count as this one's."""
        doubled = Stencil(self.coefficients, replace(self.couplings, flavours=2))
        doubled.space.applications = self.space.applications
        return doubled

    def shifted(self, shift: float, rough_shift: float) -> "Stencil":
        """The stencil whose Q Q^dagger is this one's plus a shift."""
        shifted = Stencil(self.coefficients, self.couplings.shifted(shift), self.space)
        shifted.unshifted = self
        shifted.rough_couplings = self.couplings.shifted(rough_shift)
        return shifted

    def launch(self, kernel: SiteKernel, hop: Hop, neighbours: Array, meanwhile: Sequence[Task]) -> Launch:
        """On a split lattice the host does `meanwhile` once the interior is under way."""
        domain, storage, per_thread = self.domain, hop.storage, int(kernel.constants["COLUMNS"])
        staged = kernel.options["staging_warps"] > 0
        if staged:
            kernel = replace(kernel, body=f'#include "staging.h"\n{kernel.body}')
        kernel = kernel.plus(*self.site_term(hop, storage, staged))
        readers = 1 if staged else kernel.options["groups"]
        kernel = kernel.plus({"Store": STORAGE_TYPES[storage]} | self._streaming(storage, readers), {})
        resident = RESIDENT_STAGED_BLOCKS if staged else RESIDENT_BLOCKS[storage, per_thread]
        kernel = replace(kernel, options=kernel.options | {"resident_blocks": resident})
        if (transport := domain.transport) is None:
            return self._with_hopping(kernel, hop, storage, neighbours).on(domain)

        columns = per_thread * kernel.options["groups"]
        sizes = {halo: columns * domain.face_sites[halo // 2] * site_bytes(storage, 12) for halo in HALOS}
        lists, interior = domain.lists[hop.parity], []
        # On the boundary, sites side by side would differ in where their neighbours are.
        outer = kernel.plus({"SEVERAL_SITES": False}, {})
        if transport.overlaps and lists.interior.size:
            interior.append(self._with_hopping(kernel, hop, storage, neighbours).on(domain, lists.interior))
            first = padded(lists.interior.size) // TILE
            outer = replace(outer, partials=kernel.partials and replace(kernel.partials, first=first))

        def boundary(halos: list[Array]) -> Launch:
            sites = lists.boundary if interior else None
            return self._with_hopping(outer, hop, storage, neighbours, halos).on(domain, sites)

        if self.is_isolated:
            domain.backend.zero(nothing := domain.backend.allocate(max(sizes.values())))
            return Together([*interior, boundary([nothing for _ in HALOS])])
        exchange = transport.exchange({halo: size for halo, size in sizes.items() if size})
        packs = [self._pack(kernel, neighbours, hop, columns, halos) for halos in exchange.outgoing]
        boundaries = [boundary(halos) for halos in exchange.incoming]
        return WithHalos(transport, exchange, packs, interior, boundaries, meanwhile)

    def _streaming(self, storage: str, readers: int) -> dict[str, int | str]:
        """Which coefficients bypass the cache. Links have the first claim on it, as every hop reads them."""
        room = self.domain.backend.cache_bytes if readers == 1 else math.inf
        links = self.coefficients.links(storage).buffer.size
        matrices = self.domain.sites * site_bytes(storage, CLOVER_NUMBERS + INVERSE_NUMBERS)
        return {"STREAM_LINKS": links > room, "STREAM_MATRICES": links + matrices > room}

    def _pack(self, kernel: SiteKernel, field: Array, hop: Hop, columns: int, halos: list[Array]) -> Launch:
        domain = self.domain
        arguments = {name: kernel.arguments[name] for name in ("state", "state_size", "gate", "when")} | {
            "from": field,
            "padded": domain.padded,
            "face_sites": domain.face_sites,
            "face_lists": domain.lists[1 - hop.parity].faces,
            "halos": tuple(halos),
        }
        items = sum(domain.face_sites[halo // 2] for halo in HALOS)
        constants = {name: kernel.constants[name] for name in ("Store", "FLAVOURS")} | {"COLUMNS": 1}
        return domain.backend.site_kernel("pack_halo", arguments, items, constants=constants, groups=columns)

    def _with_hopping(
        self, kernel: SiteKernel, hop: Hop, storage: str, neighbours: Array, halos: list[Array] | None = None
    ) -> SiteKernel:
        domain, links = self.domain, self.coefficients.links(storage)
        constants = {name: kernel.constants[name] for name in _CONSTANTS_OF_HOPPING}
        constants |= {"LINK_REALS": links.reals, "ON_BOUNDARY": halos is not None}
        constants["SPATIAL_PHASES"] = any(self.couplings.thetas[:3])
        arguments = {
            **domain.geometry[hop.parity],
            "padded": domain.padded,
            "neighbours": neighbours,
            "links_here": links.of(hop.parity),
            "links_there": links.of(1 - hop.parity),
            "link_count": self.coefficients.link_count,
            **self.couplings.phases(domain.lattice.dims),
        }
        if halos is not None:
            arguments |= {
                "face_sites": domain.face_sites,
                "first_remote_link": domain.padded,
                "halos": tuple(halos),
            }
        return kernel.plus(*domain.backend.routine("hopping", constants, arguments))

    def site_term(self, hop: Hop, storage: str, staged: bool) -> Ingredients:
        """The constants and arguments by which a hop's kernel applies or inverts the site term."""
        couplings, sign = self.couplings, -1.0 if hop.has_negated_mu else 1.0
        arguments = {
            "kappa": couplings.kappa,
            "twist": sign * (couplings.twist + (couplings.rho if hop.with_rho else 0.0)),
            "epsilon": couplings.epsilon,
            "scale": couplings.scale,
            "matrix": None,
            "second_matrix": None,
        }
        if hop.kind == "inverse":
            inverse = (
                self.coefficients.whole_inverse(storage, hop.has_negated_mu)
                if staged
                else self.coefficients.inverse(storage)
            )
            matrices = {
                "matrix": inverse.first,
                "second_matrix": inverse.second,
                "scale": inverse.scale,
            }
            return {"INVERSE": inverse.form, "MATRIX_NUMBERS": inverse.numbers}, arguments | matrices
        if hop.kind == "bare":
            return {"MATRIX_NUMBERS": 0}, arguments | {
                "kappa": -couplings.kappa,
                "twist": 0.0,
                "epsilon": 0.0,
            }
        clover = self.coefficients.clover(storage, hop.parity)
        constants: dict[str, int | str] = {"MATRIX_NUMBERS": 0 if clover is None else CLOVER_NUMBERS}
        if hop.with_rho and couplings.flavour_rho:
            constants["HAS_FLAVOUR_RHO"], arguments["flavour_rho"] = True, sign * couplings.flavour_rho
        return constants, arguments | {"matrix": clover}
