"""What `bisect` runs at each commit: a record's problem, a suite's problems, or a command."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.problems.problem import Problem
from lqcd.problems.run import check_fingerprints
from lqcd.records import checked, read_record
from lqcd.track.judge.run_verdict import Criteria
from lqcd.track.read.record_inputs import DERIVED_INPUTS, explicit_inputs, inputs_to_replay, plugins_in
from lqcd.track.runs import Run
from lqcd.track.search.first_bad_commit import CommitSearch, Finding, Measure, Step
from lqcd.track.search.git import git, switch, worktree
from lqcd.track.search.kept_runs import Job, kept_runs
from lqcd.track.search.lqcd_checkout import Checkout
from lqcd.track.search.suite import Case, read_suite
from lqcd.track.search.user_command import INPUT, Command, Timeout

SOLVE_TIMEOUT = 600.0


def bisect(
    target: Path | Command,
    good: str,
    bad: str = "HEAD",
    repository: Path = Path(),
    only: Collection[str] = (),
    threshold: float | None = None,
    backend: str | None = None,
    timeout: float | None = None,
    progress: Callable[[Step], object] = lambda step: None,
    *,
    time_threshold: float | None = None,
    plugins: Collection[Path] = (),
    work: Path | None = None,
    fresh: bool = False,
) -> dict[str, Any]:
    """Bisect on a command, a record's problem, or the first problem of a suite (*.toml) that regresses."""
    checked(timeout, Timeout, "--timeout is wrong")
    is_suite = isinstance(target, Path) and target.suffix.lower() == ".toml"
    if only and not is_suite:
        raise InputError("--only applies only to a suite")
    if isinstance(target, Command):
        if INPUT in target.text:
            raise InputError(f"bisect has no input file to put in place of {INPUT}: give its full path")
        cases = [Case("the command", {}, Criteria(), target)]
    else:
        cases = read_suite(target, only) if is_suite else [_recorded_case(target, plugins)]
    if (work or fresh) and not any(case.command for case in cases):
        raise InputError("--work and --fresh apply only to a command")
    cases = [case.judged_by(threshold, time_threshold) for case in cases]
    search = CommitSearch(repository, good, bad, progress, has_other_problems=len(cases) > 1)
    for case in cases:
        if case.command:
            command = replace(case.command, timeout=timeout or case.command.timeout)
            found = _bisect_command(search, case, command, work, fresh)
        else:
            case = replace(case, flags=case.flags | ({"backend": backend} if backend else {}))
            case, found = _bisect_solve(search, case, timeout or SOLVE_TIMEOUT, is_record=not is_suite)
        if found:
            return _document(search, case, found)
    judged = {step["problem"] for step in search.steps}
    faults = [fault for name, fault in search.unusable_at_bad.items() if name not in judged]
    if faults or not judged:
        raise InputError((faults or search.obstacles)[0])
    return _document(search, None, Finding([]))


def _recorded_case(path: Path, plugins: Collection[Path]) -> Case:
    recorded = inputs_to_replay(read_record(path), path, plugins) | {"plugin_hash": None}
    problem = Problem.resolve(plugins_in(recorded), recorded)
    check_fingerprints(problem)
    inputs = explicit_inputs(problem.inputs())  # Not every commit knows the implied flags.
    return Case(path.name, {name: inputs[name] for name in inputs if name not in DERIVED_INPUTS}, Criteria())


def _bisect_solve(
    search: CommitSearch, case: Case, timeout: float, is_record: bool
) -> tuple[Case, Finding | None]:
    with (
        tempfile.TemporaryDirectory(prefix="lqcd-bisect-") as scratch,
        worktree(search.repository, Path(scratch) / "tree", search.bad) as root,
    ):
        checkout = Checkout(root, timeout)
        for flags in _flag_sets(checkout, case.flags, (search.good, search.bad) if is_record else ()):
            if found := search.finding(case.name, _solving(checkout, flags), case.criteria):
                return replace(case, flags=flags), found
    return case, None


def _solving(checkout: Checkout, flags: dict[str, Any]) -> Measure:
    def measure(commit: str, step: Step) -> Run:
        switch(checkout.root, commit)
        return checkout.solve(flags)

    return measure


def _flag_sets(checkout: Checkout, flags: dict[str, Any], ends: Iterable[str]) -> list[dict[str, Any]]:
    """The sets of flags to try for a recorded problem. With every input given, no changed default would show.

    The record may date from either end, so leave out the defaults of each in turn.
    """
    flag_sets = []
    for commit in ends:
        switch(checkout.root, commit)
        flag_sets.append(checkout.without_defaults(flags))
    flag_sets.append(flags)
    return [each for index, each in enumerate(flag_sets) if each not in flag_sets[:index]]


def _bisect_command(
    search: CommitSearch, case: Case, command: Command, work: Path | None, fresh: bool
) -> Finding | None:
    top = (search.repository / git(search.repository, "rev-parse", "--git-common-dir")).resolve()
    inside, given = _place_in(search.repository, case.folder), case.input_file
    # The command may build and install its own programs, so only its scripts identify it.
    identity = [str(top), str(inside), command.identity(programs=False), repr(given)]
    with (
        kept_runs(work, "bisect", identity, fresh) as runs,
        worktree(search.repository, runs.folder / "tree", search.bad) as root,
    ):

        def measure(commit: str, step: Step) -> Run:
            @contextmanager
            def checked_out() -> Iterator[Path]:
                switch(root, commit)
                (root / inside).mkdir(parents=True, exist_ok=True)
                yield root / inside

            trial = runs.trial(commit, Job(command, checked_out, given), again=step["second_run"])
            step |= trial.describe() | {"timed_out": trial.timed_out}
            if commit in (search.good, search.bad) and trial.run.error:
                trial.run.error += f"; see {trial.log}"
            return trial.run

        steps, obstacles = len(search.steps), len(search.obstacles)

        def attempt() -> Finding | None:
            del search.steps[steps:], search.obstacles[obstacles:]
            search.unusable_at_bad.pop(case.name, None)
            return search.finding(case.name, measure, case.criteria)

        found = runs.search(attempt, is_confirmed=lambda found: bool(found and found.suspects))
    search.obstacles += runs.notes
    return found


def _place_in(repository: Path, folder: Path | None) -> Path:
    """The folder of the checkout in which a command runs: that of its suite, or else the top."""
    if folder is None or git(repository, "rev-parse", "--is-inside-work-tree") != "true":
        return Path()
    top, folder = Path(git(repository, "rev-parse", "--show-toplevel")), folder.resolve()
    return folder.relative_to(top) if folder.is_relative_to(top) else Path()


def _document(search: CommitSearch, case: Case | None, finding: Finding) -> dict[str, Any]:
    suspects = finding.suspects
    return {
        "regressed": case is not None,
        "problem": case and case.name,
        "flags": case and case.flags,
        "commit": suspects[0] if len(suspects) == 1 else None,
        "candidates": suspects,
        "steps": search.steps,
        "notes": search.obstacles,
    }
