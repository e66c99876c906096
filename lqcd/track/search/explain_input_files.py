"""Finding the keys of a tmLQCD input file behind a regression, by running the user's program on mixtures."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.files import write_text
from lqcd.tmlqcd.syntax import read_input
from lqcd.track.judge.comparison import Comparison
from lqcd.track.judge.run_verdict import Criteria, RunPair
from lqcd.track.search.culprits import NOTHING_TO_EXPLAIN, Experiment, Inconclusive, KeyGroup, find_culprits
from lqcd.track.search.input_mixtures import InputMixer
from lqcd.track.search.kept_runs import Job, KeptRuns, Place, Trial, digest, kept_runs
from lqcd.track.search.user_command import INPUT, Command


def explain_inputs(
    old_input: Path,
    new_input: Path,
    command: Command,
    criteria: Criteria | None = None,
    work: Path | None = None,
    fresh: bool = False,
    progress: Callable[[Experiment], object] = lambda experiment: None,
) -> dict[str, Any]:
    """The document of `explain`, for the logs that the command prints on the two files."""
    if INPUT not in command.text:
        raise InputError(f"the command needs {INPUT} where the input file goes, as in 'hmc_tm -f {INPUT}'")
    mixer, here = mixer_for(old_input, new_input), Path.cwd()
    identity = [*(str(here / path) for path in (".", old_input, new_input)), command.identity(programs=True)]
    texts = [*command.with_scripts(here), mixer.text(()), mixer.text(mixer.units())]
    with kept_runs(work, "explain", identity, fresh) as runs, runs.scratch_folder(here, texts) as scratch:
        return search_mixtures(runs, mixer, command, scratch.restored, criteria or Criteria(), progress)


def mixer_for(old_input: Path, new_input: Path) -> InputMixer:
    mixer = InputMixer(read_input(old_input), read_input(new_input))
    if not mixer.units():
        raise InputError(f"{old_input} and {new_input} have the same settings, so there is nothing to try")
    return mixer


def search_mixtures(
    runs: KeptRuns,
    mixer: InputMixer,
    command: Command,
    place: Place,
    criteria: Criteria,
    progress: Callable[[Experiment], object],
) -> dict[str, Any]:
    def trial_of(text: str, again: bool) -> Trial:
        path = runs.folder / f"{digest(text)}.input"
        write_text(path, text)
        return runs.trial(path.stem, Job(command, place, read_input(path), mixer.old), again)

    document = runs.search(
        lambda: _Search(mixer, trial_of, criteria, progress).document(),
        is_confirmed=lambda document: bool(document["culprits"]),
    )
    return document | {"notes": document["notes"] + runs.notes}


class _Search:
    """Runs the old input with some of the new settings, each mixture once unless it is to be confirmed."""

    def __init__(
        self,
        mixer: InputMixer,
        trial_of: Callable[[str, bool], Trial],
        criteria: Criteria,
        progress: Callable[[Experiment], object],
    ) -> None:
        self.mixer, self.trial_of, self.criteria, self.progress = mixer, trial_of, criteria, progress
        self.experiments: list[Experiment] = []
        self.results: dict[str, RunPair] = {}
        self.reference = trial_of(mixer.text(()), False)
        if error := self.reference.run.error:
            raise InputError(f"the command fails on {mixer.old.path}: {error}; see {self.reference.log}")

    def document(self) -> dict[str, Any]:
        units = self.mixer.units()
        self.mixture(())
        target = self.mixture(units)
        if not target.matches and not target.regressed:
            raise InputError(f"{target.old.path} and {target.new.path} have no solve in common")
        document = Comparison([target]).document() | {"culprits": [], "experiments": self.experiments}
        if not target.regressed:
            lacking = "The new input's run lacks solves, and those that it has did not regress."
            return document | {"conclusion": lacking if target.missing else NOTHING_TO_EXPLAIN}
        return document | find_culprits(units, target, self.mixture, partial(self.mixture, again=True))

    def mixture(self, chosen: Collection[KeyGroup], again: bool = False) -> RunPair:
        text = self.mixer.text(chosen)
        if not text.strip():
            raise Inconclusive
        if again or text not in self.results:
            trial = self.trial_of(text, again) if chosen or again else self.reference
            pair = self.results[text] = RunPair(self.reference.run, trial.run, self.criteria)
            self.experiments.append(
                {
                    "changed_inputs": pair.changes.inputs,
                    "iterations": trial.run.iterations,
                    "converged": not trial.run.failed_solves,
                    "regressed": pair.regressed,
                    "second_run": again,
                    "input": str(trial.log.with_name(f"{digest(text)}.input")),
                    **trial.describe(),
                }
            )
            self.progress(self.experiments[-1])
        return self.results[text]
