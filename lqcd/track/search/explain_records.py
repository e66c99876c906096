"""Finding the inputs behind a regression by swapping them between two records."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.problems.problem import Problem
from lqcd.problems.run import check_fingerprints, run
from lqcd.problems.settings import SOLVER_FLAGS
from lqcd.records import read_record
from lqcd.track.judge.changes import changes_between
from lqcd.track.judge.comparison import Comparison
from lqcd.track.judge.run_verdict import Criteria, RunPair
from lqcd.track.read.record_inputs import DERIVED_INPUTS, inputs_to_replay, plugins_in
from lqcd.track.read.records import record_run
from lqcd.track.runs import Run
from lqcd.track.search.culprits import NOTHING_TO_EXPLAIN, Experiment, Inconclusive, KeyGroup, find_culprits

_FLAVOUR_INPUTS = ("two_kappa_mubar", "two_kappa_epsbar", "two_kappa_mu", "rho", "stilde_max")


def explain(
    old: Path,
    new: Path,
    criteria: Criteria | None = None,
    backend: str | None = None,
    plugins: Collection[Path] = (),
    progress: Callable[[Experiment], object] = lambda experiment: None,
) -> dict[str, Any]:
    """The document of `compare` for two records, with `culprits`, `experiments` and a `conclusion`."""
    replays = _Replays(old, new, criteria or Criteria(), backend, plugins, progress)
    if not replays.pair.matches:
        raise InputError(f"{old} and {new} have no solve in common")
    document = Comparison([replays.pair]).document() | {"culprits": [], "experiments": replays.experiments}
    if not replays.pair.regressed:
        return document | {"conclusion": NOTHING_TO_EXPLAIN}
    replays.check_fingerprints()
    return document | replays.findings()


class _Replays:
    """Solves the old problem with some of the new inputs, each mixture once."""

    def __init__(
        self,
        old: Path,
        new: Path,
        criteria: Criteria,
        backend: str | None,
        plugins: Collection[Path],
        progress: Callable[[Experiment], object],
    ) -> None:
        self.criteria, self.progress = criteria, progress
        before, after = read_record(old), read_record(new)
        self.pair = RunPair(record_run(before, old), record_run(after, new), criteria)
        self.old_inputs, self.new_inputs = (
            inputs_to_replay(before, old, plugins),
            inputs_to_replay(after, new, plugins),
        )
        for name in ("gauge", "source"):
            if name not in self.pair.changes.inputs:  # The file may have moved since the old record.
                self.old_inputs[name] = self.new_inputs.get(name)
        self.given = {"backend": backend or self.new_inputs.get("backend")}
        self.units = _units(self.pair.changes.inputs)
        self.experiments: list[Experiment] = []
        self.results: dict[str, RunPair] = {}

    def check_fingerprints(self) -> None:
        for side, inputs in ((self.pair.old, self.old_inputs), (self.pair.new, self.new_inputs)):
            try:
                check_fingerprints(self.problem(inputs | {"plugin_hash": None}))
            except InputError as error:
                raise InputError(f"cannot replay {side.path}: {error}") from None

    def findings(self) -> dict[str, Any]:
        old_today, new_today = self.mixture(()), self.mixture(self.units)
        if old_today.regressed:
            return _blame_code_or_environment(
                self.pair.old, old_today.new, "The old inputs regress under today's code too"
            )
        if not new_today.regressed:
            return _blame_code_or_environment(
                self.pair.new, new_today.new, "The new inputs do not regress under today's code"
            )
        if not self.units:
            return _blame_code_or_environment(self.pair.new, new_today.new, "The inputs are the same")
        # Counts are the same on every run, so only a time needs to be confirmed.
        second_run = self.second_run if self.criteria.time_threshold else None
        return find_culprits(self.units, new_today, self.tried_mixture, second_run)

    def problem(self, inputs: Mapping[str, Any]) -> Problem:
        """Every plug-in in these inputs was named by the user with --plugin, so it may run."""
        return Problem.resolve(self.given | plugins_in(inputs), inputs)

    def tried_mixture(self, units: Collection[KeyGroup]) -> RunPair:
        try:
            return self.mixture(units)
        except InputError:
            raise Inconclusive from None

    def second_run(self, units: Collection[KeyGroup]) -> RunPair:
        self.results.clear()
        return self.tried_mixture(units)

    def mixture(self, units: Collection[KeyGroup]) -> RunPair:
        swapped = {name: self.new_inputs.get(name) for unit in units for name in unit}
        problem = self.problem(self.old_inputs | swapped | dict.fromkeys(DERIVED_INPUTS))
        if (mark := repr(problem.inputs())) not in self.results:
            record = run(problem).record
            pair = self.results[mark] = RunPair(
                self.pair.old, record_run(record, self.pair.new.path), self.criteria
            )
            outcome = {name: record[name] for name in ("iterations", "converged")}
            self.experiments.append(
                {"changed_inputs": pair.changes.inputs, **outcome, "regressed": pair.regressed}
            )
            self.progress(self.experiments[-1])
        return self.results[mark]


def _units(changed: Mapping[str, list[Any]]) -> list[KeyGroup]:
    """If the solver itself changed, it is swapped together with its options.

    If one flavour became the doublet or the reverse, all the mass parameters are swapped together.
    """
    names = [name for name in changed if name not in DERIVED_INPUTS]

    def leader(name: str) -> str:
        if name in _FLAVOUR_INPUTS and None in changed.get("two_kappa_mubar", ()):
            return "two_kappa_mubar"
        if name in SOLVER_FLAGS and "solver" in changed and None in changed[name]:
            return "solver"
        return min((other for other in names if name.startswith(f"{other}.")), key=len, default=name)

    leaders = dict.fromkeys(map(leader, names))
    return [(first, *(name for name in names if name != first == leader(name))) for first in leaders]


def _blame_code_or_environment(recorded: Run, today: Run, finding: str) -> dict[str, Any]:
    changes = changes_between(recorded, today)
    if "plugin_hash" in changes.inputs:
        return {"cause": "code", "conclusion": f"{finding}. The plug-in is not the file that was recorded."}
    cause = replace(changes, inputs={}).cause
    advice = {
        "code": "Only the code differs: lqcd-track bisect finds the commit.",
        "environment": "The environment differs from that of the record.",
        "confounded": "Both the code and the environment differ from those of the record.",
        "unknown": "The record does not show what else differs.",
    }
    return {"cause": cause, "conclusion": f"{finding}, so the inputs are not the cause. {advice[cause]}"}
