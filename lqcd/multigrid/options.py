"""The options of multigrid, and their checks."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice
from lqcd.multigrid import layout
from solvers import checks
from solvers.solver import Inverse, Solver
from solvers.spaces import PRECISIONS, Operator

_RANGES = {
    "restart": (1, 200),
    "smoothing": (1, 200),
    "coarse_smoothing": (1, 32),
    "coarse_cycles": (1, 16),
    "deep_cycles": (1, 16),
    "dense": (0, 20_000),
    "gathered": (0, 100_000),
    "filter": (1, 10_000),
    "rounds": (0, 100),
    "seed": (0, 2**64 - 1),
}

_MOST_DEFLATED, _USUALLY_DEFLATED = 2048, 384
_USUALLY_DEFLATED_ROWS = 50_000  # a larger level has too many low modes for so few vectors

_REPLACED_BY = {
    "smoother": {"smoothing"},
    "coarse_smoother": {"coarse_smoothing"},
    "coarse_solver": {"coarse_cycles", "deep_cycles"},
    "coarsest_solver": {"dense", "coarsest_degree", "deflation"},
}
_MOST_ITERATIONS = {"smoother": 20, "coarse_smoother": 20, "coarse_solver": 50, "coarsest_solver": 1000}
"""Of a part that was given no `maxiter`. A smoother would never reach its tolerance on the low modes."""


@dataclass(frozen=True, kw_only=True)
class MultigridOptions(Solver):
    """An option of the hierarchy that is None is chosen for the lattice, and a part that is None is built in.

    `blocks` and `vectors` have an entry for each coarsening, in a list or in text with commas.
    """

    maxiter: int = 1000
    precision: str = "double-single"
    """Of the outer solver. The cycle is in half precision or less."""
    restart: int = 8
    blocks: str | None = None
    """Such as 4x4x4x4,2x2x2x2."""
    vectors: str | None = None
    smoother: Solver | None = None
    smoothing: int = 8
    """The degree of the polynomial that otherwise smooths on the fine level."""
    schwarz: bool = False
    """Let the fine smoother ignore other ranks' sites. It sends no message, but iterations increase."""
    coarse_smoother: Solver | None = None
    """For the levels between the first and the last, as is `coarse_solver`."""
    coarse_smoothing: int = 1
    coarse_solver: Solver | None = None
    """The next level's cycle preconditions it."""
    coarse_cycles: int = 6
    """The steps of the GCR that otherwise solves on level 1."""
    deep_cycles: int = 3
    """The steps of GCR on level 2. Each further level takes one fewer."""
    coarsest_solver: Solver | None = None
    dense: int = layout.DENSE_ROWS
    """Otherwise the last level's inverse is stored, if it has at most so many rows and is not split."""
    deflation: int | None = None
    """So many low modes deflate a last level without a stored inverse."""
    coarsest_degree: int | None = None
    """Of the polynomial that solves for its other modes."""
    coarsest_mu: float = 0.0045
    """The least a mu on level 2. It grows on further levels that are smoothed."""
    gathered: int = 512
    """Ranks pool the sites of a small level, until each has up to so many."""
    bits: int = 8
    """Of the near-null vectors and the coarse links in a solve: 8 or 16."""
    filter: int = 100
    """The degree of the polynomial of Q Q^dagger that makes the first vectors from noise."""
    rounds: int = 3
    """The most rounds of improving the vectors with their own cycle."""
    seed: int = 0
    load: str | None = None
    """A file from `save`, whose vectors replace the search for them."""

    _leaves_stalls: bool | None = field(default=None, repr=False)
    """Whether a solve that stalls is left to the caller, who has a better remedy than CG."""

    takes_shifts: ClassVar = True
    only_on_its_own: ClassVar = {"tol", "maxiter", "precision", "restart"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.blocks is not None:
            self.settle(blocks=layout.as_text(layout.parse_blocks(self.blocks)))
        if self.vectors is not None:
            self.settle(vectors=layout.as_text(layout.parse_vectors(self.vectors)))
        if self.deflation is not None:
            self.settle(deflation=checks.integer("deflation", self.deflation, 0, _MOST_DEFLATED))
        if self.coarsest_degree is not None:
            self.settle(coarsest_degree=checks.integer("coarsest_degree", self.coarsest_degree, 1, 200))
        for name, (least, most) in _RANGES.items():
            self.settle(**{name: checks.integer(name, getattr(self, name), least, most)})
        for name, most in _MOST_ITERATIONS.items():
            if not isinstance(part := getattr(self, name), Solver | None):
                raise InputError(f"{name} must be a solver, not {part!r}")
            if isinstance(part, MultigridOptions):
                raise InputError(f"multigrid cannot be its own {name}: give it more blocks for more levels")
            if part and part.maxiter == Solver.maxiter:
                self.settle(**{name: replace(part, maxiter=most)})
        if not isinstance(self.schwarz, bool):
            raise InputError(f"schwarz must be true or false, not {self.schwarz!r}")
        checks.choice("precision", self.precision, PRECISIONS)
        if self.bits not in (8, 16):
            raise InputError(f"bits must be 8 or 16, not {self.bits!r}")
        self.settle(
            coarsest_mu=abs(checks.number("coarsest_mu", self.coarsest_mu, above=-10, below=10)),
            load=None if self.load is None else os.path.abspath(self.load),
        )

    @classmethod
    def inapplicable(cls, options: Mapping[str, Any]) -> set[str]:
        return {name for part, names in _REPLACED_BY.items() if options.get(part) for name in names}

    def steps_on(self, level: int) -> int:
        """Of the built-in GCR on a coarse level. They fall, or the visits of deep levels would multiply."""
        return self.coarse_cycles if level == 1 else max(1, self.deep_cycles + 2 - level)

    def stores_inverse(self, lattice: Lattice, rows: int) -> bool:
        """Whether a last level is inverted exactly, if its even-odd operator has so many rows."""
        return rows <= self.dense and not (lattice.split_directions or self.coarsest_solver)

    def deflated_modes(self, lattice: Lattice, rows: int) -> int:
        """Of a last level without a stored inverse, which has so many rows on all its sites."""
        if self.deflation is None:
            is_small = rows <= _USUALLY_DEFLATED_ROWS and not lattice.split_directions
            return min(_USUALLY_DEFLATED, rows // 8) if is_small else 0
        if self.deflation and lattice.split_directions:
            raise InputError(
                f"deflation needs the whole last level on each rank: set gathered={lattice.volume}"
            )
        return min(self.deflation, rows)

    @property
    def needs_hermitian(self) -> bool:
        """No, since a part that does is given the square of its level's operator."""
        return False

    def bind(self, A: Operator) -> Inverse:
        raise NotImplementedError
