"""Multigrid as a solver: flexible GCR on the even-odd system, preconditioned by one cycle.

The method is that of Babich et al., Phys. Rev. Lett. 105, 201602 (2010), and for twisted mass of Alexandrou
et al., Phys. Rev. D 94, 114509 (2016).
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice
from lqcd.multigrid import layout, setup, stored
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.multigrid.inverse import MultigridInverse
from lqcd.multigrid.levels import public_levels
from lqcd.multigrid.options import MultigridOptions
from lqcd.multigrid.preconditioner import Preconditioner
from lqcd.wilson.dirac import WilsonOperator
from lqcd.wilson.operators import Schur
from lqcd.wilson.spinors import SpinorSpace
from solvers import checks
from solvers.multilevel.level import Levels
from solvers.solver import Inverse, SetupProgress, silent
from solvers.spaces import Operator


@dataclass(frozen=True, kw_only=True)
class Multigrid(MultigridOptions):
    """Adaptive aggregation multigrid. docs/multigrid.md explains its options."""

    _hierarchy: Hierarchy | None = field(default=None, repr=False)

    def fitted(self, A: Operator) -> Self:
        shape = self._layout(_unsquared(A).space.domain.lattice)
        if len(shape.blocks) == 1 and (self.coarse_solver or self.coarse_smoother):
            raise InputError(
                "coarse_solver and coarse_smoother are for the levels between the first and the last, and "
                "there is none: give a second entry in blocks, or set coarsest_solver"
            )
        return replace(self, blocks=layout.as_text(shape.blocks), vectors=layout.as_text(shape.vectors))

    def prepared(self, A: Operator, progress: SetupProgress = silent) -> Self:
        S = _unsquared(A)
        domain = S.space.domain
        if (old := self._hierarchy) is not None:
            old.require_served(S)
        resolved = self.fitted(A)
        shape = resolved._layout(domain.lattice)
        if old is not None and old.layout == shape:
            if not old.stacks:
                self._set_up(old, S, progress)
            return resolved
        self._set_up(hierarchy := Hierarchy(domain, shape), S, progress)
        return replace(resolved, _hierarchy=hierarchy)

    def _set_up(self, hierarchy: Hierarchy, S: Schur, progress: SetupProgress) -> None:
        hierarchy.search = partial(setup.coarse_vectors, hierarchy.domain, self.seed)
        if self.load is not None:
            space = SpinorSpace(hierarchy.domain, 1)
            sizes = setup.stack_sizes(space, hierarchy.layout.vectors[0])
            hierarchy.adopt(stored.read_vectors(Path(self.load), space, sizes))
        else:
            progress(setup.ACTIVITY, 0.0)
            setup.start_vectors(hierarchy, S, self.seed, self.filter)
            setup.improve_vectors(hierarchy, S, self, self.rounds, progress)
            hierarchy.fresh_residual = setup.first_residual(hierarchy, S)
        hierarchy.last_served = S

    def forget_set_up(self) -> None:
        """Its next set-up gives the same bits as a new solver's, but reuses the levels' memory and graphs.

        The caller must drop whatever it has bound with this solver.
        """
        self._prepared_hierarchy().forget_set_up()

    def bind(self, A: Operator) -> Inverse:
        solver, S = self.prepared(A), _unsquared(A)
        with (hierarchy := solver._prepared_hierarchy()).lock:
            if not (S.has_negated_mu or S.stencil.unshifted):
                hierarchy.last_served = S
            return MultigridInverse(solver, Preconditioner(hierarchy, S, solver, hierarchy.deeper))

    @property
    def levels(self) -> Levels:
        """Those of a prepared solver, at the masses of the operator that it was last given."""
        with (hierarchy := self._prepared_hierarchy()).lock:
            assert hierarchy.last_served is not None
            return public_levels(hierarchy, hierarchy.last_served)

    def levels_for(self, A: Operator | WilsonOperator) -> Levels:
        """Those for the operator that a method's `bind` is given. The set-up is done now if there is none."""
        A = A.schur if isinstance(A, WilsonOperator) else A
        with (hierarchy := self.prepared(A)._prepared_hierarchy()).lock:
            return public_levels(hierarchy, _unsquared(A))

    def refresh(self, operator: WilsonOperator, rounds: int = 1) -> None:
        """Improve the vectors of a prepared solver on this operator's field.

        They are smoothed if the field has moved far, which is cheap. The rounds of the set-up follow.
        """
        S, hierarchy = operator.schur, self._prepared_hierarchy()
        rounds = checks.integer("rounds", rounds, 0, 100)
        hierarchy.require_served(S)
        with S.space.lock, hierarchy.lock:
            setup.smooth_stale_vectors(hierarchy, S)
            if rounds:
                setup.improve_vectors(hierarchy, S, self, rounds, silent)
                hierarchy.fresh_residual = setup.first_residual(hierarchy, S)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the near-null vectors of a prepared solver, for `load`. They serve any grid. Collective."""
        hierarchy = self._prepared_hierarchy()
        with hierarchy.stacks[0].space.lock:
            stored.write_vectors(Path(path), hierarchy.stacks, str(self.blocks), str(self.vectors))

    def smaller(self) -> Iterator[dict[str, Any]]:
        first = layout.parse_vectors(self.vectors or layout.FIRST_VECTORS)[0]
        yield {"restart": min(self.restart, 6)}
        for vectors, restart in ((16, 6), (12, 4), (8, 4)):
            yield {"vectors": min(first, vectors), "restart": min(self.restart, restart)}

    def _prepared_hierarchy(self) -> Hierarchy:
        if self._hierarchy is None:
            raise InputError("this solver has no set-up yet: get one that has from lqcd.prepare")
        return self._hierarchy

    def _layout(self, lattice: Lattice) -> layout.Layout:
        fit = partial(layout.fit, lattice, bits=self.bits, gathered=self.gathered)
        if self.load is None or self._hierarchy is not None:
            return fit(self.blocks, self.vectors)
        blocks, vectors = stored.read_layout(Path(self.load), lattice)
        with suppress(InputError):  # the saved blocks need not suit this grid
            return fit(self.blocks or blocks, self.vectors or vectors)
        return fit(self.blocks, self.vectors, first_vectors=layout.parse_vectors(vectors)[0])


def _unsquared(A: Operator) -> Schur:
    if not isinstance(A, Schur):
        raise InputError("multigrid inverts the unsquared operator, so it cannot serve a method such as cg")
    return A
