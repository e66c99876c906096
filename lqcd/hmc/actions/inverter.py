"""The solves of an HMC: their tolerances, their entries in the log, and their failure."""

import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol

import solvers
from lqcd.device.backend import Array
from lqcd.fields.gauge import GaugeField
from lqcd.hmc.actions.fermion import Fermion, dot
from lqcd.hmc.actions.shared_multigrid import SharedMultigrid
from lqcd.hmc.clock import SOLVER, Clock
from lqcd.hmc.settings import DERIVATIVE, MONITOR
from lqcd.multigrid.solver import Multigrid
from lqcd.problems.describing import describe_history, describe_outcome
from lqcd.solving.even_odd import Binding
from lqcd.solving.packed import solve_packed
from lqcd.solving.preparing import METHODS
from lqcd.solving.shifts import small_shifts
from lqcd.solving.solve import Solution
from lqcd.tmlqcd.settings import Quarks, Solver, describe_failure, relative_tolerance
from lqcd.wilson.dirac import WilsonOperator
from lqcd.wilson.operators import Normal
from solvers.projection import chronological_guess
from solvers.request import Request
from solvers.spaces import Vector

SolveEntry = dict[str, Any]

_HISTORY_FROM = 1000  # iterations; a history for each short solve would make the log huge


@dataclass(eq=False)
class RunFailed(Exception):
    """The chain cannot go on."""

    monomial: str
    reason: str

    def __str__(self) -> str:
        return f"the monomial {self.monomial} failed: {self.reason}"


@dataclass(eq=False)
class SolveFailed(RunFailed):
    entry: SolveEntry
    gauge: GaugeField
    quarks: Quarks
    source: Array
    shifts: Sequence[float] | None
    options: solvers.Solver


class Client(Protocol):
    """What the inverter knows of a monomial."""

    name: str
    solvers: dict[str, Solver]


@dataclass(frozen=True)
class _Problem:
    """(Q Q^dagger + shift) x = source, for each shift or for none."""

    fermion: Fermion
    gauge: GaugeField
    source: Vector
    shifts: Sequence[float] | None
    guesses: Sequence[Vector]


