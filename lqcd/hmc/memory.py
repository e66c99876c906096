"""The memory that a trajectory needs on each rank's device.

Its operators and solves are rehearsed, with the sharing of the real run. The rest is a count of fields.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lqcd.device.rehearsal import Rehearsal
from lqcd.fields.domain import GAUGE_SITE_BYTES
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.geometry.lattice import Lattice
from lqcd.hmc.actions.fermion import Fermion
from lqcd.hmc.actions.monomials import Monomial, PlannedSolve
from lqcd.hmc.actions.operators import SharedOperators, couplings_of
from lqcd.hmc.actions.shared_multigrid import SharedMultigrid, set_up
from lqcd.hmc.clock import Clock
from lqcd.multigrid.solver import Multigrid
from lqcd.solving.even_odd import Binding, first_operator
from lqcd.solving.memory import abridged, rehearsed_shifts
from lqcd.solving.preparing import METHODS
from lqcd.tmlqcd.settings import Quarks
from lqcd.wilson.room import rehearse_coefficients, require_memory
from solvers.request import Request

_MOMENTUM_SITE_BYTES, _INSERTION_SITE_BYTES, _ODD_SPINOR_SITE_BYTES = 256, 432, 96
_VECTORS_OF_A_FORCE = 4  # beside its solutions: a source, Q^dagger x, and the even sites of two vectors


@dataclass(frozen=True)
class TrajectoryMemory:
    """In bytes."""

    links_and_momenta: int
    pseudofermions: int
    """With the earlier solutions that guesses are made from."""
    operators_and_solvers: int
    """What stays between solves: every precision of the operators, CG's work fields and the set-ups."""
    passing: int
    """The most that one solve, set-up or force adds while it runs."""

    @property
    def total(self) -> int:
        return sum(vars(self).values())


def require_room(monomials: Sequence[Monomial], fields: GaugeAlgebra, reverses: bool) -> None:
    needed = trajectory_memory(monomials, fields.lattice, fields.backend.name, reverses)
    require_memory(needed.total, fields.lattice, fields.backend)


def trajectory_memory(
    monomials: Sequence[Monomial], lattice: Lattice, backend: str, reverses: bool = False
) -> TrajectoryMemory:
    """`backend` is gpu or cpu. It need not be at hand."""
    sites = lattice.local_volume
    by_monomial = [solves for each in monomials if (solves := each.planned_solves())]
    vectors = [sites * _ODD_SPINOR_SITE_BYTES * (1 + solves[0].quarks.doublet) for solves in by_monomial]
    kept = [1 + max(solve.solver.history for solve in solves) for solves in by_monomial]
    nearby: Counter[int] = Counter()  # what a force gradient keeps of one timescale, in single precision
    of_last_force = 0  # what one monomial keeps for its accept step, in double
    has_multigrid = any(isinstance(it.solver.options, Multigrid) for solves in by_monomial for it in solves)
    for monomial in (each for each in monomials if each.has_force and has_multigrid):
        for solve in monomial.planned_solves()[:1]:
            size = sites * _ODD_SPINOR_SITE_BYTES * (1 + solve.quarks.doublet) * max(1, solve.shifts)
            nearby[monomial.timescale] += size // 2
            of_last_force = max(of_last_force, size)
    held, passing = _rehearse([each for solves in by_monomial for each in solves], lattice, backend)
    # The links are those of the start, of now and of one step on. The way back also keeps those of the end.
    links = 3 + reverses
    with_margins = math.prod(n + 2 * m for n, m in zip(lattice.local_dims, lattice.margins(2), strict=True))
    copies = with_margins * (2 * GAUGE_SITE_BYTES + _INSERTION_SITE_BYTES) * bool(lattice.split_directions)
    return TrajectoryMemory(
        links_and_momenta=sites * (links * GAUGE_SITE_BYTES + _MOMENTUM_SITE_BYTES + _INSERTION_SITE_BYTES),
        pseudofermions=sum(count * size for count, size in zip(kept, vectors, strict=True))
        + max([of_last_force, *nearby.values()]),
        operators_and_solvers=held,
        passing=max(passing, copies, _VECTORS_OF_A_FORCE * max(vectors, default=0)),
    )


def _rehearse(solves: list[PlannedSolve], lattice: Lattice, backend: str) -> tuple[int, int]:
    """The bytes that stay after all these solves, and the most that one of them adds for a while."""
    if not solves:
        return 0, 0
    heaviest = max((couplings_of(each.quarks) for each in solves), key=lambda each: abs(each.twist_root))
    domain = rehearse_coefficients(lattice, heaviest, backend).domain
    counter, shared = domain.backend, SharedMultigrid()
    assert isinstance(counter, Rehearsal)
    operators = SharedOperators(lambda: domain, Clock(counter))
    gauge = GaugeField.adopt(np.broadcast_to(np.complex128(0), (*lattice.shape, 4, 3, 3)), domain.lattice)
    fermions = [Fermion(each.quarks, operators) for each in solves]
    for solve, fermion in zip(solves, fermions, strict=True):
        shared.add_user(fermion, [solve.solver])
    bindings: dict[tuple[Quarks, str], Binding] = {}
    rehearsed, multigrid, passing = set(), None, 0
    for solve, fermion in zip(solves, fermions, strict=True):
        stencil, solver = fermion.operator(gauge).schur.stencil, solve.solver.options
        counter.peak = counter.held
        if shared.options_for(fermion, solve.solver, solve.shifts > 0):
            if multigrid is None:
                lightest, options = shared.lightest
                S = lightest.operator(gauge).schur
                multigrid = set_up(lightest, gauge, abridged(options.fitted(S), S))
            solver = multigrid
        key = (solve.quarks, repr(replace(solver, tol=0.5, maxiter=1)))
        if key not in bindings:
            A = first_operator(stencil, solver)
            bindings[key] = Binding(stencil, solver if solver is multigrid else abridged(solver.fitted(A), A))
        if (key, solve.shifts) not in rehearsed:
            rehearsed.add((key, solve.shifts))
            request = Request.checked(METHODS, bindings[key].solver, rehearsed_shifts(solve.shifts), {})
            sources = [stencil.space.empty() for _ in range(2)]  # the source, and its scaled copy
            bindings[key].solve("qpqm", request, sources[:1], [], None, attempts=1)
            del sources
        passing = max(passing, counter.peak - counter.held)
    return counter.held, passing
