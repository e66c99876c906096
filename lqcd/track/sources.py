"""From a path to runs: a record, a folder of records, an lqcd-hmc output folder, or a log."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.io.tmlqcd_input import InputFile, read_input
from lqcd.records import OUTCOME_LAYOUT, SETTING_LAYOUT, read_document, read_record, require_layout
from lqcd.track.input_settings import flatten, iteration_limits
from lqcd.track.logs import read_log
from lqcd.track.model import NO_TRAJECTORY, PASS, Part, Run, Solve, refinement

Progress = Callable[[int], object]

HMC_FORMAT = 1
MACHINE_INPUTS = ("backend", "grid", "transport")
"""Flags that say where a solve runs, and so count as its environment."""

_HMC_SOLVE_LAYOUT = OUTCOME_LAYOUT | {"trajectory": int, "monomial": str, "phase": str}


def read_versions(
    paths: Sequence[Path],
    input_paths: Sequence[Path | None],
    histories: bool = False,
    progress: Progress = lambda characters: None,
) -> list[list[Run]]:
    """The runs in each path. `input_paths` has a tmLQCD input file, or None, for each."""
    files = [read_input(path) if path else None for path in input_paths]
    first = next(filter(None, files), None)
    versions = []
    for path, file in zip(paths, files, strict=True):
        runs = _read(Path(path), file, histories, progress)
        if file:
            runs[0].inputs = flatten(file, like=first)
        versions.append(runs)
    return versions


def record_run(record: Mapping[str, Any], path: Path, label: str | None = None) -> Run:
    run = _described(Run(path, "record"), record)
    run.label = _problem_label(record) if label is None else label
    shifts = [float(shift["shift"]) for shift in record.get("shifts") or []]
    _add(run, "", "", _solve(record, shifts, NO_TRAJECTORY, history=True))
    return run


def _read(path: Path, file: InputFile | None, histories: bool, progress: Progress) -> list[Run]:
    if not path.is_dir() and not _is_json(path):
        run = read_log(path, iteration_limits(file) if file else None, histories, progress)
        if not run.series and not run.nameless:
            raise InputError(f"{path} has no solves: it is neither a record nor a QUDA or tmLQCD log of any")
        return [run]
    if file:
        raise InputError(f"{path} holds its own inputs: an input file goes only with a log")
    if not path.is_dir():
        return [record_run(read_record(path), path)]
    if (path / "solves.jsonl").exists() or ((path / "run.json").exists() and (path / "output.data").exists()):
        return [_hmc_run(path, histories, progress)]
    dated = []
    for member in sorted(path.glob("[!.]*.json")):
        record = read_record(member)
        dated.append((record.get("created") or "", record_run(_trimmed(record, histories), member)))
    if not dated:
        raise InputError(f"{path} has no solves: it holds no records (*.json) and no lqcd-hmc output")
    return [run for _, run in sorted(dated, key=lambda pair: pair[0])]


def _trimmed(record: dict[str, Any], histories: bool) -> dict[str, Any]:
    return record if histories else record | {"history": None}


def _is_json(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        return True
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(256).lstrip().startswith("{")


def _hmc_run(folder: Path, histories: bool, progress: Progress) -> Run:
    description = read_document(folder / "run.json", "run description", HMC_FORMAT, SETTING_LAYOUT)
    run = _described(Run(folder, "hmc"), description)
    path = folder / "solves.jsonl"
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            progress(len(line))
            if not line.strip():
                continue
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError):
                if any(later.strip() for later in file):
                    raise InputError(f"{path}, line {number} is damaged: it is not JSON") from None
                run.notes.append(f"the last line of {path} is cut off")
                break
            if isinstance(entry, dict):
                entry = _trimmed(entry, histories)
            require_layout(entry, _HMC_SOLVE_LAYOUT, f"{path}, line {number} is damaged")
            # The shifts' values follow from the spectral range, so their numbers are what stays the same.
            shifts = range(len(entry.get("shifts") or []))
            _add(
                run, entry["monomial"], entry["phase"], _solve(entry, shifts, entry["trajectory"], histories)
            )
    if not run.series:
        raise InputError(f"{folder} has no solves")
    return run


def _described(run: Run, document: Mapping[str, Any]) -> Run:
    inputs = {name.lower(): value for name, value in document["inputs"].items()}
    machine = {name: inputs.pop(name) for name in MACHINE_INPUTS if name in inputs}
    run.inputs, run.code = inputs, dict(document.get("code") or {})
    run.environment = machine | document["environment"] if document.get("environment") else {}
    return run


def _solve(outcome: Mapping[str, Any], shift_names: Sequence[float], trajectory: int, history: bool) -> Solve:
    parts: list[Part] = [("", outcome["iterations"], outcome["converged"])]
    if shifts := outcome.get("shifts"):
        refinements = [
            (refinement(name), shift["refinement_iterations"], shift["converged"])
            for name, shift in zip(shift_names, shifts, strict=True)
        ]
        blamed_on_a_shift = not all(converged for _, _, converged in refinements)
        in_pass = outcome["iterations"] - sum(iterations for _, iterations, _ in refinements)
        parts = [(PASS, max(in_pass, 0), outcome["converged"] or blamed_on_a_shift), *refinements]
    seconds = outcome.get("seconds")
    return Solve(
        parts,
        math.nan if seconds is None else seconds,
        trajectory,
        outcome.get("history") if history else None,
    )


def _add(run: Run, monomial: str, phase: str, solve: Solve) -> None:
    try:
        run.add(monomial, phase, solve)
    except OverflowError:
        raise InputError(f"{run.path} is damaged: it has a count above 2^31") from None


def _problem_label(record: Mapping[str, Any]) -> str:
    inputs = record["inputs"]
    words = ["x".join(map(str, record.get("lattice") or [])), str(inputs.get("system") or "")]
    shown = ("kappa", "two_kappa_mu", "two_kappa_mubar", "rho", "seed")
    words += [
        f"{name}={inputs[name]:g}"
        for name in shown
        if isinstance(inputs.get(name), int | float) and inputs[name]
    ]
    return " ".join(filter(None, words))
