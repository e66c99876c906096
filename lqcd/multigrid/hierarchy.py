"""The coarse levels at zero mass. They follow the gauge field from one set of near-null vectors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from lqcd.device.backend import Array
from lqcd.device.forking import Lock
from lqcd.fields.domain import Domain
from lqcd.fields.sites import Sites
from lqcd.multigrid.coarse.level import CoarseLevel, Terms
from lqcd.multigrid.coarse.sites import CoarseSites
from lqcd.multigrid.layout import Layout
from lqcd.multigrid.transfer import galerkin
from lqcd.multigrid.transfer.aggregates import Aggregates
from lqcd.multigrid.transfer.coarse import CoarseTransfer, UpperLevel
from lqcd.multigrid.transfer.fine import FineLevel, FineTransfer
from lqcd.wilson.operators import Schur
from lqcd.wilson.spinors import SpinorSpace
from lqcd.wilson.stencil import Stencil

VectorSearch = Callable[[CoarseLevel, int], Array]
"""It finds so many near-null vectors on a coarse level: [site, chirality, component, vector]."""


def one_flavour(S: Schur) -> Schur:
    """The operator on which near-null vectors are found. A doublet has that of its field at zero mass."""
    coefficients, couplings = S.stencil.coefficients, S.stencil.couplings
    if couplings.flavours == 1:
        return S
    massless = replace(couplings, flavours=1, twist=0.0, epsilon=0.0, rho=0.0, flavour_rho=0.0, scale=1.0)
    return Schur(Stencil(coefficients.at_mass(massless), massless))


class Hierarchy:
    """A coarse level inherits the near-null vectors of the level above, and finds any further ones itself.

    The lists here have an entry for each coarse level, so entry 0 is of level 1.
    """

    search: VectorSearch
    """A set-up gives it, together with the fine level's vectors."""

    def __init__(self, domain: Domain, layout: Layout) -> None:
        self.domain, self.layout, backend = domain, layout, domain.backend
        self.levels: list[CoarseLevel] = []
        self.aggregates: list[Aggregates] = []
        finer: Sites = domain
        for block, grid, count in zip(layout.blocks, layout.grids, layout.vectors, strict=True):
            aggregates = Aggregates(self.levels[-1].lattice if self.levels else domain.lattice, block)
            self.aggregates.append(aggregates)
            self.levels.append(
                CoarseLevel(len(self.aggregates), finer, aggregates.lattice, grid, count, layout.bits)
            )
            finer = self.levels[-1].whole
        self.fine_transfer = FineTransfer(domain, self.aggregates[0], self.levels[0].own, layout.bits)
        steps = list(zip(self.levels, self.aggregates[1:], self.levels[1:], strict=False))
        self._transfers: list[dict[CoarseSites, CoarseTransfer]] = [{} for _ in steps]
        self.prolongators = [
            backend.empty((each.count, 2, below.vectors, level.vectors, each.volume), np.complex64)
            for level, each, below in steps
        ]
        """P from each coarse level to the next, in pieces."""
        self._inherited = [
            backend.empty(level.terms.odd_projector.shape, np.complex64) for level in self.levels
        ]
        self.version = 0
        """This counts the changes of the levels, so that whatever is derived from them can tell."""
        self.lock = Lock()
        self.last_served: Schur | None = None
        self.shared_parts: WeakValueDictionary[object, Any] = WeakValueDictionary()
        """The parts that its preconditioners have in common, for as long as one of those lasts."""
        self.spare_parts: dict[object, Any] = {}
        """Those of an earlier set-up, whose graphs may serve again."""
        self.fresh_residual = 0.0
        """|S v|^2 of the first near-null vector, on the field on which it was last improved."""
        self.age_of_coarse_vectors = 0
        """How often the fine vectors have changed since the coarse levels found their own."""
        self._built = 0
        self._own_vectors: dict[int, Array] = {}
        self.adopt([])

    def require_served(self, S: Schur) -> None:
        """Refuse an operator of another lattice, grid or backend."""
        SpinorSpace(self.domain, S.space.flavours).require_same(S.space)

    def forget_set_up(self) -> None:
        """Drop the vectors. Any preconditioner that was fitted to them must be dropped too."""
        self.spare_parts = dict(self.shared_parts) or self.spare_parts
        self.shared_parts.clear()
        self.fresh_residual = 0.0
        self.adopt([])

    def adopt(self, stacks: list[Any], are_similar: bool = False) -> None:
        """Take new near-null vectors of the fine level: stacks on the odd sites, in half precision.

        Vectors that are similar to the old ones give a similar basis, so the coarse levels keep their own.
        """
        self.stacks = stacks
        self._field: object = None
        self.age_of_coarse_vectors = self.age_of_coarse_vectors + 1 if are_similar else 0
        if not are_similar:
            self._own_vectors = {}

    def follow(self, S: Schur, depth: int | None = None) -> None:
        """Make the coarse levels, or so many of them, those of this operator's field, unless they are."""
        if self._field != S.stencil.coefficients.field:
            self._field, self._built = S.stencil.coefficients.field, 0
        while self._built < (depth or len(self.levels)):
            self.version += 1
            if self._built:
                self._build_below(self._built - 1)
            else:
                self._build_first(one_flavour(S), is_temporary=S.space.flavours > 1)
            self._built += 1

    def transfer(self, index: int, sites: CoarseSites) -> CoarseTransfer:
        """Between those sites of a coarse level and the next level, which must have been built."""
        if sites not in (known := self._transfers[index]):
            known[sites] = CoarseTransfer(sites, self.aggregates[index + 1], self.levels[index + 1].own)
            known[sites].fill(self.prolongators[index])
        return known[sites]

    def _build_first(self, S: Schur, is_temporary: bool) -> None:
        self._project(0, FineLevel(S, self.aggregates[0], self.stacks), self.fine_transfer.fill)
        if is_temporary:
            S.space.release()

    def _build_below(self, index: int) -> None:
        level, count, P = self.levels[index], self.levels[index + 1].vectors, self.prolongators[index]
        inherit = min(count, level.vectors)
        vectors = [self._inherited[index][..., :inherit]]
        if count > inherit:
            if index not in self._own_vectors:
                self._own_vectors[index] = self.search(level, count - inherit)
            vectors.append(self._own_vectors[index])
        self._project(index + 1, UpperLevel(level, self.aggregates[index + 1], vectors), partial(_store, P))
        for transfer in self._transfers[index].values():
            transfer.fill(P)

    def _project(self, index: int, finer: galerkin.FinerLevel, keep: Callable[[slice, Array], None]) -> None:
        level, inherited = self.levels[index], self._inherited[index]
        if level.gathering is None:
            galerkin.project(finer, level.terms, inherited, keep)
        else:
            own = Terms(level.own)
            images = level.backend.empty(own.odd_projector.shape, np.complex64)
            galerkin.project(finer, own, images, keep)
            level.gathering.fill(inherited, images)
            for name, array in vars(own).items():
                level.gathering.fill(getattr(level.terms, name), array)
        level.pack_links()


def _store(whole: Array, part: slice, values: Array) -> None:
    whole[part] = values
