"""The coarse levels at zero mass. They follow the gauge field from one set of near-null vectors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from lqcd.device.forking import Lock
from lqcd.fields.domain import Domain
from lqcd.multigrid.coarsening import Coarsening, DeepCoarsening, VectorSearch
from lqcd.multigrid.layout import Layout
from lqcd.multigrid.transfer.fine import FineLevel, FineTransfer
from lqcd.wilson.operators import Schur
from lqcd.wilson.spinors import SpinorSpace
from lqcd.wilson.stencil import Stencil


def one_flavour(S: Schur) -> Schur:
    """The operator on which near-null vectors are found. A doublet has that of its field at zero mass."""
    coefficients, couplings = S.stencil.coefficients, S.stencil.couplings
    if couplings.flavours == 1:
        return S
    massless = replace(couplings, flavours=1, twist=0.0, epsilon=0.0, rho=0.0, flavour_rho=0.0, scale=1.0)
    return Schur(Stencil(coefficients.at_mass(massless), massless))


class Hierarchy:
    search: VectorSearch
    """A set-up gives it, together with the fine level's vectors."""

    def __init__(self, domain: Domain, layout: Layout) -> None:
        self.domain, self.layout = domain, layout
        first, *others = zip(layout.blocks, layout.grids, layout.vectors, strict=True)
        self.first = above = Coarsening(1, domain, *first, layout.bits)
        self.deeper = [above := DeepCoarsening(above, *shape, layout.bits) for shape in others]
        self.levels = [each.level for each in (self.first, *self.deeper)]
        """The coarse ones, so entry 0 is level 1."""
        self.fine_transfer = FineTransfer(domain, self.first.aggregates, self.first.level.own, layout.bits)
        self._other_last: dict[int, DeepCoarsening] = {}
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
            for each in (*self.deeper, *self._other_last.values()):
                each.own_vectors = None

    def deeper_with_last(self, vectors: int) -> list[DeepCoarsening]:
        """The deeper coarsenings, where the last one has so many vectors."""
        layout, (*others, usual) = self.layout, self.deeper
        if vectors != usual.level.vectors and vectors not in self._other_last:
            above = [self.first, *others][-1]
            self._other_last[vectors] = DeepCoarsening(
                above, layout.blocks[-1], layout.grids[-1], vectors, layout.bits
            )
        return [*others, self._other_last.get(vectors, usual)]

    def follow(self, S: Schur, deeper: Sequence[DeepCoarsening]) -> None:
        """Make level 1 and these deeper ones those of this operator's field, unless they are."""
        if self._field != S.stencil.coefficients.field:
            own = one_flavour(S)
            self.first.project(FineLevel(own, self.first.aggregates, self.stacks), self.fine_transfer.fill)
            if own is not S:
                own.space.release()
            self._field = S.stencil.coefficients.field
        for each in deeper:
            each.follow(self.search)
