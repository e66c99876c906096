"""The cycle on the fine level, which is the preconditioner of a multigrid solve."""

from collections.abc import Sequence
from dataclasses import replace

from lqcd.multigrid.coarse_solver import CoarseSolver
from lqcd.multigrid.coarsening import DeepCoarsening
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.multigrid.levels import fine_maps
from lqcd.multigrid.options import MultigridOptions
from lqcd.wilson.operators import Schur
from lqcd.wilson.stencil import Stencil
from solvers.composing import approximate_inverse
from solvers.multilevel.cycle import Cycle
from solvers.multilevel.level import Level
from solvers.polynomial import Richardson
from solvers.spaces import Operator, Space, Vector


class SharedParts:
    """What the cycles for both signs of mu, and for all shifts of one operator, have in common."""

    coarse: CoarseSolver

    def __init__(
        self,
        hierarchy: Hierarchy,
        stencil: Stencil,
        options: MultigridOptions,
        deeper: Sequence[DeepCoarsening],
        spare: "SharedParts | None",
    ) -> None:
        """`spare` are the same parts of an earlier set-up."""
        S = Schur(stencil)
        hierarchy.follow(S, deeper)
        self.stencil = stencil
        if spare and spare.coarse.is_like_a_new_one(S):
            self.coarse = spare.coarse
        else:
            self.coarse = CoarseSolver(hierarchy, deeper, S, options)
        self.smoothing_steps: tuple[complex, ...] = ()
        if not options.smoother:
            self.smoothing_steps = Richardson.like_gmres(
                _smoothed(S, options), options.smoothing, "half"
            ).steps


def _smoothed(S: Schur, options: MultigridOptions) -> Schur:
    """The operator that the smoother inverts."""
    if not options.schwarz:
        return S
    return replace(S, stencil=Stencil(S.stencil.coefficients, S.stencil.couplings, S.space, is_isolated=True))


class Preconditioner(Operator):
    """It is one cycle. It uses level 1, and the levels that `deeper` leads to."""

    def __init__(
        self, hierarchy: Hierarchy, S: Schur, options: MultigridOptions, deeper: Sequence[DeepCoarsening]
    ) -> None:
        self.hierarchy, self.fine = hierarchy, S
        self._deeper = tuple(deeper)
        # The parts hold the stencil, so its id stays its own. A plug-in's options need not be hashable.
        stencil = S.stencil.unshifted or S.stencil
        key = id(stencil), repr(replace(options, tol=0.5, maxiter=1)), self._deeper
        self.parts = hierarchy.shared_parts.get(key) or SharedParts(
            hierarchy, stencil, options, self._deeper, hierarchy.spare_parts.pop(key, None)
        )
        hierarchy.shared_parts[key] = self.parts
        smoother: Operator
        if options.smoother:
            smoother = approximate_inverse(options.smoother, _smoothed(S, options))
        else:
            steps = [step.conjugate() if S.has_negated_mu else step for step in self.parts.smoothing_steps]
            smoother = Richardson(_smoothed(S, options).at("half"), tuple(steps), "half")
        maps = fine_maps(hierarchy)
        self.cycle = Cycle(Level(S, maps.restrict, maps.prolong), self.parts.coarse.inverse, smoother)

    @property
    def space(self) -> Space:
        return self.fine.space

    @property
    def is_fixed(self) -> bool:
        return False

    def __matmul__(self, r: Vector, /) -> Vector:
        with self.hierarchy.lock:
            self.follow()
            return self.cycle @ r

    def refresh(self) -> None:
        self.cycle.smoother.refresh()

    def follow(self) -> None:
        """Bring the coarse levels to this operator's field and masses, from those that they served last."""
        self.hierarchy.follow(self.fine, self._deeper)
        self.parts.coarse.follow(self.fine)
