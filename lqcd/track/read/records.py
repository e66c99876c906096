"""Reading a record of lqcd-solve as a run, and storing the run of another program as a record."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from lqcd.errors import InputError
from lqcd.records import FORMAT, LoggedSolve, Mass, Outcome, Record, checked
from lqcd.track.read.record_inputs import IMPLIED, MACHINE_INPUTS, explicit_inputs, method_with_options
from lqcd.track.runs import PASS, Details, Part, Run, Solve, mass, refinement

MOST_LOGGED = 100_000

_CG_APPLICATIONS = 2
_SHOWN_INPUTS = ("kappa", "two_kappa_mu", "two_kappa_mubar", "rho", "seed")


def record_run(document: Mapping[str, Any], path: Path, histories: bool = False) -> Run:
    record = checked(document, Record, f"{path} is damaged or not a record")
    run = Run(path, "record", record.problem or _label(record), record.problem or "", error=record.error)
    if record.logged is not None:
        run.kind, run.inputs = "log", record.inputs
        run.code, run.environment = record.code or {}, record.environment or {}
        add_solves(run, *_logged_solves(record.logged))
        return run
    inputs = IMPLIED | explicit_inputs(record.inputs)
    set_provenance(run, inputs, record.code, record.environment)
    method = method_with_options(inputs)
    if record.masses:
        add_solves(run, *_mass_solves(record, method))
    else:
        shifts = [shift.shift for shift in record.shifts or []]
        add_solves(run, outcome_solve(record, method, shifts, histories))
    return run


def set_provenance(
    run: Run, inputs: Mapping[str, Any], code: dict[str, Any] | None, environment: dict[str, Any] | None
) -> None:
    run.inputs = {name: value for name, value in inputs.items() if name not in MACHINE_INPUTS}
    run.code = code or {}
    if environment:
        run.environment = {name: inputs[name] for name in MACHINE_INPUTS if name in inputs} | environment


def outcome_solve(outcome: Outcome, method: str, shift_names: Sequence[float], histories: bool) -> Solve:
    parts: list[Part] = [("", outcome.iterations, outcome.converged)]
    details = Details(outcome.history if histories else None, method=method, work=outcome.work)
    if outcome.shifts:
        refinements = [
            (refinement(name), shift.refinement_iterations, shift.converged)
            for name, shift in zip(shift_names, outcome.shifts, strict=True)
        ]
        blamed_on_a_shift = not all(converged for _, _, converged in refinements)
        in_pass = outcome.iterations - sum(iterations for _, iterations, _ in refinements)
        parts = [(PASS, max(in_pass, 0), outcome.converged or blamed_on_a_shift), *refinements]
    else:
        details.applications = _applications(outcome, method)
    return Solve(parts, seconds=_or_nan(outcome.seconds), details=details)


def add_solves(run: Run, *solves: Solve) -> None:
    try:
        run.add(*solves)
    except OverflowError:
        raise InputError(f"{run.path} is damaged: it has a count above 2^31") from None


def log_record(run: Run) -> dict[str, Any]:
    """A record that holds every solve of a log."""
    run.add(*run.nameless)
    run.nameless = []
    if sum(map(len, run.series.values())) > MOST_LOGGED:
        raise InputError(f"{run.path} has more than {MOST_LOGGED} solves, which is too many to store")
    logged = []
    for kind, series in run.series.items():
        checks = dict(zip(series.checked, zip(series.residues, series.targets, strict=True), strict=True))
        for row, position in enumerate(series.position):
            outcome = series.iterations[row], bool(series.converged[row])
            reals = (series.seconds[row], *checks.get(row, (math.nan, math.nan)))
            rounded = [float(f"{real:.6g}") if math.isfinite(real) else None for real in reals]
            logged.append(LoggedSolve(position, series.trajectory[row], *kind, *outcome, *rounded))
    return {
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "converged": not run.error and not run.failed_solves,
        "iterations": run.iterations,
        "error": run.error,
        "inputs": run.inputs or {},
        "code": run.code,
        "environment": run.environment,
        "logged": msgspec.to_builtins(sorted(logged, key=lambda solve: solve.position)),
    }


def _logged_solves(logged: Sequence[LoggedSolve]) -> Iterator[Solve]:
    for _, group in groupby(logged, lambda solve: solve.position):
        first, *others = group
        yield Solve(
            [(each.part, each.iterations, each.converged) for each in (first, *others)],
            first.trajectory,
            (first.monomial, first.phase),
            _or_nan(first.seconds),
            None if first.residue is None else Details(check=(first.residue, _or_nan(first.target))),
        )


def _mass_solves(record: Record, method: str) -> Iterator[Solve]:
    for each in record.masses or []:
        yield Solve(
            [(mass(each.two_kappa_mu), each.iterations, each.converged)],
            seconds=_or_nan(each.seconds),
            details=Details(method=method, applications=_applications(each, method), work=each.work),
        )


def _applications(outcome: Outcome | Mass, method: str) -> int | None:
    if outcome.applications:
        return outcome.applications[0]
    return _CG_APPLICATIONS * outcome.iterations if method == "cg" else None


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _label(record: Record) -> str:
    inputs = record.inputs
    words = ["x".join(map(str, record.lattice or [])), str(inputs.get("system") or "")]
    for name in _SHOWN_INPUTS:
        if isinstance(value := inputs.get(name), int | float) and value:
            words.append(f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}")
    return " ".join(filter(None, words))
