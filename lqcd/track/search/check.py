"""Running the problems of a suite, and comparing their counts with its baseline or storing them there."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from lqcd.errors import InputError
from lqcd.files import require_writable, strict_json, write_text
from lqcd.io.outputs import json_with_keys
from lqcd.problems.problem import Problem
from lqcd.problems.run import run
from lqcd.records import Record, add_record, checked, read_document
from lqcd.track.judge.comparison import Comparison
from lqcd.track.judge.partners import name_last_solves
from lqcd.track.judge.run_verdict import RunPair
from lqcd.track.read.record_inputs import names_a_file
from lqcd.track.read.records import log_record, record_run
from lqcd.track.runs import Run
from lqcd.track.search.git import commit_state
from lqcd.track.search.kept_runs import Job, KeptRuns, Place, digest, kept_runs
from lqcd.track.search.suite import Case
from lqcd.track.search.user_command import Command

FORMAT = 1
BASELINE = json_with_keys("a baseline", "format", "problems")

_KEPT = (
    "converged",
    "iterations",
    "applications",
    "work",
    "seconds",
    "shifts",
    "masses",
    "inputs",
    "code",
    "environment",
)
_KEPT_OF_COMMAND = ("error", "logged")
_KEPT_OF_SHIFT = ("shift", "converged", "iterations", "refinement_iterations")


class _Baseline(Struct):
    problems: dict[str, dict[str, Any]]


def baseline_path(suite: Path) -> Path:
    return suite.with_suffix(".baseline.json")


@dataclass(frozen=True)
class Checker:
    suite: Path
    cases: Sequence[Case]
    history: Path | None = None
    """A folder to add each problem's record to."""
    work: Path | None = None
    progress: Callable[[str], object] = lambda name: None

    def check(self) -> Comparison:
        """Solve the problems and compare them with the baseline."""
        path, baseline = baseline_path(self.suite), self._baseline()
        if missing := [case.name for case in self.cases if case.name not in baseline]:
            raise InputError(f"{path} has no count for {missing[0]}: add it with --update")
        olds = {
            case.name: record_run(baseline[case.name] | {"problem": case.name}, path) for case in self.cases
        }
        if changed := [
            case.name for case in self.cases if (olds[case.name].kind == "log") != bool(case.command)
        ]:
            raise InputError(
                f"{changed[0]} is another kind of problem than its baseline: accept that with --update"
            )
        pairs = []
        for case, entry, origin in self._entries(olds):
            old, new = olds[case.name], record_run(entry | {"problem": case.name}, origin)
            # The command is the same as it was, so it must still do all its solves.
            pair = RunPair(old, new, replace(case.criteria, require_all=True))
            if not case.command and any(any(pair.unpaired(side)) for side in ("old", "new")):
                raise InputError(
                    f"{case.name} has other shifts or masses than its baseline: accept that with --update"
                )
            if case.command and pair.regressed:
                pair.notes.append(f"the log of {case.name} is {origin}")
            pairs.append(pair)
        return Comparison(pairs, always_label=True)

    def update(self, keep_others: bool = False, force: bool = False) -> dict[str, Any]:
        """Accept today's counts. Returns each problem's old and new iterations."""
        path = baseline_path(self.suite)
        old = {} if force and not keep_others else self._baseline()
        new = dict(old) if keep_others else {}
        counts = []
        for case, entry, origin in self._entries({}):
            if not entry["converged"]:
                fault = f"fails ({entry['error']})" if entry.get("error") else "does not converge"
                log = f"; see {origin}" if case.command else ""
                raise InputError(f"{case.name} {fault}, so it cannot be a baseline; {path} is unchanged{log}")
            new[case.name] = entry
            counts.append(
                {
                    "name": case.name,
                    "old": old.get(case.name, {}).get("iterations"),
                    "new": entry["iterations"],
                }
            )
        write_text(path, strict_json({"format": FORMAT, "problems": new}) + "\n")
        return {"baseline": str(path), "problems": counts}

    def _entries(self, olds: Mapping[str, Run]) -> Iterator[tuple[Case, dict[str, Any], Path]]:
        """Run each problem. Yields its outcome in the form of a baseline, and its log or else the suite."""
        if self.history:
            self.history.mkdir(parents=True, exist_ok=True)
            require_writable(self.history / "record.json")
        with self._workplace() as workplace:
            for case in self.cases:
                if case.command and workplace:
                    record, origin = self._run_command(case, case.command, olds.get(case.name), *workplace)
                else:
                    record, origin = run(Problem.resolve(case.flags)).record, self.suite
                if self.history:
                    add_record(self.history, record | {"problem": case.name})
                self.progress(case.name)
                yield case, _entry(record, self.suite.parent), origin

    @contextmanager
    def _workplace(self) -> Iterator[tuple[KeptRuns, Place] | None]:
        """A folder for the logs of the suite's commands, and a copy of the suite's folder to run in."""
        folder, cases = self.suite.parent, self.cases
        texts = [text for case in cases if case.command for text in case.command.with_scripts(folder)]
        texts += [case.input_file.path.read_text(errors="replace") for case in cases if case.input_file]
        if not texts:
            yield None
            return
        identity = [str(self.suite.resolve()), *(case.name for case in cases)]
        with kept_runs(self.work, "check", identity) as runs, runs.scratch_folder(folder, texts) as scratch:
            yield runs, scratch.restored

    def _run_command(
        self, case: Case, command: Command, old: Run | None, runs: KeptRuns, place: Place
    ) -> tuple[dict[str, Any], Path]:
        folder = self.suite.parent
        result = runs.run_once(digest(case.name), Job(command, place, case.input_file)).run
        result.inputs = {"run": command.text} | (result.inputs or {})
        result.code = commit_state(folder) | result.code
        if old:
            name_last_solves(result, old)
        return log_record(result), result.path

    def _baseline(self) -> dict[str, dict[str, Any]]:
        path = baseline_path(self.suite)
        if not path.exists():
            return {}
        problems = read_document(path, "baseline", FORMAT, _Baseline)["problems"]
        for name, entry in problems.items():
            checked(entry, Record, f"{path} is damaged at {name}")
        return problems


def _entry(record: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The part of a record that a baseline keeps. Paths become relative, so that it suits any checkout."""
    entry = {key: record[key] for key in (*_KEPT, *_KEPT_OF_COMMAND) if key in record}
    if "logged" not in record:
        entry["inputs"] = {
            name: os.path.relpath(value, folder) if names_a_file(name, value) else value
            for name, value in record["inputs"].items()
        }
    if entry.get("shifts"):
        entry["shifts"] = [{key: shift[key] for key in _KEPT_OF_SHIFT} for shift in entry["shifts"]]
    return entry
