"""Multigrid as a solver: flexible GCR on the even-odd system, preconditioned by one cycle.

The method is that of Babich et al., Phys. Rev. Lett. 105, 201602 (2010), and for twisted mass of Alexandrou
et al., Phys. Rev. D 94, 114509 (2016).
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice
from lqcd.multigrid import layout, setup, stored
from lqcd.multigrid.cycles import Cycles, Effort
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.wilson.dirac import WilsonOperator
from lqcd.wilson.operators import Schur
from solvers import checks
from solvers.algebra import dot
from solvers.gcr import GCR
from solvers.krylov import Iterates, Restarted
from solvers.result import Result
from solvers.solver import Inverse, SetupProgress, Solver, silent
from solvers.spaces import PRECISIONS, Operator, Vector

_RANGES = {
    "restart": (1, 200),
    "smoothing": (1, 200),
    "coarse_smoothing": (1, 32),
    "coarse_cycles": (1, 16),
    "deep_cycles": (1, 16),
    "dense": (0, 20_000),
    "gathered": (0, 10_000),
    "filter": (1, 10_000),
    "rounds": (0, 100),
    "seed": (0, 2**64 - 1),
}
COARSEST_DEGREES = {1: 56, 2: 56, 3: 24}
"""By the number of coarsenings. With three, the cycles on two levels mend what a short polynomial leaves."""
_STALLED = 0.8  # the residual's factor in one iteration; 0.3 is usual


@dataclass(frozen=True, kw_only=True)
class Multigrid(Solver):
    """Adaptive aggregation multigrid. An option that is None is chosen for the lattice.

    `blocks` and `vectors` have an entry for each coarsening, in a list or in text with commas.
    """

    maxiter: int = 1000
    precision: str = "double-single"
    """Of the outer solver. The cycle is in half precision or less."""
    restart: int = 8
    blocks: str | None = None
    """Such as 4x4x4x4,2x2x2x2."""
    vectors: str | None = None
    smoothing: int = 8
    """The degree of the smoother on the fine level."""
    schwarz: bool = False
    """Let that smoother ignore other ranks' sites. It then sends no message, and more iterations follow."""
    coarse_smoothing: int = 2
    """The degree of the smoother on the levels between the first and the last."""
    coarse_cycles: int = 5
    """Of a solve on level 1, unless that is the last."""
    deep_cycles: int = 3
    """The same on level 2."""
    dense: int = 2400
    """The last level's inverse is stored, if it has at most so many rows and each rank has all of it."""
    coarsest_degree: int | None = None
    """Of the polynomial that otherwise inverts the last level."""
    coarsest_mu: float = 0.0025
    """The least a mu that this polynomial is for. A larger one lets a shorter polynomial do."""
    gathered: int = 512
    """A level with at most so many sites is whole on every rank."""
    bits: int = 8
    """Of the near-null vectors and the coarse links in a solve: 8 or 16."""
    filter: int = 100
    """The degree of the polynomial of Q Q^dagger that makes the first vectors from noise."""
    rounds: int = 3
    """Of improving the vectors with their own cycle."""
    seed: int = 0
    load: str | None = None
    """A file from `save`, whose vectors replace the search for them."""
    _hierarchy: Hierarchy | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.blocks is not None:
            self.settle(blocks=layout.as_text(layout.parse_blocks(self.blocks)))
        if self.vectors is not None:
            self.settle(vectors=layout.as_text(layout.parse_vectors(self.vectors)))
        if self.coarsest_degree is not None:
            self.settle(coarsest_degree=checks.integer("coarsest_degree", self.coarsest_degree, 1, 200))
        for name, (least, most) in _RANGES.items():
            self.settle(**{name: checks.integer(name, getattr(self, name), least, most)})
        if not isinstance(self.schwarz, bool):
            raise InputError(f"schwarz must be true or false, not {self.schwarz!r}")
        checks.choice("precision", self.precision, PRECISIONS)
        if self.bits not in (8, 16):
            raise InputError(f"bits must be 8 or 16, not {self.bits!r}")
        self.settle(
            coarsest_mu=abs(checks.number("coarsest_mu", self.coarsest_mu, above=-10, below=10)),
            load=None if self.load is None else os.path.abspath(self.load),
        )

    def fitted(self, A: Operator) -> Self:
        shape = self._layout(_one_flavour(A).space.domain.lattice)
        return replace(
            self,
            blocks=layout.as_text(shape.blocks),
            vectors=layout.as_text(shape.vectors),
            coarsest_degree=self.coarsest_degree or COARSEST_DEGREES[len(shape.blocks)],
        )

    def prepared(self, A: Operator, progress: SetupProgress = silent) -> Self:
        S = _one_flavour(A)
        if (old := self._hierarchy) is not None:
            old.vectors.space.require_same(S.space)
        shape, resolved = self._layout(S.space.domain.lattice), self.fitted(A)
        if old is not None and old.layout == shape:
            return resolved
        hierarchy = Hierarchy(S.space.domain, shape)
        if self.load is not None:
            hierarchy.adopt(stored.read_vectors(Path(self.load), S.space, max(shape.vectors)))
        else:
            progress(setup.ACTIVITY, 0.0)
            setup.start_vectors(hierarchy, S, self.seed, self.filter)
            setup.improve_vectors(hierarchy, S, resolved._effort(), self.rounds, progress)
        return replace(resolved, _hierarchy=hierarchy)

    def bind(self, A: Operator) -> Inverse:
        solver = self.prepared(A)
        with (hierarchy := solver._prepared_hierarchy()).lock:
            cycles = Cycles(hierarchy, _one_flavour(A), solver._effort())
        return _Inverse(
            _Outer(tol=self.tol, maxiter=self.maxiter, precision=self.precision, restart=self.restart),
            A,
            cycles,
        )

    def refresh(self, operator: WilsonOperator, rounds: int = 1) -> None:
        """Improve the vectors of a prepared solver on this operator's field, when it has moved far."""
        S, hierarchy = _one_flavour(operator.schur), self._prepared_hierarchy()
        hierarchy.vectors.space.require_same(S.space)
        with S.space.lock, hierarchy.lock:
            setup.improve_vectors(
                hierarchy, S, self._effort(), checks.integer("rounds", rounds, 0, 100), silent
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the near-null vectors of a prepared solver, for `load`. They serve any grid. Collective."""
        hierarchy = self._prepared_hierarchy()
        with hierarchy.vectors.space.lock:
            stored.write_vectors(Path(path), hierarchy.vectors, hierarchy.layout)

    def smaller(self) -> Iterator[dict[str, Any]]:
        most = max(layout.parse_vectors(self.vectors or layout.USUAL_VECTORS))
        for vectors, restart in ((most, 6), (16, 6), (12, 4), (8, 4)):
            yield {"vectors": min(most, vectors), "restart": min(self.restart, restart)}

    def _prepared_hierarchy(self) -> Hierarchy:
        if self._hierarchy is None:
            raise InputError("this solver has no set-up yet: get one that has from lqcd.prepare")
        return self._hierarchy

    def _layout(self, lattice: Lattice) -> layout.Layout:
        blocks, vectors = self.blocks, self.vectors
        if self.load is not None and self._hierarchy is None:
            saved_blocks, saved_vectors = stored.read_layout(Path(self.load), lattice)
            blocks, vectors = blocks or saved_blocks, vectors or saved_vectors
        return layout.fit(lattice, blocks, vectors, self.bits, self.gathered)

    def _effort(self) -> Effort:
        return Effort(**{each.name: getattr(self, each.name) for each in fields(Effort)})


def _one_flavour(A: Operator) -> Schur:
    if not isinstance(A, Schur):
        raise InputError("multigrid inverts the unsquared operator, so it cannot serve a method such as cg")
    if A.space.flavours > 1:
        raise InputError("multigrid is for one flavour: the doublet is solved by cg")
    return A


class _Outer(GCR):
    def iterate(self, A: Operator, r: Vector, M: Any) -> Iterates:
        first = dot(r, r)
        for count, (x, rr) in enumerate(super().iterate(A, r, M), 1):
            if (
                count == self.restart
                and (rr > _STALLED ** (2 * count) * first).any()
                and not A.space.backend.rehearsal  # type: ignore[attr-defined]
            ):
                M.try_harder()
            yield x, rr


class _Inverse(Restarted):
    M: Cycles

    def solve(self, b: Vector, *arguments: Any, **options: Any) -> Result:
        with self.M.hierarchy.lock:  # another operator may have moved it to its own field
            self.M.follow()
            return super().solve(b, *arguments, **options)

    def refresh(self) -> None:
        with self.M.hierarchy.lock:
            self.M.follow()
