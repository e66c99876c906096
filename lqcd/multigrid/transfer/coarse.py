"""Between a coarse level and the next: P, and what the Galerkin product needs to make it."""

import numpy as np

from lqcd.device.backend import Array
from lqcd.fields.sites import Sites
from lqcd.multigrid.coarse.level import CoarseLevel
from lqcd.multigrid.coarse.product import BlockMatrix
from lqcd.multigrid.coarse.quantised import SITE_BITS, QuantisedMatrix
from lqcd.multigrid.coarse.sites import CoarseSites
from lqcd.multigrid.coarse.space import CoarseSpace
from lqcd.multigrid.transfer.aggregates import OWN_SITE, Aggregates, Table
from solvers.spaces import Vector


class CoarseTransfer:
    """P, between some sites of a level and the next level. It keeps chirality, so each counts as a site."""

    def __init__(self, finer: CoarseSites, aggregates: Aggregates, coarser: CoarseSites) -> None:
        self._finer, self._coarser, backend = finer, coarser, finer.backend
        indices = finer.index[aggregates.corners[:, None] + aggregates.offsets]
        room = (indices >= 0).sum(axis=1).max()
        self._places = np.argsort(indices < 0, axis=1, kind="stable")[:, :room]
        self._indices = np.take_along_axis(indices, self._places, axis=1)
        """[aggregate, room]: the finer sites that it has, and then -1. `_places` has their places."""
        order = np.argsort(indices, axis=None)[-len(finer.members) :]
        self._owners, self._own_places = np.divmod(order, aggregates.volume)

        def matrix(table: Table, rows: int, width: int) -> BlockMatrix:
            by_chirality = (2 * table[:, None] + np.arange(2)[:, None]).reshape(2 * len(table), -1)
            quantised = QuantisedMatrix(backend, len(by_chirality), rows, table.shape[1] * width, SITE_BITS)
            return BlockMatrix(quantised, backend.to_device(by_chirality.astype(np.int32)))

        few, many = coarser.components // 2, finer.components // 2
        self._restriction = matrix(np.maximum(self._indices, 0), few, many)
        self._prolongation = matrix(self._owners[:, None], many, few)

    def fill(self, P: Array) -> None:
        """From all of P, in pieces."""
        backend, xp = self._finer.backend, self._finer.backend.xp
        for _ in backend.in_parts(1, 3 * P.nbytes):
            by_place = P.transpose(0, 4, 1, 3, 2)
            blocks = by_place[xp.asarray(self._owners), xp.asarray(self._own_places)]
            self._prolongation.matrix.fill(0, blocks.reshape(-1, *blocks.shape[2:]))
            blocks = by_place[xp.arange(len(P))[:, None], xp.asarray(self._places)]
            blocks *= xp.asarray(self._indices >= 0)[:, :, None, None, None]
            rows = blocks.transpose(0, 2, 4, 1, 3).reshape(2 * len(P), P.shape[2], -1)
            self._restriction.matrix.fill(0, rows, conjugate=True)

    def restrict(self, r: Vector) -> Vector:
        """Within a fused function, as is `prolong`."""
        return self._restriction.times(r, CoarseSpace(self._coarser, r.space.fine))  # type: ignore[attr-defined]

    def prolong(self, x: Vector) -> Vector:
        return self._prolongation.times(x, CoarseSpace(self._finer, x.space.fine))  # type: ignore[attr-defined]


class UpperLevel:
    """A coarse level as the `FinerLevel` of a Galerkin product."""

    def __init__(self, level: CoarseLevel, aggregates: Aggregates, vectors: list[Array]) -> None:
        """The near-null vectors come in arrays [site, chirality, component, vector]."""
        self.sites: Sites = level.whole
        self.aggregates, self.components, self._terms, self._vectors = (
            aggregates,
            level.vectors,
            level.terms,
            vectors,
        )

    def _site_table(self, places: Table, chosen: Table) -> Array:
        aggregates = self.aggregates
        return self.sites.backend.xp.asarray(aggregates.corners[chosen, None] + aggregates.offsets[places])

    def cut(self, places: Table, chosen: Table) -> Array:
        backend, sites = self.sites.backend, self._site_table(places, chosen)
        by_site = backend.xp.concatenate([each[sites] for each in self._vectors], -1)
        return backend.to_device(by_site.transpose(0, 2, 4, 3, 1))

    def forward_terms(self, places: Table, chosen: Table, sources: Table, pieces: Array) -> Array:
        xp, half = self.sites.backend.xp, self.components
        sites, by_site = self._site_table(places, chosen), pieces.transpose(0, 4, 1, 3, 2)
        result = xp.zeros((*sites.shape, 2, 2 * half, pieces.shape[2]), np.complex64)
        for term, column in enumerate(sources.T):
            if (column >= 0).any():
                here, there = xp.asarray(np.flatnonzero(column >= 0)), xp.asarray(column[column >= 0])
                own = sites[:, here]
                matrices = 0.5 * self._terms.site[own] if term == OWN_SITE else self._terms.links[own, term]
                by_chirality = matrices.reshape(*matrices.shape[:3], 2, half).swapaxes(2, 3)
                result[:, here] += by_chirality @ by_site[:, there]
        result = result.reshape(*sites.shape, 2, 2, half, -1).transpose(0, 3, 2, 5, 4, 1)
        return result.reshape(len(sites), 2, -1, half, len(places))

    def on_odd_sites(self, chosen: Table, pieces: Array) -> Array:
        projector = self._terms.odd_projector[self._site_table(self.aggregates.places, chosen)]
        return (projector @ pieces.transpose(0, 4, 1, 3, 2)).transpose(0, 2, 4, 3, 1)
