"""The solves of an HMC: their tolerances, their entries in the log, and their failure."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import solvers
from lqcd.device.backend import Array
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.hmc.actions.fermion import Fermion
from lqcd.hmc.actions.shared_multigrid import SharedMultigrid
from lqcd.hmc.clock import SOLVER, Clock
from lqcd.hmc.settings import DERIVATIVE, MONITOR, MonomialSettings
from lqcd.multigrid.solver import Multigrid
from lqcd.problems.describing import describe_history, describe_outcome
from lqcd.solving.guessing import EarlierSolutions
from lqcd.solving.solve import Solution, attempt
from lqcd.tmlqcd.settings import Quarks, describe_failure, relative_tolerance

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


class Inverter:
    def __init__(self, fields: GaugeAlgebra, clock: Clock) -> None:
        self.entries: list[SolveEntry] = []
        self.on_solve: Callable[[SolveEntry], None] = lambda entry: None
        self._fields, self._clock = fields, clock
        self._counted_as: str | None = None
        self.multigrid = SharedMultigrid()
        self._earlier: dict[str, EarlierSolutions] = {}
        self._used: set[Fermion] = set()

    def begin_trajectory(self) -> list[SolveEntry]:
        """Start afresh, and return the list in which the trajectory's solves will be logged."""
        self.forget()
        self.entries = []
        return self.entries

    def forget(self) -> None:
        """Drop the set-ups and the earlier solutions, so that what follows does not depend on them."""
        self.multigrid.forget()
        self._earlier, self._used = {}, set()

    @contextmanager
    def counting_as(self, phase: str) -> Iterator[None]:
        """Log the solves under a phase of their own, apart from those that the chain needs."""
        self._counted_as = phase
        try:
            yield
        finally:
            self._counted_as = None

    def tolerance(self, monomial: MonomialSettings, phase: str, source: Array) -> float:
        """The monomial's bound on the residual, as a relative and unsquared tolerance for this source."""
        solver = monomial.solvers[phase]
        norm = 1.0 if solver.relative else self._fields.norm(source)
        if not math.isfinite(norm):
            raise RunFailed(monomial.name, f"the source of its {phase} solve is not finite")
        return relative_tolerance(solver, norm)

    def solve(
        self,
        monomial: MonomialSettings,
        phase: str,
        fermion: Fermion,
        gauge: GaugeField,
        source: Array,
        shifts: Sequence[float] | None = None,
        tol: float | None = None,
    ) -> Array:
        """(Q Q^dagger + shift)^-1 source. A relative tolerance `tol` takes the place of the monomial's."""
        options = replace(monomial.solvers[phase].options, tol=tol or self.tolerance(monomial, phase, source))
        operator = fermion.operator(gauge) if fermion in self._used else fermion.without_setup(gauge)
        self._used.add(fermion)
        length = monomial.solvers[phase].history * (self._counted_as != MONITOR)
        earlier = self._earlier.setdefault(monomial.name, EarlierSolutions(length)) if length else None
        refreshes = self.multigrid.refreshes
        with self._clock.timing("solver set-up"):
            guess = earlier and earlier.guess(operator, source)
            if isinstance(options, Multigrid):
                solution = self._by_multigrid(options, fermion, gauge, source, guess, phase + monomial.name)
            else:
                solution = attempt(operator, source, solver=options, guess=guess, shifts=shifts)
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
            raise SolveFailed(monomial.name, reason, entry, gauge, fermion.quarks, source, shifts, options)
        if earlier:
            earlier.add(operator, solution.x)
        return solution.x

    def _by_multigrid(
        self, options: Multigrid, fermion: Fermion, gauge: GaugeField, source: Array, guess: Array, kind: str
    ) -> Solution:
        """A solve that fails is tried once more after a new set-up."""
        solver = self.multigrid.solver_for(options, gauge)
        first = attempt(fermion.operator(gauge), source, solver=solver, guess=guess)
        if first.converged:
            if first.iterations:
                rest = source if guess is None else source - fermion.apply_q_q_dagger(gauge, guess)
                start = self._fields.norm(rest) / self._fields.norm(source)
                self.multigrid.count_solve(kind, first.iterations, first.true_residual / start)
            return first
        solver = self.multigrid.solver_for(options, gauge, new_setup=True)
        second = first.followed_by(attempt(fermion.operator(gauge), source, solver=solver, guess=guess))
        return replace(second, seconds=first.seconds + second.seconds)


def _describe(solution: Solution, tol: float, shifted: bool) -> SolveEntry:
    entry: SolveEntry = {
        "converged": solution.converged,
        "iterations": solution.iterations,
        "applications": list(solution.applications),
        "true_residual": solution.true_residual,
        "tol": tol,
        "seconds": round(solution.seconds, 6),
        "shifts": [describe_outcome(outcome) for outcome in solution.outcomes] if shifted else None,
    }
    if solution.iterations >= _HISTORY_FROM or not solution.converged:
        entry["history"] = describe_history(solution.history)
    return entry | ({"notes": list(solution.notes)} if solution.notes else {})
