"""A suite of problems, and the check of their counts against a committed baseline."""

import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.files import require_writable, strict_json, write_text
from lqcd.problems.problem import Problem
from lqcd.problems.run import run
from lqcd.records import OUTCOME_LAYOUT, SETTING_LAYOUT, read_document, require_format, require_layout
from lqcd.track.comparison import THRESHOLD, Comparison, Pair, require_threshold
from lqcd.track.sources import record_run

SUITE_FORMAT = 1
BASELINE_FORMAT = 1

_SUITE_LAYOUT = {"problems": dict, "common?": dict}
_KEPT_OF_RECORD = ("converged", "iterations", "shifts", "inputs", "code", "environment")
_KEPT_OF_SHIFT = ("shift", "converged", "iterations", "refinement_iterations")


@dataclass(frozen=True)
class Case:
    """A problem stated by its flags alone, so that a changed default changes it."""

    name: str
    flags: dict[str, Any]
    threshold: float


def default_suite() -> Path:
    """That of the working folder, or else of the checkout that this code is in."""
    for root in (Path(), Path(__file__).parents[2]):
        if (path := root / "runs" / "suite.toml").is_file():
            return path
    raise InputError("there is no runs/suite.toml here: run in a checkout of lqcd, or name a suite")


def read_suite(path: Path, only: Collection[str] = ()) -> list[Case]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not a suite: {error}") from None
    require_format(document, str(path), "suite", SUITE_FORMAT)
    require_layout(document, _SUITE_LAYOUT, f"{path} is not a suite")
    if strays := sorted(document.keys() - {"format", "common", "problems"}):
        raise InputError(f"{path}: {strays[0]} belongs under [common] or [problems.NAME]")
    problems = document["problems"]
    if not problems:
        raise InputError(f"{path} has no problems")
    if missing := sorted(set(only) - problems.keys()):
        raise InputError(f"{path} has no problem {missing[0]!r}; it has {', '.join(problems)}")
    common = document.get("common", {})
    return [_case(path, name, common, table) for name, table in problems.items() if not only or name in only]


def _case(path: Path, name: str, common: Mapping[str, Any], table: Any) -> Case:
    require_layout(table, {"threshold?": float}, f"{path}, problem {name}")
    require_layout(common, {"threshold?": float}, f"{path}, [common]")
    flags = {key.replace("-", "_"): value for key, value in (*common.items(), *table.items())}
    threshold = flags.pop("threshold", THRESHOLD)
    for key in _file_keys(flags):
        flags[key] = str((path.parent / str(flags[key])).absolute())
    try:
        require_threshold(threshold, "threshold")
        Problem.resolve(flags)
    except InputError as error:
        raise InputError(f"{path}, problem {name}: {error}") from None
    return Case(name, flags, threshold)


def _file_keys(flags: Mapping[str, Any]) -> list[str]:
    return [key for key in ("gauge", "source") if flags.get(key) not in (None, "noise", "point")]


def baseline_path(suite: Path) -> Path:
    return suite.with_suffix(".baseline.json")


def check(
    suite: Path, only: Collection[str] = (), progress: Callable[[str], object] = lambda name: None
) -> Comparison:
    """Solve the suite's problems and compare them with its baseline."""
    cases, baseline = read_suite(suite, only), _read_baseline(suite)
    if missing := [case.name for case in cases if case.name not in baseline]:
        raise InputError(f"{baseline_path(suite)} has no count for {missing[0]}: add it with --update")
    pairs = []
    for case in cases:
        old, new = baseline[case.name], _solve(case, progress)
        pair = Pair.of(record_run(old, suite, case.name), record_run(new, suite, case.name), case.threshold)
        if pair.old.series.keys() != pair.new.series.keys():
            raise InputError(f"{case.name} has other shifts than its baseline: accept that with --update")
        pairs.append(pair)
    return Comparison(pairs, always_label=True)


def update_baseline(
    suite: Path, only: Collection[str] = (), progress: Callable[[str], object] = lambda name: None
) -> dict[str, Any]:
    """Accept today's counts. Returns each problem's old and new iterations."""
    cases, path = read_suite(suite, only), baseline_path(suite)
    require_writable(path)
    old = _read_baseline(suite)
    new = dict(old) if only else {}
    for case in cases:
        record = _solve(case, progress)
        if not record["converged"]:
            raise InputError(
                f"{case.name} does not converge, so it cannot be a baseline; {path} is unchanged"
            )
        new[case.name] = _baseline_entry(record, suite.parent)
    write_text(path, strict_json({"format": BASELINE_FORMAT, "problems": new}) + "\n")
    counts = [
        {
            "name": case.name,
            "old": old.get(case.name, {}).get("iterations"),
            "new": new[case.name]["iterations"],
        }
        for case in cases
    ]
    return {"baseline": str(path), "problems": counts}


def _solve(case: Case, progress: Callable[[str], object]) -> dict[str, Any]:
    record = run(Problem.resolve(case.flags)).record
    progress(case.name)
    return record


def _read_baseline(suite: Path) -> dict[str, Any]:
    path = baseline_path(suite)
    if not path.exists():
        return {}
    problems = read_document(path, "baseline", BASELINE_FORMAT, {"problems": dict})["problems"]
    for name, entry in problems.items():
        require_layout(entry, OUTCOME_LAYOUT | SETTING_LAYOUT, f"{path} is damaged at {name}")
    return problems


def _baseline_entry(record: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """What a verdict and its cause need: no times, and no path that is true of one checkout only."""
    entry = {key: record[key] for key in _KEPT_OF_RECORD}
    inputs = record["inputs"]
    entry["inputs"] = inputs | {key: os.path.relpath(inputs[key], folder) for key in _file_keys(inputs)}
    entry["shifts"] = record["shifts"] and [
        {key: shift[key] for key in _KEPT_OF_SHIFT} for shift in record["shifts"]
    ]
    return entry
