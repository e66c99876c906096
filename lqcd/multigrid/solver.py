"""Multigrid as a solver: flexible GCR on the even-odd system, preconditioned by one cycle.

The method is that of Babich et al., Phys. Rev. Lett. 105, 201602 (2010), and for twisted mass of Alexandrou
et al., Phys. Rev. D 94, 114509 (2016).
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice
from lqcd.multigrid import layout, setup, stored
from lqcd.multigrid.cycles import Cycles, Effort
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.wilson.operators import Schur
from solvers import checks
from solvers.gcr import GCR
from solvers.krylov import Restarted
from solvers.result import Result
from solvers.solver import Inverse, SetupProgress, Solver, silent
from solvers.spaces import Operator
from solvers.steps import Vector

_COUNTS = {"vectors": layout.MOST_VECTORS, "smoothing": 64, "coarse_steps": 200}


@dataclass(frozen=True, kw_only=True)
class Multigrid(Solver):
    """Adaptive aggregation multigrid. An option that is None is chosen for the lattice.

    Lists have an entry for each coarsening, and may be text with commas.
    """

    maxiter: int = 1000
    blocks: str | None = None
    """Such as 4x4x4x4,2x2x2x2."""
    vectors: str | None = None
    smoothing: str | None = None
    """The degree of the smoother on each level but the last."""
    coarse_steps: str | None = None
    """The cycles of a solve on each coarse level, and on the last one the degree of its polynomial."""
    coarsest_mu: float = 0.005
    """The least a mu on the last level, unless mu is 0."""
    bits: int = 8
    """Of the near-null vectors and the coarse links in a solve: 8 or 16."""
    restart: int = 12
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
        for name, most in _COUNTS.items():
            if (counts := getattr(self, name)) is not None:
                self.settle(**{name: layout.as_text(layout.parse_counts(name, counts, most))})
        if self.bits not in (8, 16):
            raise InputError(f"bits must be 8 or 16, not {self.bits!r}")
        self.settle(
            coarsest_mu=abs(checks.number("coarsest_mu", self.coarsest_mu, above=-10, below=10)),
            restart=checks.integer("restart", self.restart, most=200),
            filter=checks.integer("filter", self.filter, most=10_000),
            rounds=checks.integer("rounds", self.rounds, 0, 100),
            seed=checks.integer("seed", self.seed, 0, 2**64 - 1),
            load=None if self.load is None else os.path.abspath(self.load),
        )

    def prepared(self, A: Operator, progress: SetupProgress = silent) -> Self:
        S = _one_flavour(A)
        resolved, shape = self._resolved(S.space.domain.lattice)
        if (old := self._hierarchy) is not None:
            old.vectors.space.require_same(S.space)
            if old.layout == shape:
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
        assert solver._hierarchy is not None
        with solver._hierarchy.lock:
            cycles = Cycles(solver._hierarchy, _one_flavour(A), solver._effort())
        return _Inverse(GCR(tol=self.tol, maxiter=self.maxiter, restart=self.restart), A, cycles)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the near-null vectors of a prepared solver, for `load`. They serve any grid. Collective."""
        if self._hierarchy is None:
            raise InputError("this solver has no set-up to save: get one from lqcd.prepare")
        with self._hierarchy.vectors.space.lock:
            stored.write_vectors(Path(path), self._hierarchy.vectors)

    def smaller(self) -> Iterator[dict[str, Any]]:
        most = max(self._counts("vectors") or [24])
        for vectors, restart in ((most, 6), (16, 6), (12, 4), (8, 4)):
            yield {"vectors": min(most, vectors), "restart": min(self.restart, restart)}

    def _counts(self, name: str) -> tuple[int, ...]:
        text = getattr(self, name)
        return () if text is None else layout.parse_counts(name, text, _COUNTS[name])

    def _resolved(self, lattice: Lattice) -> tuple[Self, layout.Layout]:
        lengths = [len(counts) for name in _COUNTS if len(counts := self._counts(name)) > 1]
        blocks = (
            layout.parse_blocks(self.blocks) if self.blocks else layout.choose_blocks(lattice, *lengths[:1])
        )
        shape, inner = layout.fit(lattice, blocks, self._counts("vectors"), self.bits), len(blocks) - 1
        usual = {"smoothing": [8, *[4] * inner], "coarse_steps": [*[4] * inner, 24]}
        chosen: dict[str, Any] = {
            name: layout.for_each_level(name, self._counts(name) or counts, len(blocks))
            for name, counts in usual.items()
        }
        return replace(
            self, blocks=layout.as_text(blocks), vectors=layout.as_text(shape.vectors), **chosen
        ), shape

    def _effort(self) -> Effort:
        return Effort(self._counts("smoothing"), self._counts("coarse_steps"), self.coarsest_mu)


def _one_flavour(A: Operator) -> Schur:
    if not isinstance(A, Schur):
        raise InputError("multigrid inverts the unsquared operator, so it cannot serve a method such as cg")
    if A.space.flavours > 1:
        raise InputError("multigrid is for one flavour: the doublet is solved by cg")
    return A


class _Inverse(Restarted):
    M: Cycles

    def solve(self, b: Vector, *arguments: Any, **options: Any) -> Result:
        with self.M.hierarchy.lock:  # another operator may have moved it to its own field
            self.M.follow()
            return super().solve(b, *arguments, **options)

    def refresh(self) -> None:
        with self.M.hierarchy.lock:
            self.M.follow()
