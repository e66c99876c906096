"""The solver of level 1, which has a cycle on each level, whose coarse solver is that of the next level.

Every solve here minimises its residual, so none can diverge. Polynomials serve only within those solves.
The built-in ones take a fixed number of steps, so their sums stay on the device, and they run as one graph.
"""

import itertools
import math
import os
from dataclasses import dataclass, replace
from functools import partial

from lqcd.fusion.space import DeviceSpace
from lqcd.fusion.subroutine import Subroutine
from lqcd.multigrid.coarse.dense_inverse import DenseInverse
from lqcd.multigrid.coarse.operator import ODD_PART, CoarseOperator, CoarseSchur, ThroughOddSites
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.multigrid.levels import Maps
from lqcd.multigrid.options import MultigridOptions
from lqcd.wilson.couplings import Couplings
from solvers.algebra import dot, fused
from solvers.composing import approximate_inverse
from solvers.gcr import GCR
from solvers.krylov import Identity
from solvers.multilevel.cycle import Cycle
from solvers.multilevel.level import Level
from solvers.polynomial import Richardson
from solvers.spaces import Operator, Space, Vector

_SMOOTHING_STEP = 0.9 + 0j  # the eigenvalues of a coarse even-odd operator fill about a disc around 1
_COARSEST_STEPS = 3


class CoarseSolver:
    """It serves both signs of mu and every shift of one operator, since those change only the site terms."""

    def __init__(
        self,
        hierarchy: Hierarchy,
        depth: int,
        fine: DeviceSpace,
        masses: Couplings,
        options: MultigridOptions,
    ) -> None:
        """It uses the first `depth` coarse levels, which must be those of the operator's field."""
        self._hierarchy, self._options, levels = hierarchy, options, hierarchy.levels[:depth]
        self._last = min(depth, len(hierarchy.levels) - hierarchy.layout.is_deflated) - 1
        self._state = hierarchy.version, masses
        self.operators = [
            CoarseOperator(level, self._masses_on(level.number, masses), fine) for level in levels
        ]
        all_sites = [hierarchy.domain, *(sites for level in levels for sites in (level.own, level.whole))]
        self._transports = list(dict.fromkeys(each.transport for each in all_sites if each.transport))
        self.inverse = self._inverse(0)

    def follow(self, masses: Couplings) -> None:
        """Go over to these masses, and to the hierarchy's present matrices."""
        if self._state != (state := (self._hierarchy.version, masses)):
            for operator in self.operators:
                operator.refresh(self._masses_on(operator.level.number, masses))
            self.inverse.refresh()
            self._state = state

    def _masses_on(self, number: int, masses: Couplings) -> Couplings:
        least = 2 * masses.kappa * float(os.environ.get(f"MU{number}", 0))
        return replace(masses, twist=math.copysign(max(abs(masses.twist), least), masses.twist))

    def _inverse(self, index: int) -> Operator:
        """That of a coarse level's operator on all sites. Index 0 is level 1."""
        M, options = self.operators[index], self._options
        A, is_last, has_next = CoarseSchur(M), index == self._last, index + 1 < len(self.operators)
        if M.level.hops[ODD_PART] is None:  # a single site, which the inverse of its site term solves
            return ThroughOddSites(M, Identity(A))
        if not has_next and options.stores_inverse(M.level.lattice, A.space.dimension):
            return ThroughOddSites(M, DenseInverse(A))
        if chosen := options.coarsest_solver if is_last else options.coarse_solver:
            cycle = self._compiled(self._cycle(index)) if has_next else None
            return ThroughOddSites(M, self._compiled(approximate_inverse(chosen, A, cycle)))
        steps = (
            int(os.environ.get("CSTEPS", _COARSEST_STEPS))
            if is_last
            else options.deep_cycles
            if index
            else options.coarse_cycles
        )
        inner = (
            self._cycle(index) if has_next else Richardson.like_gmres(A, options.coarsest_degree, "single")
        )
        inverse = self._compiled(GCR(steps=steps).bind(A, self._compiled(inner)))
        if index == 0 and options.coarse_repeats > 1:
            inverse = _Repeated(A, inverse, options.coarse_tol, options.coarse_repeats)
        return ThroughOddSites(M, inverse)

    def _cycle(self, index: int) -> Cycle:
        M, options = self.operators[index], self._options
        A = CoarseSchur(M)
        maps = Maps(self._hierarchy.transfers[index], self.operators[index + 1].level.gathering)
        smoother: Operator
        if options.coarse_smoother:
            smoother = approximate_inverse(options.coarse_smoother, A)
        elif index == self._last:
            smoother = Richardson.like_gmres(A, int(os.environ.get("DDEG", 4)), "single")
        elif os.environ.get("OMEGA") == "0":
            smoother = Richardson.like_gmres(A, options.coarse_smoothing, "single")
        else:
            smoother = Richardson(
                A, (complex(os.environ.get("OMEGA", _SMOOTHING_STEP)),) * options.coarse_smoothing, "single"
            )
        level = Level(A, partial(_restrict_undivided, M, maps), maps.prolong)
        return Cycle(level, self._inverse(index + 1), smoother)

    def _compiled(self, operator: Operator) -> Operator:
        return Subroutine(operator, self._transports) if operator.is_fixed else operator


@fused
def _restrict_undivided(M: CoarseOperator, maps: Maps, r: Vector) -> Vector:
    """The even-odd operator's rows are divided by the site term, and the next level's operator is not."""
    return maps.restrict(M.times_site_term(ODD_PART, r))


@dataclass(frozen=True, eq=False)
class _Repeated(Operator):
    """It repeats a coarse solve within GCR until the residual has dropped by `tol`, at most so often.

    The outer iterations depend on that accuracy, and the work that it takes differs much between fields.
    """

    A: Operator
    solve: Operator
    tol: float
    most: int

    @property
    def space(self) -> Space:
        return self.A.space

    @property
    def is_fixed(self) -> bool:
        return False

    def refresh(self) -> None:
        self.solve.refresh()

    def __matmul__(self, b: Vector, /) -> Vector:
        aim = self.tol**2 * dot(b, b)
        for x, rr in itertools.islice(GCR().iterate(self.A, b, self.solve), self.most):  # noqa: B007
            if not (rr > aim).any():
                break
        return x() if callable(x) else x
