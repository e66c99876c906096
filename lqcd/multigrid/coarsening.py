"""One step down a hierarchy: the blocks of a level, the coarse level that they give, and how it is built."""

from collections.abc import Callable

import numpy as np

from lqcd.device.backend import Array
from lqcd.fields.domain import Domain
from lqcd.geometry.lattice import Extents
from lqcd.multigrid.coarse.level import CoarseLevel, Terms
from lqcd.multigrid.coarse.sites import CoarseSites
from lqcd.multigrid.transfer import galerkin
from lqcd.multigrid.transfer.aggregates import Aggregates
from lqcd.multigrid.transfer.coarse import CoarseTransfer, UpperLevel

VectorSearch = Callable[[CoarseLevel, int], Array]
"""It finds so many near-null vectors on a coarse level: [site, chirality, component, vector]."""


class Coarsening:
    def __init__(
        self, number: int, finer: Domain | CoarseSites, block: Extents, grid: Extents, vectors: int, bits: int
    ) -> None:
        self.aggregates = Aggregates(finer.lattice, block)
        self.level = CoarseLevel(number, finer, self.aggregates.lattice, grid, vectors, bits)
        self.images = finer.backend.empty(self.level.terms.odd_projector.shape, np.complex64)
        """The near-null vectors of the finer level, as vectors of this one."""

    def project(self, finer: galerkin.FinerLevel, keep: Callable[[slice, Array], None]) -> None:
        """Build the level. `keep` is given each piece of P."""
        level = self.level
        if level.gathering is None:
            galerkin.project(finer, level.terms, self.images, keep)
        else:
            own = Terms(level.own)
            images = level.backend.empty(own.odd_projector.shape, np.complex64)
            galerkin.project(finer, own, images, keep)
            level.gathering.fill(self.images, images)
            for name, array in vars(own).items():
                level.gathering.fill(getattr(level.terms, name), array)
        level.pack_links()


class DeepCoarsening(Coarsening):
    """That of a coarse level, which inherits the near-null vectors from above and finds any further ones."""

    def __init__(self, above: Coarsening, block: Extents, grid: Extents, vectors: int, bits: int) -> None:
        upper = above.level
        super().__init__(upper.number + 1, upper.whole, block, grid, vectors, bits)
        self._above = above
        shape = self.aggregates.count, 2, vectors, upper.vectors, self.aggregates.volume
        self.prolongator = upper.backend.empty(shape, np.complex64)
        """P, in pieces."""
        self.own_vectors: Array = None
        """They are searched for when there are none."""
        self._transfers: dict[CoarseSites, CoarseTransfer] = {}
        self._made_from: int | None = None

    def follow(self, search: VectorSearch) -> None:
        """Build the level from the one above, unless it has been since that last changed."""
        upper, count = self._above.level, self.level.vectors
        if self._made_from == upper.version:
            return
        inherited = min(count, upper.vectors)
        vectors = [self._above.images[..., :inherited]]
        if count > inherited:
            if self.own_vectors is None:
                self.own_vectors = search(upper, count - inherited)
            vectors.append(self.own_vectors)
        self.project(UpperLevel(upper, self.aggregates, vectors), self.prolongator.__setitem__)
        for transfer in self._transfers.values():
            transfer.fill(self.prolongator)
        self._made_from = upper.version

    def transfer(self, sites: CoarseSites) -> CoarseTransfer:
        """Between those sites of the level above and this level, which must have been built."""
        if sites not in self._transfers:
            self._transfers[sites] = CoarseTransfer(sites, self.aggregates, self.level.own)
            self._transfers[sites].fill(self.prolongator)
        return self._transfers[sites]