class Inverter:
    def __init__(self, clock: Clock) -> None:
        self.entries: list[SolveEntry] = []
        self.on_solve: Callable[[SolveEntry], None] = lambda entry: None
        self._clock = clock
        self._counted_as: str | None = None
        self.multigrid = SharedMultigrid()
        self._earlier: dict[str, deque[Vector]] = {}
        self._nearby: dict[object, list[Vector]] = {}
        self._kept_as: str | None = None
        # The solvers of each operator are in a list, since a plug-in's options need not be hashable.
        self._bindings: weakref.WeakKeyDictionary[WilsonOperator, list[tuple[solvers.Solver, Binding]]] = (
            weakref.WeakKeyDictionary()
        )

    def begin_trajectory(self) -> list[SolveEntry]:
        """Start afresh, and return the list in which the trajectory's solves will be logged."""
        self.forget()
        self.entries = []
        return self.entries

    def forget(self) -> None:
        """Drop the set-ups and the earlier solutions, so that what follows does not depend on them."""
        self._earlier, self._nearby = {}, {}
        self._forget_set_ups()

    @contextmanager
    def counting_as(self, phase: str) -> Iterator[None]:
        """Log the solves under a phase of their own, apart from those that the chain needs."""
        self._counted_as = phase
        try:
            yield
        finally:
            self._counted_as = None

    @contextmanager
    def keeping_solutions(self, storage: str) -> Iterator[None]:
        """The solutions within this are the guesses of the same solves next, on the same or a nearby field.

        Unlike a history, they depend only on the present links, so the integrator stays reversible. A chain
        without multigrid keeps none, so that its memory does not grow with its monomials.
        """
        self._nearby, self._kept_as = {}, storage if self.multigrid.has_users else None
        try:
            yield
        finally:
            self._kept_as = None

    def tolerance(self, monomial: Client, phase: str, source: Vector) -> float:
        """The monomial's bound on the residual, as a relative and unsquared tolerance for this source."""
        solver = monomial.solvers[phase]
        norm = math.sqrt(dot(source, source))
        if not math.isfinite(norm):
            raise RunFailed(monomial.name, f"the source of its {phase} solve is not finite")
        return relative_tolerance(solver, norm)

    def solve(
        self,
        monomial: Client,
        phase: str,
        fermion: Fermion,
        gauge: GaugeField,
        source: Vector,
        shifts: Sequence[float] | None = None,
        tol: float | None = None,
    ) -> list[Vector]:
        """(Q Q^dagger + shift)^-1 source. A relative tolerance `tol` takes the place of the monomial's."""
        solver, refreshes = monomial.solvers[phase], self.multigrid.refreshes
        options = replace(solver.options, tol=tol or self.tolerance(monomial, phase, source))
        operator, earlier = fermion.operator(gauge), deque[Vector](maxlen=0)
        kind = monomial.name, fermion.quarks, *(shifts or ())
        if solver.history and self._counted_as != MONITOR:
            earlier = self._earlier.setdefault(monomial.name, deque(maxlen=solver.history))
        with self._clock.timing("solver set-up"):
            guess = chronological_guess(Normal(operator.schur), source, earlier)
            nearby = [] if self._kept_as else self._nearby.pop(kind, [])
            problem = _Problem(fermion, gauge, source, shifts, [guess] if guess else nearby)
            multigrid = self.multigrid.options_for(fermion, solver, shifts is not None)
            if multigrid and shifts and not small_shifts(fermion.couplings, shifts):
                # CG would take them all, so the set-up need not follow to this field.
                most = options.maxiter if isinstance(options, solvers.CG) else solvers.CG.maxiter
                solution = self._attempt(problem, solvers.CG(tol=options.tol, maxiter=most))
            elif multigrid:
                solution = self._by_multigrid(problem, options.tol, multigrid.maxiter, phase + monomial.name)
                if not solution.converged and multigrid is not solver.options:
                    solution = _in_turn(solution, self._attempt(replace(problem, guesses=()), options))
            else:
                solution = self._attempt(problem, options)
            self._clock.reassign(solution.seconds, SOLVER)
        entry: SolveEntry = {"monomial": monomial.name, "phase": self._counted_as or phase}
        entry |= _describe(solution, options.tol, shifts is not None)
        if self.multigrid.refreshes > refreshes:
            entry["refreshes"] = self.multigrid.refreshes - refreshes
        self.entries.append(entry)
        self.on_solve(entry)
        if not solution.converged:
            key = "ForcePrecision" if phase == DERIVATIVE else "AcceptancePrecision"
            reason = f"its {phase} solve has {describe_failure(solution, options, key)}"
            spinor = fermion.unpacked(gauge, source)
            raise SolveFailed(monomial.name, reason, entry, gauge, fermion.quarks, spinor, shifts, options)
        earlier.appendleft(solution.x[0])
        if self._kept_as and not solver.history:
            self._nearby[kind] = [x.at(self._kept_as) for x in solution.x]
        return solution.x

    def _by_multigrid(self, problem: _Problem, tol: float, maxiter: int, kind: str) -> Solution:
        """A solve that fails is tried once more after a new set-up. Only then may CG finish it."""

        def attempt(new_setup: bool) -> Solution:
            if new_setup:
                self._forget_set_ups()
            solver = self.multigrid.solver_for(problem.gauge, new_setup)
            solver = replace(solver, tol=tol, maxiter=maxiter, _leaves_stalls=not new_setup)
            return self._attempt(problem, solver)

        if self.multigrid.is_worn_out:
            return attempt(new_setup=True)
        first = attempt(new_setup=False)
        if not first.converged:
            first = replace(first, x=None)
            return _in_turn(first, attempt(new_setup=True))
        if first.iterations and problem.shifts is None:  # with shifts, the iterations are mostly CG's
            source = rest = problem.source
            for guess in problem.guesses:
                rest = source - problem.fermion.apply_q_q_dagger(problem.gauge, guess.at("double"))
            start = math.sqrt(dot(rest, rest) / dot(source, source))
            self.multigrid.count_solve(kind, first.iterations, first.true_residual / start)
        return first

    def _attempt(self, problem: _Problem, options: solvers.Solver) -> Solution:
        operator = problem.fermion.operator(problem.gauge)
        request = Request.checked(METHODS, options, problem.shifts, {})
        unlimited = replace(options, tol=solvers.Solver.tol, maxiter=solvers.Solver.maxiter)
        bindings = self._bindings.setdefault(operator, [])
        if (binding := next((each for solver, each in bindings if solver == unlimited), None)) is None:
            operator.space.backend.release_cached_memory()  # whose blocks may be too small for its vectors
            with operator.space.lock:
                binding = Binding(operator.schur.stencil, unlimited)
            bindings.append((unlimited, binding))
        # Multigrid's shifts take the most memory, in blocks of a size that little else asks for.
        is_largest = problem.shifts is not None and isinstance(options, Multigrid)
        with operator.space.backend.keeping_no_cache() if is_largest else nullcontext():
            return solve_packed(operator, binding, request, problem.source, problem.guesses)

    def _forget_set_ups(self) -> None:
        """An operator's compiled code holds on to a solver's set-up, so that code goes too. CG has none."""
        self.multigrid.forget()
        for operator, bindings in self._bindings.items():
            if any(type(solver) is not solvers.CG for solver, _ in bindings):
                operator.space.release()
        self._bindings.clear()


def _in_turn(failed: Solution, later: Solution) -> Solution:
    both = failed.followed_by(later)
    return replace(both, seconds=failed.seconds + later.seconds, work=failed.work + later.work)


def _describe(solution: Solution, tol: float, shifted: bool) -> SolveEntry:
    entry: SolveEntry = {
        "converged": solution.converged,
        "iterations": solution.iterations,
        "applications": list(solution.applications),
        "work": solution.work,
        "true_residual": solution.true_residual,
        "tol": tol,
        "seconds": round(solution.seconds, 6),
        "shifts": [describe_outcome(outcome) for outcome in solution.outcomes] if shifted else None,
    }
    if solution.iterations >= _HISTORY_FROM or not solution.converged:
        entry["history"] = describe_history(solution.history)
    return entry | ({"notes": list(solution.notes)} if solution.notes else {})
