"""The solves of an HMC: their tolerances, their entries in the log, and their failure."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from lqcd.device.backend import Array
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.hmc.clock import SOLVER, Clock
from lqcd.hmc.fermion import Fermion
from lqcd.hmc.settings import DERIVATIVE, MonomialSettings, Quarks, Solver
from lqcd.problems.run import describe_history, describe_outcome
from lqcd.solving.solve import Solution, solve
from solvers import CG, NotConverged
from solvers.result import Report

Entry = dict[str, Any]

_LOOSEST = 0.5  # a source that is already below an absolute tolerance still needs a valid one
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
    entry: Entry
    gauge: GaugeField
    quarks: Quarks
    source: Array
    shifts: Sequence[float] | None
    options: CG


class Inverter:
    def __init__(self, fields: GaugeAlgebra, clock: Clock) -> None:
        self.entries: list[Entry] = []
        self.on_solve: Callable[[Entry], None] = lambda entry: None
        self._fields, self._clock = fields, clock
        self._counted_as: str | None = None

    @contextmanager
    def counting_as(self, phase: str) -> Iterator[None]:
        """Log the solves under a phase of their own, apart from those that the chain needs."""
        self._counted_as = phase
        try:
            yield
        finally:
            self._counted_as = None

    def tolerance(self, monomial: MonomialSettings, phase: str, source: Array) -> float:
        """Relative to the source, and not squared."""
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
    ) -> Array:
        """(Q Q^dagger + shift)^-1 source."""
        options = replace(monomial.solvers[phase].options, tol=self.tolerance(monomial, phase, source))
        operator, reason = fermion.on(gauge), None
        with self._clock.timing("solver set-up"):
            try:
                solution = solve(operator, source, shifts=shifts, **vars(options))
            except NotConverged as failure:
                assert isinstance(failure.solution, Solution)
                solution = failure.solution
                key = "ForcePrecision" if phase == DERIVATIVE else "AcceptancePrecision"
                reason = f"its {phase} solve has {describe_failure(solution, key)}"
            self._clock.reassign(solution.seconds, SOLVER)
        entry = {"monomial": monomial.name, "phase": self._counted_as or phase}
        entry |= _describe(solution, options.tol, shifts is not None)
        self.entries.append(entry)
        self.on_solve(entry)
        if reason is not None:
            raise SolveFailed(monomial.name, reason, entry, gauge, fermion.quarks, source, shifts, options)
        return solution.x


def _describe(solution: Solution, tol: float, shifted: bool) -> Entry:
    entry: Entry = {
        "converged": solution.converged,
        "iterations": solution.iterations,
        "true_residual": solution.true_residual,
        "tol": tol,
        "seconds": round(solution.seconds, 6),
        "shifts": [describe_outcome(outcome) for outcome in solution.outcomes] if shifted else None,
    }
    if solution.iterations >= _HISTORY_FROM or not solution.converged:
        entry["history"] = describe_history(solution.history)
    return entry


def relative_tolerance(solver: Solver, source_norm: float) -> float:
    residual, scale = math.sqrt(solver.residual2), 1.0 if solver.relative else source_norm
    return residual / scale if residual < _LOOSEST * scale else _LOOSEST


def describe_failure(report: Report, precision_key: str) -> str:
    """With advice in the keys of an input file."""
    advice = {
        "maxiter": "the iteration limit was reached; raise MaxSolverIterations",
        "stagnated": f"the true residual stopped falling; loosen {precision_key}, or try another "
        "UseSloppyPrecision or Recurrence",
        "breakdown": "the iteration broke down; use a higher UseSloppyPrecision or another Recurrence",
    }
    return (
        f"not converged: the true residual is {report.true_residual:.3g} after {report.iterations} "
        f"iterations; {advice[report.stop_reason]}"
    )
