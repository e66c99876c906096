"""A coarse level at zero mass: its sites, and P^dagger M P as a site term X and links Y.

All masses, signs and flavours share the links, since the twisted terms only change X.
"""

import numpy as np

from lqcd.device.backend import Array
from lqcd.device.transport.base import HALOS
from lqcd.fields.domain import transport_for
from lqcd.fields.sites import Sites
from lqcd.geometry.lattice import Extents, Lattice
from lqcd.multigrid.coarse.gathering import Gathering, regrouped
from lqcd.multigrid.coarse.halos import Neighbours
from lqcd.multigrid.coarse.matrices import BySite, at_neighbours, gamma_5_adjoint
from lqcd.multigrid.coarse.product import BlockMatrix
from lqcd.multigrid.coarse.quantised import QuantisedMatrix
from lqcd.multigrid.coarse.sites import CoarseSites
from lqcd.multigrid.layout import has_parity
from lqcd.wilson.couplings import Couplings


class Terms:
    """The matrices of M on some sites, in single precision. A site has `vectors` components of each chirality."""

    def __init__(self, sites: CoarseSites) -> None:
        backend, count, size = sites.backend, len(sites.members), sites.components
        self.site = backend.empty((count, size, size), np.complex64)
        """This includes the hops along an extent of 1, which come back to the site."""
        self.links = backend.empty((count, 4, size, size), np.complex64)
        """From the next site along each direction. Those from the site before follow by gamma_5-Hermiticity."""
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
        self.hops = [self._hop(*pair, bits) for pair in zip(self.parts[::-1], self.parts, strict=True)]
        """The links into each of the parts. A single site has none."""

    def _hop(self, source: CoarseSites, target: CoarseSites, bits: int) -> BlockMatrix | None:
        if not self._halos:
            return None
        neighbours, size = Neighbours(source, target, self._halos), target.components
        matrix = QuantisedMatrix(self.backend, len(target.members), size, len(self._halos) * size, bits)
        return BlockMatrix(matrix, self.backend.to_device(neighbours.table), neighbours)

    def pack_links(self) -> None:
        """Round the links of `terms` into `hops`."""
        xp, links = self.backend.xp, self.terms.links

        def link(halo: int) -> BySite:
            def forward(sites: Array) -> Array:
                return links[xp.asarray(sites), halo // 2]

            behind = at_neighbours(forward, self.whole, self.lattice, halo // 2, -1)
            return (lambda sites: gamma_5_adjoint(behind(sites))) if halo % 2 else forward

        by_halo = [link(halo) for halo in self._halos]
        for sites, hop in zip(self.parts, self.hops, strict=True):
            for part in self.backend.in_parts(len(sites.members), 5 * links[0].nbytes) if hop else ():
                assert hop is not None
                hop.matrix.fill(
                    part.start, xp.concatenate([each(sites.members[part]) for each in by_halo], 2)
                )

    def site_term(self, sites: Array, masses: Couplings) -> Array:
        """X with the masses of a fine operator, on a list of sites. A doublet's flavours follow each other."""
        xp, half = self.backend.xp, self.vectors
        sites = xp.asarray(sites)
        X, one = self.terms.site[sites], xp.eye(2 * half, dtype=np.float32)
        odd: Array = 0.0
        if masses.rho or masses.flavour_rho:
            odd, projector = xp.zeros_like(X), self.terms.odd_projector[sites]
            odd[:, :half, :half], odd[:, half:, half:] = projector[:, 0], -projector[:, 1]
        gamma_5 = one * xp.asarray(np.repeat(np.float32([1, -1]), half))
        twisted = 1j * (masses.twist * gamma_5 + masses.rho * odd)
        if masses.flavours == 1:
            return X + twisted
        term = xp.empty((len(X), 2, 2 * half, 2, 2 * half), np.complex64)
        term[:, 0, :, 0], term[:, 1, :, 1] = X + twisted, X - twisted
        term[:, 0, :, 1] = term[:, 1, :, 0] = 1j * masses.flavour_rho * odd - masses.epsilon * one
        return term.reshape(len(X), 4 * half, -1)
