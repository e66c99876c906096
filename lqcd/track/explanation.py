"""Finding the inputs behind a regression by swapping them between two records."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.problems.problem import Problem
from lqcd.problems.run import check_fingerprints, run
from lqcd.records import read_record
from lqcd.track.changes import changes_between
from lqcd.track.comparison import THRESHOLD, Comparison, Pair, require_threshold
from lqcd.track.model import Run
from lqcd.track.sources import record_run

# Every input moves a count a little, so culprits answer for most of a regression rather than all of it.
_REPRODUCED = 0.5
_CURED = 0.2

_FLAVOUR_INPUTS = ("two_kappa_mu", "rho", "two_kappa_mubar", "two_kappa_epsbar", "stilde_max")
_FINGERPRINTS = {"gauge_fingerprint": None, "source_fingerprint": None}

Unit = tuple[str, ...]
"""Inputs that can only be swapped together."""
Experiment = dict[str, Any]


def explain(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    threshold: float = THRESHOLD,
    backend: str | None = None,
    progress: Callable[[Experiment], object] = lambda experiment: None,
) -> dict[str, Any]:
    """The document of `compare` for two records, with `culprits`, `experiments` and a `conclusion`."""
    require_threshold(threshold)
    lab = _Lab(Path(old), Path(new), threshold, backend, progress)
    if not lab.pair.matches:
        raise InputError(f"{old} and {new} have no solve in common")
    document = Comparison([lab.pair]).document() | {"culprits": [], "experiments": lab.experiments}
    if not lab.pair.regressed:
        return document | {"conclusion": "There is no regression to explain."}
    lab.check_fingerprints()
    return document | lab.findings()


def smallest_set(units: Collection[Unit], accounts: Callable[[frozenset[Unit]], bool]) -> frozenset[Unit]:
    """One unit that accounts for the regression, or else a set from which none can be dropped."""
    for unit in units:
        if accounts(frozenset([unit])):
            return frozenset([unit])
    kept = frozenset(units)
    for unit in units:
        if len(kept) > 2 and accounts(kept - {unit}):
            kept -= {unit}
    return kept


class _Lab:
    """Solves the old problem with some of the new inputs, each mixture once."""

    def __init__(
        self,
        old: Path,
        new: Path,
        threshold: float,
        backend: str | None,
        progress: Callable[[Experiment], object],
    ) -> None:
        self.threshold, self.progress = threshold, progress
        for path in (old, new):
            if path.is_dir():
                raise InputError(f"{path} is a folder: explain takes two records")
        before, after = read_record(old), read_record(new)
        self.pair = Pair.of(record_run(before, old), record_run(after, new), threshold)
        self.old_inputs, self.new_inputs = dict(before["inputs"]), after["inputs"]
        for name in ("gauge", "source"):
            if name not in self.pair.changes.inputs:  # the file may have moved since the old record
                self.old_inputs[name] = self.new_inputs.get(name)
        self.given = {"backend": backend or self.new_inputs.get("backend")}
        self.units = _units(self.pair.changes.inputs)
        self.experiments: list[Experiment] = []
        self.results: dict[Problem, Run] = {}

    def check_fingerprints(self) -> None:
        for side, inputs in ((self.pair.old, self.old_inputs), (self.pair.new, self.new_inputs)):
            try:
                check_fingerprints(Problem.resolve(self.given, inputs))
            except InputError as error:
                raise InputError(f"cannot replay {side.path}: {error}") from None

    def findings(self) -> dict[str, Any]:
        old_today, new_today = self.mixture(()), self.mixture(self.units)
        if self.against_old(old_today).regressed:
            return _blame_elsewhere(self.pair.old, old_today, "The old inputs regress under today's code too")
        target = self.against_old(new_today)
        if not target.regressed:
            return _blame_elsewhere(
                self.pair.new, new_today, "The new inputs do not regress under today's code"
            )

        def accounts(units: frozenset[Unit]) -> bool:
            """These inputs bring the regression about, and without them it goes away."""
            try:
                if self.share(self.mixture(units), target) < _REPRODUCED:
                    return False
                return self.share(self.mixture(set(self.units) - units), target) <= _CURED
            except InputError:  # inputs that cannot be combined
                return False

        culprits = sorted(name for unit in smallest_set(self.units, accounts) for name in unit)
        listed = " and ".join(culprits) + (" together account" if len(culprits) > 1 else " accounts")
        return {"cause": "inputs", "culprits": culprits, "conclusion": f"{listed} for the regression."}

    def against_old(self, result: Run) -> Pair:
        return Pair.of(self.pair.old, result, self.threshold)

    def share(self, result: Run, target: Pair) -> float:
        """How much of the target's regression a result shows."""
        pair = self.against_old(result)
        if _failures(target):
            return float(_failures(pair) > 0)
        return 1.0 if _failures(pair) else _extra_iterations(pair) / _extra_iterations(target)

    def mixture(self, units: Collection[Unit]) -> Run:
        swapped = {name: self.new_inputs.get(name) for unit in self.units if unit in units for name in unit}
        problem = Problem.resolve(self.given, self.old_inputs | swapped | _FINGERPRINTS)
        if problem not in self.results:
            record = run(problem).record
            result = self.results[problem] = record_run(record, self.pair.new.path)
            experiment = {
                "changed_inputs": changes_between(self.pair.old, result).inputs,
                "iterations": record["iterations"],
                "converged": record["converged"],
                "regressed": self.against_old(result).regressed,
            }
            self.experiments.append(experiment)
            self.progress(experiment)
        return self.results[problem]


def _units(changed: Mapping[str, list[Any]]) -> list[Unit]:
    names = [name for name in changed if name not in _FINGERPRINTS]
    if None not in changed.get("two_kappa_mubar", ()):
        return [(name,) for name in names]
    flavour = tuple(name for name in names if name in _FLAVOUR_INPUTS)  # one flavour against the doublet
    return [flavour, *((name,) for name in names if name not in flavour)]


def _failures(pair: Pair) -> int:
    converged = (match.columns("converged") for match in pair.matches)
    return sum(int((new < old).sum()) for old, new in converged)


def _extra_iterations(pair: Pair) -> int:
    counts = ((*match.columns("iterations"), match.regressed) for match in pair.matches)
    return sum(int((new - old)[regressed].sum()) for old, new, regressed in counts)


def _blame_elsewhere(recorded: Run, today: Run, finding: str) -> dict[str, Any]:
    cause = replace(changes_between(recorded, today), inputs={}).cause
    advice = {
        "code": "Only the code differs: lqcd-track bisect finds the commit.",
        "environment": "The environment differs from that of the record.",
        "confounded": "Both the code and the environment differ from those of the record.",
        "unknown": "The record does not show what else differs.",
    }
    return {"cause": cause, "conclusion": f"{finding}, so the inputs are not the cause. {advice[cause]}"}
