"""The search for the first commit at which a run regresses, whatever it is that runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.track.judge.run_verdict import Criteria, Pair
from lqcd.track.runs import Run
from lqcd.track.search.git import git
from lqcd.track.search.lqcd_checkout import DoesNotRun

Step = dict[str, Any]
Measure = Callable[[str, Step], Run]
"""Runs a commit, and may add to its step. Raises DoesNotRun."""

_OF_SOLVES = ("failed solves", "work", "time")


class CommitSearch:
    def __init__(self, repository: Path, good: str, bad: str, progress: Callable[[Step], object]) -> None:
        self.repository, self.progress = repository, progress
        git(repository, "rev-parse", "--git-dir")
        self.good, self.bad = self._commit("--good", good), self._commit("--bad", bad)
        if self.good == self.bad or git(repository, "rev-list", "-1", self.good, "--not", self.bad):
            raise InputError(f"--good {good} must come before --bad {bad} in its history")
        self.steps: list[Step] = []
        self.obstacles: list[str] = []

    def suspects(self, name: str, measure: Measure, criteria: Criteria) -> list[str]:
        """Oldest first: none without a regression, and several if those before a bad commit do not run."""
        first, last = self._step(name, self.good), self._step(name, self.bad)
        end = "good"
        try:
            reference = measure(self.good, first)  # afresh, so that both ends share a machine
            if reference.error or (reference.kind == "record" and reference.failed_solves):
                raise DoesNotRun(reference.error or "the solve does not converge")
            end = "bad"
            target = _paired(reference, measure, last, criteria)
        except DoesNotRun as reason:
            commit = self.good if end == "good" else self.bad
            self.obstacles.append(f"the {end} commit {commit[:12]} does not run {name}: {reason}")
            return []
        self._note(first | _outcome(reference) | {"verdict": "good", "changed_inputs": {}})
        self._note(last | {"verdict": _verdict(target, target)})
        if self.steps[-1]["verdict"] == "good":
            return []

        def judge(commit: str) -> str:
            step = self._step(name, commit)
            try:
                step["verdict"] = _verdict(_paired(reference, measure, step, criteria), target)
            except DoesNotRun as reason:
                step |= {"verdict": "skip", "reason": str(reason)}
            self._note(step)
            return step["verdict"]

        return self._narrow(judge)

    def _narrow(self, judge: Callable[[str], str]) -> list[str]:
        bad, goods, tried, skips = self.bad, [self.good], {self.bad}, 0
        while True:
            # Git lists first the commits that halve the range best.
            listed = git(self.repository, "rev-list", "--bisect-all", bad, "--not", *goods).splitlines()
            untried = [commit for line in listed if (commit := line.split()[0]) not in tried]
            if not untried:
                return git(self.repository, "rev-list", "--reverse", bad, "--not", *goods).split()
            # The neighbours of a commit that does not run seldom do.
            commit = untried[min(2**skips - 1, len(untried) // 2)]
            tried.add(commit)
            verdict = judge(commit)
            skips = skips + 1 if verdict == "skip" else 0
            if verdict == "bad":
                bad = commit
            elif verdict == "good":
                goods.append(commit)

    def _commit(self, flag: str, name: str) -> str:
        try:
            return git(self.repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except InputError:
            raise InputError(f"{flag} {name} is not a commit of {self.repository.absolute()}") from None

    def _step(self, name: str, commit: str) -> Step:
        subject = git(self.repository, "log", "-1", "--no-show-signature", "--format=%s", commit, "--")
        return {"problem": name, "commit": commit, "subject": subject}

    def _note(self, step: Step) -> None:
        self.steps.append(step)
        self.progress(step)


def _paired(reference: Run, measure: Measure, step: Step, criteria: Criteria) -> Pair:
    run = measure(step["commit"], step)
    if run.is_empty:
        raise DoesNotRun(run.error)
    pair = Pair(reference, run, criteria)
    if step.get("timed_out") and not any(pair.symptoms[name] for name in _OF_SOLVES):
        raise DoesNotRun(run.error)
    if not pair.matches and not pair.regressed:
        raise DoesNotRun("it has no solve in common with the good commit")
    step |= _outcome(run) | {"changed_inputs": pair.changes.inputs}
    return pair


def _verdict(pair: Pair, target: Pair) -> str:
    """A commit that fails in another way than the bad end says nothing about that one's fault."""
    if any(pair.symptoms[name] for name in _OF_SOLVES):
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
