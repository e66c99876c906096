"""Finding the first commit at which a problem regresses."""

import json
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import lqcd
from lqcd.errors import InputError
from lqcd.problems.problem import Problem
from lqcd.problems.run import check_fingerprints
from lqcd.records import read_record
from lqcd.track import bisect_step
from lqcd.track.comparison import THRESHOLD, require_threshold
from lqcd.track.matching import SOLVER_INPUTS
from lqcd.track.suite import Case, read_suite
from lqcd.track.worktree import GIT, Checkout, DoesNotRun, environment, git, temporary_worktree

Step = dict[str, Any]

# Runs under an old commit's code, and prints the flags that differ from that commit's defaults.
_WITHOUT_DEFAULTS = """
import json, sys
from lqcd.problems.problem import Problem
flags, optional = json.loads(sys.argv[1])
problem = Problem.resolve(flags)
for name in optional:
    fewer = {key: value for key, value in flags.items() if key != name}
    try:
        if Problem.resolve(fewer) == problem:
            flags = fewer
    except ValueError:
        pass
print(json.dumps(flags))
"""


def bisect(
    target: Path,
    good: str,
    bad: str = "HEAD",
    repository: Path = Path(),
    only: Collection[str] = (),
    threshold: float | None = None,
    backend: str | None = None,
    timeout: float = 600.0,
    progress: Callable[[Step], object] = lambda step: None,
) -> dict[str, Any]:
    """Bisect on a record's problem, or on the first problem of a suite (*.toml) that regresses."""
    if threshold is not None:
        require_threshold(threshold)
    if not 0 < timeout <= 10**6:
        raise InputError(f"--timeout must be above 0 and at most 1000000 seconds, not {timeout}")
    is_suite = target.suffix.lower() == ".toml"
    if only and not is_suite:
        raise InputError("--only applies to a suite, and not to a record")
    cases = read_suite(target, only) if is_suite else [_recorded_case(target)]
    machine = {"backend": backend} if backend else {}
    cases = [Case(case.name, case.flags | machine, threshold or case.threshold) for case in cases]
    ends = _ends(repository, good, bad)

    with temporary_worktree(repository, ends[1]) as root:
        search = _Search(Checkout(root, timeout), *ends, progress)
        for case in cases if is_suite else search.statements(cases[0]):
            if reference := search.reference_if_regressed(case):
                return search.find_commit(case, reference)
    if not search.steps:
        raise InputError(search.obstacles[0])
    return search.document(None, [])


def _recorded_case(path: Path) -> Case:
    problem = Problem.resolve({}, read_record(path)["inputs"])
    check_fingerprints(problem)
    inputs = problem.inputs().items()
    flags = {name: value for name, value in inputs if value is not None and not name.endswith("_fingerprint")}
    return Case(path.name, flags, THRESHOLD)


def _ends(repository: Path, good: str, bad: str) -> tuple[str, str]:
    git(repository, "rev-parse", "--git-dir")
    commits = []
    for flag, name in (("--good", good), ("--bad", bad)):
        try:
            commits.append(git(repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"))
        except InputError:
            raise InputError(f"{flag} {name} is not a commit of {repository.absolute()}") from None
    if commits[0] == commits[1] or git(repository, "rev-list", "-1", commits[0], "--not", commits[1]):
        raise InputError(f"--good {good} must come before --bad {bad} in its history")
    return commits[0], commits[1]


class _Search:
    def __init__(self, checkout: Checkout, good: str, bad: str, progress: Callable[[Step], object]) -> None:
        self.checkout, self.good, self.bad, self.progress = checkout, good, bad, progress
        self.steps: list[Step] = []
        self.obstacles: list[str] = []

    def switch(self, commit: str) -> None:
        git(self.checkout.root, "checkout", "--force", "--detach", commit)

    def note(self, case: Case, step: Step) -> None:
        self.steps.append({"problem": case.name, **step})
        self.progress(self.steps[-1])

    def statements(self, case: Case) -> list[Case]:
        """Ways to state a recorded problem. With every input fixed, a changed default would never show.

        The record may date from either end, so leave out the defaults of each in turn.
        """
        statements = []
        for commit in (self.good, self.bad):
            self.switch(commit)
            try:
                statements.append(
                    self.checkout.python("-c", _WITHOUT_DEFAULTS, json.dumps([case.flags, SOLVER_INPUTS]))
                )
            except DoesNotRun:
                continue
        statements.append(case.flags)
        distinct = [flags for index, flags in enumerate(statements) if flags not in statements[:index]]
        return [Case(case.name, flags, case.threshold) for flags in distinct]

    def reference_if_regressed(self, case: Case) -> dict[str, Any] | None:
        """The good commit's record, measured afresh so that both ends share a machine."""
        self.switch(self.good)
        try:
            reference = bisect_step.measure(self.checkout, case.flags)
            if not reference["converged"]:
                raise DoesNotRun("the solve does not converge")
        except DoesNotRun as reason:
            self.obstacles.append(f"the good commit {self.good[:12]} does not run {case.name}: {reason}")
            return None
        first = bisect_step.describe_commit(self.checkout) | {"verdict": "good", "changed_inputs": {}}
        self.switch(self.bad)
        last = bisect_step.judge(self.checkout, case.flags, reference, case.threshold)
        if last["verdict"] == "skip":
            self.obstacles.append(
                f"the bad commit {self.bad[:12]} does not run {case.name}: {last['reason']}"
            )
            return None
        self.note(case, first | {"iterations": reference["iterations"], "converged": True})
        self.note(case, last)
        return reference if last["verdict"] == "bad" else None

    def find_commit(self, case: Case, reference: Mapping[str, Any]) -> dict[str, Any]:
        root = self.checkout.root
        plan = root.parent / "plan.json"
        settings = {"flags": case.flags, "threshold": case.threshold, "timeout": self.checkout.timeout}
        plan.write_text(json.dumps(settings | {"good": reference}))
        git(root, "bisect", "start", self.bad, self.good)
        if len(self.suspects()) > 1:
            self.run_git_bisect(case, plan)
        return self.document(case, self.suspects())

    def run_git_bisect(self, case: Case, plan: Path) -> None:
        # -P keeps the working folder, which is the commit on trial, off the judge's own search path.
        command = [*GIT, "bisect", "run", sys.executable, "-P", "-m", bisect_step.__name__, str(plan)]
        chatter = []
        with subprocess.Popen(
            command,
            cwd=self.checkout.root,
            env=environment(Path(lqcd.__file__).parents[1]),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                if line.startswith(bisect_step.MARK):
                    self.note(case, json.loads(line.removeprefix(bisect_step.MARK)))
                else:
                    chatter.append(line.strip())
        skipped = {step["commit"] for step in self.steps if step["verdict"] == "skip"}
        if len(set(self.suspects()) - skipped) > 1:
            raise InputError(f"git bisect stopped early: {' '.join(chatter[-2:])}")

    def suspects(self) -> list[str]:
        """Oldest first. More than one remain when the commits before the first bad one do not run."""
        query = ("rev-list", "--reverse", "refs/bisect/bad", "--not", "--glob=refs/bisect/good-*")
        return git(self.checkout.root, *query).split()

    def document(self, case: Case | None, suspects: list[str]) -> dict[str, Any]:
        return {
            "regressed": case is not None,
            "problem": case and case.name,
            "flags": case and case.flags,
            "commit": suspects[0] if len(suspects) == 1 else None,
            "candidates": suspects,
            "steps": self.steps,
            "notes": self.obstacles,
        }
