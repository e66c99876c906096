"""Turning solutions into the keys of a record."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from lqcd.measure.mesons import correlators
from lqcd.problems.problem import Problem
from lqcd.solving.solve import Solution
from lqcd.wilson.dirac import WilsonOperator
from solvers.result import History, Outcome, Report

_HISTORY_POINTS = 2000


def describe_solutions(
    problem: Problem, operator: WilsonOperator, solutions: Sequence[Solution]
) -> dict[str, Any]:
    """The keys for one solution for each mass. With several, the top level has their totals. Collective."""
    each = [_describe(problem, operator, solution) for solution in solutions]
    if not problem.masses:
        return each[0] | {"masses": None}
    outcomes = tuple(outcome for solution in solutions for outcome in solution.outcomes)
    whole = Report(outcomes=outcomes, iterations=sum(s.iterations for s in solutions), history=History())
    summed = ("refinement_iterations", "work", "seconds", "solution_norm2")
    totals = {name: sum(part[name] for part in each) for name in summed}
    totals["notes"] = list(dict.fromkeys(note for solution in solutions for note in solution.notes))
    totals["applications"] = [*map(sum, zip_longest(*(s.applications for s in solutions), fillvalue=0))]
    masses = [{"two_kappa_mu": mass} | part for mass, part in zip(problem.masses, each, strict=True)]
    return dict.fromkeys(each[0]) | _verdict(whole) | totals | {"masses": masses}


def _describe(problem: Problem, operator: WilsonOperator, solution: Solution) -> dict[str, Any]:
    lattice, outcomes = operator.lattice, [describe_outcome(outcome) for outcome in solution.outcomes]
    keys = _verdict(solution) | {
        "refinement_iterations": sum(outcome.refinement_iterations for outcome in solution.outcomes),
        "notes": list(solution.notes),
        "applications": list(solution.applications),
        "work": solution.work,
        "seconds": max(lattice.world.gather(solution.seconds)),
        "shifts": outcomes if problem.shifts else None,
        "sources": outcomes if len(outcomes) > 1 and not problem.shifts else None,
    }
    time = problem.source_site[3] if problem.source_site else problem.source_time
    if time is None:
        norm2 = lattice.world.sum(float(np.vdot(solution.x, solution.x).real))
        return keys | {"solution_norm2": norm2, "pion_correlator": None, "correlators": None}
    found = correlators(operator, solution.x, time)
    slices = found.pp * math.prod(lattice.dims[:3]) / 2
    return keys | {
        "solution_norm2": float(slices.sum()),
        "pion_correlator": ((2 * problem.kappa) ** 2 * slices).tolist() if problem.source_site else None,
        "correlators": {"PP": found.pp.tolist(), "PA": found.pa.tolist(), "PV": found.pv.tolist()},
    }


def _verdict(report: Report | Outcome) -> dict[str, Any]:
    return {
        name: getattr(report, name) for name in ("converged", "stop_reason", "iterations", "true_residual")
    }


def describe_outcome(outcome: Outcome) -> dict[str, Any]:
    keys = _verdict(outcome) | {"refinement_iterations": outcome.refinement_iterations}
    if outcome.shift is None:
        return keys
    return {"shift": outcome.shift} | keys | {"precisions": list(outcome.precisions)}


def describe_history(history: History) -> dict[str, Any]:
    """The residuals are thinned evenly and rounded, so that a record stays small."""
    *earlier, last = history.iterated
    kept = [*earlier[:: math.ceil(len(history.iterated) / _HISTORY_POINTS)], last]
    return {
        "iterations": [iteration for iteration, _ in kept],
        "residuals": [float(f"{residual:.6g}") for _, residual in kept],
        "updates": [
            {"iteration": iteration, "residual": residual} for iteration, residual in history.updates
        ],
    }
