"""Labelling records by the settings in which they differ, as lqcd-solve --scan labels its cases."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lqcd.problems.settings import OPTION_PREFIX, SOLVER_FLAGS
from lqcd.track.judge.changes import changes_between
from lqcd.track.read.record_inputs import DERIVED_INPUTS, method_name, names_a_file
from lqcd.track.runs import Run


def labelled_by_settings(named: Sequence[tuple[str, Run]]) -> list[tuple[str, Run]]:
    """A run keeps its name beside its settings only if those do not tell it from the others."""
    runs = [run for _, run in named]
    if any(run.kind != "record" for run in runs):
        return list(named)
    keys = _differing_settings(runs)
    labels = [_label(run.inputs or {}, keys) for run in runs]
    commits = [str(run.code.get("commit") or "")[:7] for run in runs]
    if len(set(commits)) > 1:
        labels = [
            f"{label} at {at}" if label and at else label for label, at in zip(labels, commits, strict=True)
        ]
    uses = Counter(labels)
    return [
        (name if not label else label if uses[label] == 1 else f"{label} ({name})", run)
        for label, (name, run) in zip(labels, named, strict=True)
    ]


def _differing_settings(runs: Sequence[Run]) -> list[str]:
    """Each method has its own options and defaults, so those count only between runs of one method."""
    first_by_method: dict[str, Run] = {}
    keys: list[str] = []
    for run in runs:
        keys += [key for key in changes_between(runs[0], run).inputs if not _is_an_option(key)]
        first = first_by_method.setdefault(method_name((run.inputs or {}).get("solver")), run)
        keys += changes_between(first, run).inputs
    return [key for key in dict.fromkeys(keys) if key not in DERIVED_INPUTS]


def _is_an_option(key: str) -> bool:
    return key.startswith(OPTION_PREFIX) or (key in SOLVER_FLAGS and key != "tol")


def _label(inputs: dict[str, Any], keys: Sequence[str]) -> str:
    given = [key for key in keys if inputs.get(key) is not None]
    return ", ".join(f"{key.removeprefix(OPTION_PREFIX)}={_text(key, inputs[key])}" for key in given)


def _text(key: str, value: Any) -> str:
    if isinstance(value, list):
        return ",".join(_text(key, each) for each in value)
    return (
        Path(value).name
        if names_a_file(key, value)
        else f"{value:g}"
        if isinstance(value, float)
        else str(value)
    )
