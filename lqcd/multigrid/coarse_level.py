"""A coarse level at zero mass: its lattice, its spaces, and P^dagger M P as dense matrices."""

import numpy as np

from lqcd.device.backend import Array
from lqcd.fields.domain import Domain
from lqcd.geometry.lattice import Lattice
from lqcd.multigrid.aggregates import OWN_SITE, Aggregates, Table
from lqcd.multigrid.coarse_space import CoarseSpace
from lqcd.multigrid.gathering import Gathering
from lqcd.multigrid.layout import has_parity


class CoarseLevel:
    """A site has `vectors` components of each chirality. Where there is no parity, all sites count as odd."""

    def __init__(
        self, domain: Domain, aggregates: Aggregates, lattice: Lattice, vectors: int, number: int
    ) -> None:
        """`lattice` is that of the aggregates, or if the level is gathered, all of that."""
        self.domain, self.aggregates, self.lattice = domain, aggregates, lattice
        self.vectors, self.number = vectors, number
        backend, size, sites = domain.backend, 2 * vectors, lattice.local_volume
        self.whole = self.odd = self.own = CoarseSpace(lattice, domain, np.ones(sites, bool), size)
        self.even: CoarseSpace | None = None
        if has_parity(lattice):
            self.even, self.odd = (
                CoarseSpace(lattice, domain, lattice.odd_sites() == k, size) for k in (0, 1)
            )
        self.gathering: Gathering | None = None
        if lattice != aggregates.lattice:
            self.own = CoarseSpace(aggregates.lattice, domain, np.ones(aggregates.count, bool), size)
            self.gathering = Gathering(self.own, self.whole)
        self.site = backend.empty((sites, size, size), np.complex64)
        self.links = backend.empty((sites, size, 8, size), np.complex64)
        self.odd_share = backend.empty((sites, 2, vectors, vectors), np.complex64)
        """The projector on the odd sites of the fine lattice, where rho acts."""
        self.halos = [halo for halo in range(8) if self.even is None or lattice.dims[halo // 2] > 1]
        """The hops that leave a site. With parity, those along an extent of 1 join the site term."""

    def site_term(self, twist: float, rho: float) -> Array:
        xp, half = self.domain.backend.xp, self.vectors
        term = self.site + sum(self.links[:, :, halo] for halo in range(8) if halo not in self.halos)
        masses = 1j * (twist * xp.eye(half, dtype=np.float32) + rho * self.odd_share)
        term[:, :half, :half] += masses[:, 0]
        term[:, half:, half:] -= masses[:, 1]
        return term

    def cut(self, aggregates: Aggregates, vectors: Array) -> Array:
        """Vectors [vector, site, component] in the pieces of the next level's aggregates."""
        if self.domain.backend.rehearsal:
            shape = (aggregates.count, 2, len(vectors), self.vectors, aggregates.volume)
            return self.domain.backend.empty(shape, np.complex64)
        members = self.domain.backend.xp.asarray(aggregates.members)
        pieces = vectors[:, members].reshape(len(vectors), *members.shape, 2, self.vectors)
        return self.domain.backend.to_device(pieces.transpose(1, 3, 0, 4, 2))

    def forward_terms(
        self, aggregates: Aggregates, part: slice, places: Table, sources: Table, pieces: Array
    ) -> Array:
        xp, half = self.domain.backend.xp, self.vectors
        sites, by_site = xp.asarray(aggregates.members[part][:, places]), pieces.transpose(0, 4, 1, 3, 2)
        result = xp.zeros((*sites.shape, 2, 2 * half, pieces.shape[2]), np.complex64)
        for term, column in enumerate(sources.T):
            if (column >= 0).any():
                here, there = xp.asarray(np.flatnonzero(column >= 0)), xp.asarray(column[column >= 0])
                matrices = (
                    0.5 * self.site[sites[:, here]]
                    if term == OWN_SITE
                    else self.links[:, :, 2 * term][sites[:, here]]
                )
                by_chirality = matrices.reshape(*matrices.shape[:3], 2, half).swapaxes(2, 3)
                result[:, here] += by_chirality @ by_site[:, there]
        result = result.reshape(*sites.shape, 2, 2, half, -1).transpose(0, 3, 2, 5, 4, 1)
        return result.reshape(len(sites), 2, -1, half, len(places))

    def on_odd_sites(self, aggregates: Aggregates, part: slice, pieces: Array) -> Array:
        share = self.odd_share[self.domain.backend.xp.asarray(aggregates.members[part])]
        return (share @ pieces.transpose(0, 4, 1, 3, 2)).transpose(0, 2, 4, 3, 1)
