"""The coarse levels at zero mass. They follow the gauge field from one set of near-null vectors."""

from functools import partial
from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.device.forking import Lock
from lqcd.fields.domain import Domain
from lqcd.multigrid import galerkin
from lqcd.multigrid.aggregates import Aggregates
from lqcd.multigrid.coarse_level import CoarseLevel
from lqcd.multigrid.fine_level import FineTransfer
from lqcd.multigrid.layout import Layout, coarser
from lqcd.wilson.operators import Schur


class Hierarchy:
    """The near-null vectors of a coarse level are the fine ones, written in that level's basis."""

    def __init__(self, domain: Domain, layout: Layout) -> None:
        self.domain, self.layout = domain, layout
        self.levels: list[CoarseLevel] = []
        for block, count in zip(layout.blocks, layout.vectors, strict=True):
            aggregates = Aggregates(self.levels[-1].lattice if self.levels else domain.lattice, block)
            lattice = coarser(aggregates.finer, block, layout.gathered)
            self.levels.append(CoarseLevel(domain, aggregates, lattice, count, len(self.levels) + 1))
        self.transfer = FineTransfer(domain, self.levels[0].aggregates, self.levels[0].own, layout.bits)
        self.prolongators: list[Array] = []
        """From each level below the first coarse one to that above it, in pieces."""
        self.vectors: Any = None
        """A stack on the odd sites, in half precision."""
        self.version = 0
        """Counts the changes of the levels, so that whatever is derived from them can tell."""
        self.lock = Lock()
        self._field: object = None

    def adopt(self, vectors: Any) -> None:
        self.vectors, self._field = vectors, None

    def follow(self, S: Schur) -> None:
        """Make the levels those of this operator's field, unless they are."""
        if self._field == S.stencil.coefficients.field:
            return
        self._field, self.prolongators, transfer = None, [], self.transfer
        self.version += 1
        terms = partial(transfer.forward_terms, S)
        P, images = self._project(self.levels[0], transfer.cut(S, self.vectors), terms, transfer.on_odd_sites)
        transfer.fill(P)
        for finer, level in zip(self.levels, self.levels[1:], strict=False):
            terms, share = (
                partial(each, level.aggregates) for each in (finer.forward_terms, finer.on_odd_sites)
            )
            P, images = self._project(level, finer.cut(level.aggregates, images), terms, share)
            self.prolongators.append(P)
        self._field = S.stencil.coefficients.field

    def _project(self, level: CoarseLevel, pieces: Array, terms: galerkin.ForwardTerms, share: Any) -> Array:
        """Fill a level. Returns its P, and all the vectors on it: [vector, site, component]."""
        backend, xp, count = self.domain.backend, self.domain.backend.xp, pieces.shape[2]
        if backend.rehearsal:
            galerkin.reserve_temporaries(backend, pieces, level.aggregates)
            P = pieces if count == level.vectors else backend.to_device(pieces[:, :, : level.vectors])
            return P, backend.empty((count, len(level.site), 2 * level.vectors), np.complex64)
        images = galerkin.orthonormalise(xp, pieces)[:, :, : level.vectors]
        P = backend.to_device(pieces[:, :, : level.vectors])
        site, links = level.site[: len(P)], level.links[: len(P)]
        galerkin.coarsen(self.domain, P, level.aggregates, terms, site, links)
        odd_share = galerkin.project_site_term(xp, P, share)
        if level.gathering:
            own = site, links, odd_share, images
            level.site[...], level.links[...], odd_share, images = map(level.gathering.array, own)
        level.odd_share[...] = odd_share
        return P, backend.to_device(images.transpose(3, 0, 1, 2)).reshape(count, len(images), -1)
