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
from lqcd.hmc.settings import REVERSIBILITY, MonomialSettings, Quarks
from lqcd.problems.run import describe_history, describe_outcome
from lqcd.solving.solve import Solution, solve
from solvers import CG, NotConverged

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
        self._going_back = False

    @contextmanager
    def going_back(self) -> Iterator[None]:
        """Count the solves apart, as those of the reversibility check."""
        self._going_back = True
        try:
            yield
        finally:
            self._going_back = False

    def tolerance(self, monomial: MonomialSettings, phase: str, source: Array) -> float:
        """Relative to the source, and not squared."""
        solver = monomial.solvers[phase]
        scale = 1.0 if solver.relative else self._fields.norm(source)
        if not math.isfinite(scale):
            raise RunFailed(monomial.name, f"the source of its {phase} solve is not finite")
        residual = math.sqrt(solver.residual2)
        return residual / scale if residual < _LOOSEST * scale else _LOOSEST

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
                solution, reason = failure.solution, f"its {phase} solve has {_in_input_words(failure)}"
            self._clock.reassign(solution.seconds, SOLVER)
        entry = {"monomial": monomial.name, "phase": REVERSIBILITY if self._going_back else phase}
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


def _in_input_words(failure: NotConverged) -> str:
    keys = "ForcePrecision or AcceptancePrecision"
    return (
        str(failure)
        .replace("raise maxiter", "raise MaxSolverIterations")
        .replace("loosen tol", f"loosen {keys}")
    )
