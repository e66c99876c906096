"""Solving several `Problem`s in one run, so that they share gauge fields and the solvers' set-ups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.geometry.world import World
from lqcd.problems import provenance
from lqcd.problems.problem import Problem
from lqcd.problems.run import run
from lqcd.problems.settings import OPTION_PREFIX, SMEARING, SOLVER_FLAGS
from lqcd.records import FORMAT
from solvers.solver import Progress, SetupProgress, Solver

_OF_THE_FIELD = ("gauge", "lattice", "tile", "grid", "gauge_fingerprint")
# A set-up serves every value of these. Any other option may shape it, so it is made again when one changes.
_LATER_OPTIONS = (*SOLVER_FLAGS, "restart")
_OF_THE_SYSTEM = ("two_kappa_mu", "rho", "system", "seed", "guess", "shifts", *SMEARING)


def scan(
    problems: Sequence[Problem], world: World, progress: Progress | None, setting_up: SetupProgress
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the place of each problem and its record, in the order that lets them share most. Collective.

    A problem that cannot be solved gets a record with its `error`, and the others still run.
    """
    order = sorted(range(len(problems)), key=lambda k: _sharing_order(problems[k]))
    for _, on_one_field in groupby(order, lambda k: _field_key(problems[k])):
        gauge: GaugeField | None = None
        for _, with_one_setup in groupby(on_one_field, lambda k: _setup_key(problems[k])):
            setup: _Setup | None = None
            for place in with_one_setup:
                problem = problems[place]
                solver = setup.solver_for(problem) if setup else None
                try:
                    done = run(problem, world, progress, setting_up, gauge, solver)
                except (InputError, OSError, MemoryError) as error:
                    if world.size > 1 and not isinstance(error, InputError):
                        raise  # the other ranks may not have failed, and would wait for this one
                    yield place, _failed(problem, error)
                    continue
                gauge, record = done.gauge, done.record
                record["notes"] += setup.notes_for(problem) if setup else []
                if setup is None and done.method != done.method.unprepared():
                    setup = _Setup(problem, done.method)
                del done  # its solutions need not wait in memory for the next solve
                yield place, record


class _Setup:
    """A prepared solver, and the masses for which it was prepared."""

    def __init__(self, problem: Problem, solver: Solver) -> None:
        self._couplings, self._solver = problem.couplings, solver

    def solver_for(self, problem: Problem) -> Solver:
        options = vars(problem.method)
        return replace(self._solver, **{name: options[name] for name in _LATER_OPTIONS if name in options})

    def notes_for(self, problem: Problem) -> list[str]:
        made_for = self._couplings
        if problem.couplings == made_for:
            return []
        rho = f" and rho {made_for.rho:g}" * bool(made_for.rho or problem.rho)
        return [f"the solver's set-up is that of the scan's case with two_kappa_mu {made_for.twist:g}{rho}"]


def _field_key(problem: Problem) -> str:
    return repr([getattr(problem, name) for name in _OF_THE_FIELD])


def _setup_key(problem: Problem) -> str:
    free = (*_OF_THE_SYSTEM, *_LATER_OPTIONS)
    shaping = {
        name: value
        for name, value in problem.inputs().items()
        if not name.startswith(("source", "smear", "ape")) and name not in free
        if name.removeprefix(OPTION_PREFIX) not in _LATER_OPTIONS
    }
    return repr(shaping)


def _sharing_order(problem: Problem) -> tuple[str, str, float]:
    """The lightest mass comes first, since its set-up serves the heavier ones best."""
    couplings = problem.couplings
    return _field_key(problem), _setup_key(problem), abs(couplings.twist) + abs(couplings.rho)


def _failed(problem: Problem, error: Exception) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "converged": False,
        "stop_reason": "error",
        "error": str(error) or "out of memory",
        "iterations": 0,
        **dict.fromkeys(("true_residual", "work", "seconds", "solver_setup_seconds", "history")),
        "notes": [],
        "inputs": problem.inputs(),
        "code": provenance.code(),
    }
