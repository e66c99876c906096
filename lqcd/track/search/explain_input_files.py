"""Finding the keys of a tmLQCD input file behind a regression, by running the user's program on mixtures."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.files import write_text
from lqcd.tmlqcd.syntax import read_input
from lqcd.track.judge.comparison import Comparison
from lqcd.track.judge.run_verdict import Criteria, Pair
from lqcd.track.search.culprits import NOTHING_TO_EXPLAIN, Experiment, Inconclusive, Unit, find_culprits
from lqcd.track.search.input_mixtures import Mixer
from lqcd.track.search.scratch_folder import mirrored
from lqcd.track.search.user_command import INPUT, Command, Trial, digest, kept_runs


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
    mixer, here = Mixer(read_input(old_input), read_input(new_input)), Path.cwd()
    if not (units := mixer.units()):
        raise InputError(f"{old_input} and {new_input} have the same settings, so there is nothing to try")
    experiments: list[Experiment] = []
    pairs: dict[str, Pair] = {}

    identity = [*(str(here / path) for path in (".", old_input, new_input)), command.identity(programs=True)]
    with kept_runs(work, "explain", identity, fresh) as runs:

        def trial_of(text: str) -> Trial:
            path = runs.folder / f"{digest(text)}.input"
            write_text(path, text)
            scratch = runs.folder / "scratch"
            return runs.trial(
                path.stem, command, lambda: mirrored(here, scratch), read_input(path), mixer.old
            )

        def mixture(chosen: Collection[Unit]) -> Pair:
            text = mixer.text(chosen)
            if not text.strip():
                raise Inconclusive
            if text not in pairs:
                trial = trial_of(text) if chosen else reference
                pair = pairs[text] = Pair(reference.run, trial.run, criteria or Criteria())
                outcome = {"iterations": trial.run.iterations, "converged": not trial.run.failed_solves}
                verdict = {"changed_inputs": pair.changes.inputs, **outcome, "regressed": pair.regressed}
                experiments.append(
                    verdict | trial.describe() | {"input": str(trial.run.path.with_suffix(".input"))}
                )
                progress(experiments[-1])
            return pairs[text]

        reference = trial_of(mixer.text(()))
        if reference.run.error:
            runs.forget(reference.run.path.stem)
            raise InputError(
                f"the command fails on {old_input}: {reference.run.error}; see {reference.run.path}"
            )
        mixture(())
        target = mixture(units)
        if not target.matches and not target.regressed:
            raise InputError(f"{reference.run.path} and {target.new.path} have no solve in common")
        document = Comparison([target]).document() | {"culprits": [], "experiments": experiments}
        if not target.regressed:
            lacking = "The new input's run lacks solves, and those that it has did not regress."
            return document | {"conclusion": lacking if target.missing else NOTHING_TO_EXPLAIN}
        return document | find_culprits(units, target, mixture)
