"""The preconditioner for one operator: a cycle on each level, whose coarse solver uses the next level's.

Every coarse solve minimises its residual, so none can diverge. Polynomials serve only within those, and as
smoothers. The default solves take a fixed number of steps, so their sums never leave the device.
"""

import itertools
import math
import os
from dataclasses import dataclass, replace
from functools import partial

from lqcd.fusion.subroutine import Subroutine
from lqcd.multigrid.coarse.dense_inverse import DenseInverse
from lqcd.multigrid.coarse.operator import ODD_PART, CoarseOperator, CoarseSchur, ThroughOddSites
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.multigrid.levels import Maps, masses_of
from lqcd.multigrid.options import MultigridOptions
from lqcd.wilson.operators import Schur
from lqcd.wilson.stencil import Stencil
from solvers.algebra import dot, fused
from solvers.composing import approximate_inverse
from solvers.gcr import GCR
from solvers.krylov import Identity
from solvers.multilevel.cycle import Cycle
from solvers.multilevel.level import Level
from solvers.polynomial import Richardson
from solvers.spaces import Operator, Space, Vector


class Preconditioner(Operator):
    """It is one cycle. With `depth`, it uses only so many coarse levels."""

    def __init__(
        self, hierarchy: Hierarchy, S: Schur, options: MultigridOptions, depth: int | None = None
    ) -> None:
        self.hierarchy, self.fine, self._options = hierarchy, S, options
        levels, masses = hierarchy.levels[:depth], masses_of(S)
        hierarchy.follow(S, len(levels))
        self._version, last = hierarchy.version, levels[-1]
        rows = masses.flavours * last.parts[ODD_PART].size
        self._is_dense = rows <= options.dense and not (
            last.lattice.split_directions or options.coarsest_solver
        )
        self.operators = []
        for level in levels:
            least = float(os.environ.get(f"MU{level.number}", 0)) if depth is None else 0
            twist = math.copysign(max(abs(masses.twist), 2 * masses.kappa * least), masses.twist)
            self.operators.append(CoarseOperator(level, replace(masses, twist=twist), S.space))
        transports = [hierarchy.domain, *(sites for level in levels for sites in (level.own, level.whole))]
        self._transports = list(dict.fromkeys(each.transport for each in transports if each.transport))
        maps = Maps(hierarchy.fine_transfer, levels[0].gathering)
        self.cycle = Cycle(Level(S, maps.restrict, maps.prolong), self._inverse(0), self._fine_smoother())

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

    def follow(self) -> None:
        """Bring all up to date with the operator's field. Another operator may have moved the hierarchy."""
        self.hierarchy.follow(self.fine, len(self.operators))
        if self._version != self.hierarchy.version:
            for operator in self.operators:
                operator.refresh()
            self.cycle.refresh()
            self._version = self.hierarchy.version

    def _fine_smoother(self) -> Operator:
        S, options = self.fine, self._options
        if options.schwarz:
            S = replace(
                S, stencil=Stencil(S.stencil.coefficients, S.stencil.couplings, S.space, is_isolated=True)
            )
        if options.smoother:
            return approximate_inverse(options.smoother, S)
        return Richardson.like_gmres(S, options.smoothing, "half")

    def _inverse(self, index: int) -> Operator:
        """Of a coarse level's operator on all sites. Index 0 is level 1."""
        M, options = self.operators[index], self._options
        A, is_last = CoarseSchur(M), index + 1 == len(self.operators)
        if M.level.hops[ODD_PART] is None:  # a single site, which the inverse of its site term solves
            return ThroughOddSites(M, Identity(A))
        if is_last and self._is_dense:
            return ThroughOddSites(M, DenseInverse(A))
        if chosen := options.coarsest_solver if is_last else options.coarse_solver:
            inverse = approximate_inverse(chosen, A, None if is_last else self._compiled(self._cycle(index)))
            return ThroughOddSites(M, self._compiled(inverse))
        if is_last:
            steps, inner = (
                int(os.environ.get("CSTEPS", 3)),
                Richardson.like_gmres(A, options.coarsest_degree, "single"),
            )
        else:
            steps, inner = options.deep_cycles if index else options.coarse_cycles, self._cycle(index)
        inverse = self._compiled(GCR(steps=steps).bind(A, self._compiled(inner)))
        if index == 0 and options.coarse_repeats > 1:
            inverse = _Repeated(A, inverse, options.coarse_tol, options.coarse_repeats)
        return ThroughOddSites(M, inverse)

    def _cycle(self, index: int) -> Cycle:
        M, options = self.operators[index], self._options
        A, maps = (
            CoarseSchur(M),
            Maps(self.hierarchy.transfers[index], self.operators[index + 1].level.gathering),
        )
        if options.coarse_smoother:
            smoother = approximate_inverse(options.coarse_smoother, A)
        else:
            smoother = Richardson.like_gmres(A, options.coarse_smoothing, "single")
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
