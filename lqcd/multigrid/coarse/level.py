"""A coarse level at zero mass: its sites, and P^dagger M P as a site term X and links Y.

All masses, signs and flavours share the links, since the twisted terms only change X.
"""

from collections.abc import Callable

import numpy as np

from lqcd.device.backend import Array
from lqcd.device.transport.base import HALOS
from lqcd.fields.domain import transport_for
from lqcd.fields.sites import Sites
from lqcd.geometry.lattice import Extents, Lattice
from lqcd.multigrid.coarse.gathering import Gathering, regrouped
from lqcd.multigrid.coarse.halos import Neighbours
from lqcd.multigrid.coarse.matrices import BySite, at_neighbours, between_gamma_5, gamma_5_adjoint
from lqcd.multigrid.coarse.product import BlockMatrix
from lqcd.multigrid.coarse.quantised import SITE_BITS, QuantisedMatrix
from lqcd.multigrid.coarse.sites import CoarseSites
from lqcd.multigrid.layout import has_parity
from lqcd.wilson.couplings import Couplings


class Terms:
    """The matrices of M on some sites, in single precision. A site's first half has the upper chirality."""

    def __init__(self, sites: CoarseSites) -> None:
        backend, count, size = sites.backend, len(sites.members), sites.components
        self.site = backend.empty((count, size, size), np.complex64)
        """This includes the hops along an extent of 1, which come back to the site."""
        self.links = backend.empty((count, 4, size, size), np.complex64)
        """From the next site along each direction. The backward links follow by gamma_5-Hermiticity."""
        self.odd_projector = backend.empty((count, 2, size // 2, size // 2), np.complex64)
        """For each chirality, the projector on the odd sites of the fine lattice, where rho acts."""


class CoarseLevel:
    def __init__(
        self, number: int, finer: Sites, lattice: Lattice, grid: Extents, vectors: int, bits: int
    ) -> None:
        """`lattice` is split as the finer level is. If `grid` has fewer ranks, the level is gathered."""
        backend, size = finer.backend, 2 * vectors
        self.number, self.vectors, self.backend = number, vectors, backend

        def sites_of(part: Lattice) -> CoarseSites:
            if (part.grid, part.looped) == (lattice.grid, lattice.looped):
                return CoarseSites(backend, part, finer.transport, size)
            name = finer.transport.name if finer.transport and part.split_directions else "auto"
            return CoarseSites(backend, part, transport_for(part, backend, name), size)

        self.gathering: Gathering | None = None
        if grid == lattice.grid:
            self.whole = self.own = sites_of(lattice)
        else:
            self.whole, self.own = map(sites_of, regrouped(lattice, grid))
            self.gathering = Gathering(self.own, self.whole)
        self.lattice = lattice = self.whole.lattice
        self.parts = [self.whole]
        """The even and the odd sites. Where the lattice has no parity, all its sites count as odd."""
        if has_parity(lattice):
            self.parts = [
                CoarseSites(backend, lattice, self.whole.transport, size, lattice.odd_sites() == parity)
                for parity in (0, 1)
            ]
        self.terms = Terms(self.whole)
        self._halos = [halo for halo in HALOS if lattice.dims[halo // 2] > 1]
        self._bits = bits
        self.hops = [self.new_hop(*pair) for pair in zip(self.parts[::-1], self.parts, strict=True)]
        """The links into each of the parts. A single site has none."""
        self.version = 0
        """This counts the changes of `terms`."""

    def new_hop(self, source: CoarseSites, target: CoarseSites) -> BlockMatrix | None:
        if not self._halos:
            return None
        neighbours, size = Neighbours(source, target, self._halos), target.components
        matrix = QuantisedMatrix(self.backend, len(target.members), size, len(self._halos) * size, self._bits)
        return BlockMatrix(matrix, self.backend.to_device(neighbours.table), neighbours)

    def pack_links(self) -> None:
        """Round the links of `terms` into `hops`."""
        self.version += 1
        for sites, hop in zip(self.parts, self.hops, strict=True):
            self.fill_hop(hop, sites)

    def fill_hop(self, hop: BlockMatrix | None, target: CoarseSites, is_adjoint: bool = False) -> None:
        """With the links Y into those sites, or with Y^dagger, which is gamma_5 Y gamma_5."""
        if hop is None:
            return
        xp, links = self.backend.xp, self.terms.links

        def link(halo: int) -> BySite:
            def forward(sites: Array) -> Array:
                chosen = links[xp.asarray(sites), halo // 2]
                return between_gamma_5(chosen) if is_adjoint else chosen

            behind = at_neighbours(forward, self.whole, self.lattice, halo // 2, -1)
            return (lambda sites: gamma_5_adjoint(behind(sites))) if halo % 2 else forward

        by_halo = [link(halo) for halo in self._halos]
        for part in self.backend.in_parts(len(target.members), 5 * links[0].nbytes):
            hop.matrix.fill(part.start, xp.concatenate([each(target.members[part]) for each in by_halo], 2))

    def new_site_matrix(self, sites: CoarseSites, flavours: int) -> QuantisedMatrix:
        size = flavours * sites.components
        return QuantisedMatrix(self.backend, len(sites.members), size, size, SITE_BITS)

    def fill_site_matrix(
        self,
        matrix: QuantisedMatrix,
        sites: CoarseSites,
        masses: Couplings,
        function: Callable[[Array], Array] | None = None,
    ) -> None:
        """With X on those sites, or with a function of it."""
        for part in self.backend.in_parts(len(sites.members), 5 * 8 * matrix.rows**2):
            X = self.site_term(sites.members[part], masses)
            matrix.fill(part.start, function(X) if function else X)

    def site_term(self, sites: Array, masses: Couplings) -> Array:
        """X on a list of sites, with a fine operator's masses. A doublet's flavours follow each other."""
        xp, half = self.backend.xp, self.vectors
        sites = xp.asarray(sites)
        X, one = self.terms.site[sites], xp.eye(2 * half, dtype=np.float32)
        odd: Array = 0.0
        if masses.rho or masses.flavour_rho:
            odd, projector = xp.zeros_like(X), self.terms.odd_projector[sites]
            odd[:, :half, :half], odd[:, half:, half:] = projector[:, 0], -projector[:, 1]
        gamma_5 = one * xp.asarray(np.repeat(np.array([1, -1], np.float32), half))
        twisted = 1j * (masses.twist * gamma_5 + masses.rho * odd)
        if masses.flavours == 1:
            return X + twisted
        term = xp.empty((len(X), 2, 2 * half, 2, 2 * half), np.complex64)
        term[:, 0, :, 0], term[:, 1, :, 1] = X + twisted, X - twisted
        term[:, 0, :, 1] = term[:, 1, :, 0] = 1j * masses.flavour_rho * odd - masses.epsilon * one
        return term.reshape(len(X), 4 * half, -1)
