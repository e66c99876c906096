"""The solver of level 1, which has a cycle on each level, whose coarse solver is that of the next level.

None of the built-in solves can lengthen a residual. A polynomial of a level's own operator could, so those
serve only within GCR. Each solve takes a fixed number of steps, so its sums stay on the device, and all the
coarse levels run as one graph.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lqcd.fusion.subroutine import Subroutine
from lqcd.multigrid.coarse.dense_inverse import DenseInverse
from lqcd.multigrid.coarse.normal_polynomial import NormalPolynomial
from lqcd.multigrid.coarse.operator import ODD_PART, CoarseOperator, CoarseSchur, ThroughOddSites
from lqcd.multigrid.coarsening import DeepCoarsening
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.multigrid.levels import Maps, coarse_maps, masses_of
from lqcd.multigrid.options import MultigridOptions
from lqcd.wilson.couplings import Couplings
from lqcd.wilson.operators import Schur
from solvers.algebra import dot, fused
from solvers.composing import approximate_inverse
from solvers.gcr import GCR
from solvers.multilevel.cycle import Cycle
from solvers.multilevel.level import Level
from solvers.polynomial import Richardson
from solvers.solver import Solver
from solvers.spaces import Operator, Vector

_SMOOTHING_STEP = 0.9 + 0j  # the eigenvalues of a coarse even-odd operator fill about a disc around 1
_MU_GROWTH = 2.7  # from one smoothed level to the next, below level 2
_NORMAL_SMOOTHING = 4  # the degree in M^dagger M that stands in for one of those steps
_LOWEST_DEGREE, _DEGREE_WITHIN_GCR, _HIGHEST_DEGREE = 8, 16, 64  # of the polynomials on a last level


class CoarseSolver:
    """It serves both signs of mu and every shift of one operator, since those change only the site terms."""

    def __init__(
        self, hierarchy: Hierarchy, deeper: Sequence[DeepCoarsening], S: Schur, options: MultigridOptions
    ) -> None:
        """It uses level 1 and these deeper ones, which must be those of the operator's field."""
        self._deeper, self._options = deeper, options
        self._levels = levels = [each.level for each in (hierarchy.first, *deeper)]
        self._state = self._state_for(S)
        self.operators = [
            CoarseOperator(level, self._masses_on(level.number, S), S.space) for level in levels
        ]
        all_sites = [hierarchy.domain, *(sites for level in levels for sites in (level.own, level.whole))]
        self._transports = list(dict.fromkeys(each.transport for each in all_sites if each.transport))
        self._is_even_odd: dict[CoarseOperator, bool] = {}
        self._is_fitted = bool(options.nested)
        self.inverse = self._inverse(0)

    def is_like_a_new_one(self, S: Schur) -> bool:
        """After a new set-up it is, unless a level needs another cycle or a part was fitted to the last."""
        if self._is_fitted:
            return False
        self.follow(S)
        return all(_suits_even_odd(M) == chosen for M, chosen in self._is_even_odd.items())

    def follow(self, S: Schur) -> None:
        """Go over to this operator's masses, and to the hierarchy's present matrices."""
        if self._state != (state := self._state_for(S)):
            for operator in self.operators:
                operator.refresh(self._masses_on(operator.level.number, S))
            self.inverse.refresh()
            self._state = state

    def _state_for(self, S: Schur) -> object:
        return self._levels[0].version, S.stencil.couplings, S.stencil.rough_couplings, S.has_negated_mu

    def _masses_on(self, number: int, S: Schur) -> Couplings:
        """Deeper levels have spurious low modes, which the fine operator lacks. A larger mu hides them.

        From level 3 on, a level that is smoothed also needs it to keep its site terms from being singular.
        """
        masses = masses_of(S, roughly=number > 1)
        growth = _MU_GROWTH ** max(0, min(number, len(self._deeper)) - 2)
        least = 2 * masses.kappa * self._options.coarsest_mu * growth * (number > 1)
        return replace(masses, twist=math.copysign(max(abs(masses.twist), least), masses.twist))

    def _inverse(self, index: int) -> Operator:
        """That of a coarse level's operator on all sites. Index 0 is level 1."""
        M, options = self.operators[index], self._options
        if index + 1 == len(self.operators):
            return self._last_inverse(M)
        solver = options.coarse_solver or GCR(steps=options.steps_on(M.level.number))
        self._is_even_odd[M] = _suits_even_odd(M)
        if self._is_even_odd[M]:
            return ThroughOddSites(M, self._iterated(solver, CoarseSchur(M), self._even_odd_cycle(index)))
        return self._iterated(solver, M, self._whole_cycle(index))

    def _last_inverse(self, M: CoarseOperator) -> Operator:
        A, options = CoarseSchur(M), self._options
        if M.level.hops[ODD_PART] is None:  # a single site, on which there is nothing to iterate
            return DenseInverse(M)
        if options.coarsest_solver:
            return ThroughOddSites(M, self._iterated(options.coarsest_solver, A, None))
        if options.stores_inverse(M.level.lattice, A.space.dimension):
            return DenseInverse(M)
        rows, self._is_fitted = M.level.whole.size, True
        deflated = options.deflated_modes(M.level.lattice, rows)
        gcr, degree = GCR(steps=options.coarse_cycles), options.coarsest_degree or _DEGREE_WITHIN_GCR
        # From level 3 on, a few modes of the site terms are nearly singular, which noise does not reveal.
        if not deflated and M.level.number < 3 and _suits_even_odd(M):
            return ThroughOddSites(M, self._iterated(gcr, A, Richardson.like_gmres(A, degree, "single")))
        if not deflated and M.level.number == 1:  # no level above it makes up for the modes that it misses
            return self._iterated(gcr, M, NormalPolynomial(M, degree, deflated=0))
        degree = options.coarsest_degree or _degree_to_reach_deflated(rows, deflated)
        return self._compiled(NormalPolynomial(M, degree, deflated))

    def _iterated(self, solver: Solver, A: Operator, preconditioner: Operator | None) -> Operator:
        return self._compiled(
            approximate_inverse(solver, A, preconditioner and self._compiled(preconditioner))
        )

    def _even_odd_cycle(self, index: int) -> Cycle:
        M, chosen = self.operators[index], self._options.coarse_smoother
        A, maps = CoarseSchur(M), coarse_maps(self._deeper[index], M.level.parts[ODD_PART])
        steps = (_SMOOTHING_STEP,) * self._options.coarse_smoothing
        smoother = approximate_inverse(chosen, A) if chosen else Richardson(A, steps, "single")
        level = Level(A, partial(_restrict_undivided, M, maps), maps.prolong)
        return Cycle(level, self._inverse(index + 1), smoother)

    def _whole_cycle(self, index: int) -> Cycle:
        M, chosen = self.operators[index], self._options.coarse_smoother
        maps = coarse_maps(self._deeper[index], M.level.whole)
        degree = _NORMAL_SMOOTHING * self._options.coarse_smoothing
        smoother = approximate_inverse(chosen, M) if chosen else NormalPolynomial(M, degree, deflated=0)
        return Cycle(Level(M, maps.restrict, maps.prolong), self._inverse(index + 1), smoother)

    def _compiled(self, operator: Operator) -> Operator:
        return Subroutine(operator, self._transports) if operator.is_fixed else operator


def _degree_to_reach_deflated(rows: int, deflated: int) -> int:
    """A polynomial of degree n misses about the lowest nth of the modes, and then the outer solve stalls.

    At the highest degree it misses only those that the larger mu of the deep levels hides anyway.
    """
    return min(_HIGHEST_DEGREE, max(_LOWEST_DEGREE, rows // max(1, deflated)))


def _suits_even_odd(M: CoarseOperator) -> bool:
    """Whether a step of its smoother shortens noise. It does not once the site terms are nearly singular.

    That happens where a site stands for a large physical volume, as on a very coarse lattice.
    """
    A, noise = CoarseSchur(M), M.parts[ODD_PART].noise(0)
    with A.space.uncounted():
        rest = noise - _SMOOTHING_STEP * (A @ noise)
    return bool(dot(noise - rest, noise + rest)[0] > 0)


@fused
def _restrict_undivided(M: CoarseOperator, maps: Maps, r: Vector) -> Vector:
    """The even-odd operator's rows are divided by the site term, and the next level's operator is not."""
    return maps.restrict(M.times_site_term(ODD_PART, r))
