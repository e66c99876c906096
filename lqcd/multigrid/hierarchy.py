"""The levels below the fine one, at zero mass. They follow the gauge field from one set of near-null vectors."""

import threading
from functools import partial
from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.fields.domain import Domain
from lqcd.geometry.lattice import Extents
from lqcd.multigrid import galerkin
from lqcd.multigrid.aggregates import Aggregates
from lqcd.multigrid.coarse_level import CoarseLevel
from lqcd.multigrid.fine_level import FineTransfer
from lqcd.wilson.operators import Schur


class Hierarchy:
    def __init__(self, domain: Domain, blocks: list[Extents], counts: list[int], bits: int) -> None:
        self.domain, self.layout = domain, (blocks, counts, bits)
        self.levels: list[CoarseLevel] = []
        for block, count in zip(blocks, counts, strict=True):
            aggregates = Aggregates(self.levels[-1].lattice if self.levels else domain.lattice, block)
            self.levels.append(CoarseLevel(domain, aggregates, count, len(self.levels) + 1))
        self.transfer = FineTransfer(domain, self.levels[0].aggregates, self.levels[0].whole, bits)
        self.fine_vectors: Any = None
        """A stack on the odd sites, in half precision."""
        self.coarse_vectors: list[Array] = [None for _ in self.levels[1:]]
        """Of each coarse level that has one below it: [vector, site, component]."""
        self.prolongators: list[Array] = [None for _ in self.levels[1:]]
        """Those in orthonormal pieces."""
        self.field: object = None
        """That of the operator to which the levels belong."""
        self.version = 0
        """Counts the changes of the levels, so that whatever is derived from them can tell."""
        self.lock = threading.RLock()

    def follow(self, S: Schur) -> None:
        if self.field != S.stencil.coefficients.field:
            self.coarsen_fine(S)
            for number in range(1, len(self.levels)):
                self.coarsen(number)

    def coarsen_fine(self, S: Schur) -> Array:
        """Make level 1. Returns the fine vectors as vectors of that level."""
        transfer, self.field = self.transfer, None
        pieces = transfer.cut(S, self.fine_vectors)
        S.stencil.coefficients.clover("single", 0), S.stencil.coefficients.links("single")
        images = self._project(self.levels[0], pieces, partial(transfer.forward_terms, S), transfer.on_odd_sites)
        transfer.fill(pieces)
        self.field = S.stencil.coefficients.field
        return images

    def coarsen(self, number: int) -> Array:
        """The same from the coarse level of this number to the next."""
        finer, level, backend = self.levels[number - 1], self.levels[number], self.domain.backend
        if backend.rehearsal:
            shape = (level.aggregates.count, 2, level.vectors, finer.vectors, level.aggregates.volume)
            pieces = backend.empty(shape, np.complex64)
        else:
            pieces = finer.cut(level.aggregates, self.coarse_vectors[number - 1])
        self.prolongators[number - 1] = pieces
        terms, share = (partial(method, level.aggregates) for method in (finer.forward_terms, finer.on_odd_sites))
        return self._project(level, pieces, terms, share)

    def _project(self, level: CoarseLevel, pieces: Array, terms: galerkin.ForwardTerms, share: Any) -> Array:
        backend, xp = self.domain.backend, self.domain.backend.xp
        self.version += 1
        if backend.rehearsal:
            galerkin.reserve_temporaries(backend, pieces, level.aggregates)
            return backend.empty((level.vectors, len(pieces), 2 * level.vectors), np.complex64)
        triangle = galerkin.orthonormalise(xp, pieces)
        galerkin.coarsen(xp, pieces, level.aggregates, terms, level.site, level.links)
        level.odd_share[...] = galerkin.project_site_term(xp, pieces, share)
        return backend.to_device(triangle.transpose(3, 0, 1, 2)).reshape(level.vectors, len(pieces), -1)
