"""The search for the first commit at which a run regresses, for lqcd and for other programs alike."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.track.judge.run_verdict import Criteria, RunPair
from lqcd.track.runs import Run
from lqcd.track.search.git import git
from lqcd.track.search.lqcd_checkout import DoesNotRun

Step = dict[str, Any]
Measure = Callable[[str, Step], Run]
"""Runs the problem at a commit, and may add facts to that commit's step. It may raise DoesNotRun."""

_SYMPTOMS_OF_SOLVES = ("failed solves", "work", "time")


@dataclass(frozen=True)
class Finding:
    """A problem has regressed between the two ends."""

    suspects: list[str]
    """Oldest first. There are several if some do not run, and none if a second run contradicts the first."""


class CommitSearch:
    def __init__(
        self,
        repository: Path,
        good: str,
        bad: str,
        progress: Callable[[Step], object],
        has_other_problems: bool,
    ) -> None:
        self.repository, self.progress, self.has_other_problems = repository, progress, has_other_problems
        git(repository, "rev-parse", "--git-dir")
        self.good, self.bad = self._commit("--good", good), self._commit("--bad", bad)
        if self.good == self.bad or git(repository, "rev-list", "-1", self.good, "--not", self.bad):
            raise InputError(f"--good {good} must come before --bad {bad} in its history")
        self.steps: list[Step] = []
        self.obstacles: list[str] = []
        self.unusable_at_bad: dict[str, str] = {}
        """Why the bad commit does not run a problem, by the problem's name."""

    def finding(self, name: str, measure: Measure, criteria: Criteria) -> Finding | None:
        """Returns None if the problem has not regressed, or if one of the two ends does not run it."""
        first, last = self._step(name, self.good), self._step(name, self.bad)
        try:
            reference = _healthy(
                measure(self.good, first)
            )  # Measured anew, so that both ends share a machine.
        except DoesNotRun as reason:
            self.obstacles.append(f"the good commit {self.good[:12]} does not run {name}: {reason}")
            reference = None
        try:
            if reference is None:  # The problem may be newer than the good commit, but it must work today.
                if self.has_other_problems:
                    _healthy(measure(self.bad, last))
                return None
            target = _paired(reference, measure, last, criteria)
        except DoesNotRun as reason:
            self.obstacles.append(f"the bad commit {self.bad[:12]} does not run {name}: {reason}")
            self.unusable_at_bad[name] = self.obstacles[-1]
            return None
        self._note(first | _outcome(reference) | {"verdict": "good", "changed_inputs": {}})
        self._note(last | {"verdict": _verdict(target, target)})
        if self.steps[-1]["verdict"] == "good":
            return None
        verdicts = {self.good: "good"}

        def judge(commit: str, second_run: bool = False) -> str:
            step = self._step(name, commit, second_run)
            try:
                step["verdict"] = _verdict(_paired(reference, measure, step, criteria), target)
            except DoesNotRun as reason:
                step |= {"verdict": "skip", "reason": str(reason)}
            self._note(step)
            verdicts[commit] = step["verdict"]
            return step["verdict"]

        suspects = self._narrow(judge)
        parents = git(self.repository, "rev-parse", *(f"{commit}^@" for commit in suspects)).split()
        expected = {suspects[-1]: "bad"} | {each: "good" for each in parents if verdicts.get(each) == "good"}
        for commit, verdict in expected.items():
            if judge(commit, second_run=True) != verdict:
                self.obstacles.append(f"{commit[:12]} was {verdict} for {name}, but not in a second run")
                return Finding([])
        return Finding(suspects)

    def _narrow(self, judge: Callable[[str], str]) -> list[str]:
        bad, goods, tried, skips = self.bad, [self.good], {self.bad}, 0
        while True:
            # Git lists first the commits that halve the range best.
            listed = git(self.repository, "rev-list", "--bisect-all", bad, "--not", *goods).splitlines()
            untried = [commit for line in listed if (commit := line.split()[0]) not in tried]
            if not untried:
                return git(self.repository, "rev-list", "--reverse", bad, "--not", *goods).split()
            # If a commit does not run, its neighbours seldom do. So move further away after each such commit.
            commit = untried[min(2**skips - 1, len(untried) // 2)]
            tried.add(commit)
            verdict = judge(commit)
            skips = skips + 1 if verdict == "skip" else 0
            if verdict == "bad":
                bad = commit
            elif verdict == "good":
                goods.append(commit)

    def _commit(self, flag: str, name: str) -> str:
        if not name.startswith("-"):  # git would take that for an option.
            with suppress(InputError):
                return git(self.repository, "rev-parse", "--verify", f"{name}^{{commit}}")
        raise InputError(f"{flag} {name} is not a commit of {self.repository.absolute()}")

    def _step(self, name: str, commit: str, second_run: bool = False) -> Step:
        subject = git(self.repository, "log", "-1", "--no-show-signature", "--format=%s", commit, "--")
        return {"problem": name, "commit": commit, "subject": subject, "second_run": second_run}

    def _note(self, step: Step) -> None:
        self.steps.append(step)
        self.progress(step)


def _healthy(run: Run) -> Run:
    if run.error or (run.kind == "record" and run.failed_solves):
        raise DoesNotRun(run.error or "the solve does not converge")
    return run


def _paired(reference: Run, measure: Measure, step: Step, criteria: Criteria) -> RunPair:
    run = measure(step["commit"], step)
    if run.is_empty:
        raise DoesNotRun(run.error)
    pair = RunPair(reference, run, criteria)
    if step.get("timed_out") and not any(pair.symptoms[name] for name in _SYMPTOMS_OF_SOLVES):
        raise DoesNotRun(run.error)
    if not pair.matches and not pair.regressed:
        raise DoesNotRun("it has no solve in common with the good commit")
    step |= _outcome(run) | {"changed_inputs": pair.changes.inputs}
    return pair


def _verdict(pair: RunPair, target: RunPair) -> str:
    """A commit that fails in another way than the bad end says nothing about that one's fault."""
    if any(pair.symptoms[name] for name in _SYMPTOMS_OF_SOLVES):
        return "bad"
    if pair.new.error and not target.new.error:
        raise DoesNotRun(pair.new.error)
    if pair.new.error or (pair.missing and not target.regressed):
        return "bad"
    if pair.missing and not target.missing:
        raise DoesNotRun(f"it lacks {pair.missing['first']}")
    return "good"


def _outcome(run: Run) -> dict[str, Any]:
    return {"iterations": run.iterations, "converged": not run.failed_solves}
