"""Proposing an input, correcting the model by trial trajectories, and confirming the result."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lqcd.files import write_text
from lqcd.hmc.actions.inverter import RunFailed
from lqcd.hmc.chain.experiment import clear_earlier_experiments, run_experiment, trial_dynamics
from lqcd.hmc.chain.markov import StoredChain
from lqcd.hmc.chain.pricing import acceptance, variance_of_dh
from lqcd.hmc.input.integrator_keys import INTEGRATOR_KEYS
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.input.variants import AS_GIVEN, Variant
from lqcd.hmc.integrators import OMF4, TwoMNFG
from lqcd.hmc.settings import Determinant, Settings
from lqcd.hmc.tuning.ladders import Term, is_correction, terms_of
from lqcd.hmc.tuning.measuring import measure_terms
from lqcd.hmc.tuning.model import FOURTH_ORDER, SECOND_ORDER, Options, Proposal, Scheme, propose
from lqcd.io.outputs import Output, beginning_with
from lqcd.tmlqcd.syntax import Block, InputFile, input_text, parse_input, with_keys

TUNED = "tuned"
_HEADER = "# Written by lqcd-hmc --tune."
_MOST_ROUNDS = 4
_SOUND_ACCEPTANCE = 0.7
_NEAR_ENOUGH = 2.0  # a variance that is off by this factor moves the best step by under a fifth
_LARGEST_CORRECTION = 30.0  # in one round, since the model knows nothing of unstable steps


def tuned_output(folder: Path) -> Output:
    return Output("--tune", folder / "tuned.input", beginning_with("a tuned input", _HEADER.encode()))


def tune(chain: StoredChain, file: InputFile, samples: int, reverse: bool) -> dict[str, Any]:
    """Write the chain's tuned.input. Returns what the run's summary gains: the outcome, or a failure."""
    settings, path = chain.settings, tuned_output(chain.folder.path).path
    assert path is not None
    clear_earlier_experiments(chain, 2)
    if chain.next_trajectory < max(settings.thermalisation_sweeps, not isinstance(settings.start, Path)):
        chain.listener.warn("--tune needs a thermalised field: run the chain first, with --trajectories")
    file = _for_another_folder(file, settings)
    try:
        tuner = _Tuner(chain, file)
    except RunFailed as error:
        return {"failure": chain.report_failure(error, chain.folder.path, chain.next_trajectory)}
    proposal, rounds = tuner.search(samples)
    text = input_text(tuner.file_of(proposal))
    tuned = tuner.settings_of(proposal)
    experiment = run_experiment(chain, [Variant(AS_GIVEN, settings), Variant(TUNED, tuned)], samples, reverse)
    given, found = (
        each["totals"]["work_per_accepted"] if each["totals"] else math.inf for each in experiment
    )
    is_better = found < given
    remark = "" if is_better else " It found nothing cheaper, so these are the settings that it was given."
    content = f"{_HEADER}{remark}\n{text if is_better else input_text(file)}"
    chain.fields.lattice.world.on_root(lambda: write_text(path, content))
    summary = {"input": str(path), "improved": is_better, "rounds": rounds} | _described(tuned, proposal)
    return {"tuning": summary, "experiment": experiment}


def _for_another_folder(file: InputFile, settings: Settings) -> InputFile:
    """It names its first field in full, and has its keys in the order of their lines, as that can matter."""
    path = str(settings.start.absolute()) if isinstance(settings.start, Path) else ""
    can_be_typed = path and not {"#", "="} & set(path)
    start = {"GaugeConfigInputFile": path} if can_be_typed else {}
    return InputFile(file.path, with_keys(file.globals, start), [each.with_keys({}) for each in file.blocks])


class _Tuner:
    def __init__(self, chain: StoredChain, file: InputFile) -> None:
        self._chain, self._file = chain, file
        self._terms: Sequence[Term] = terms_of(file, chain.settings)
        self._options: Sequence[Options] = measure_terms(chain, file, self._terms)
        is_fourth = isinstance(chain.settings.integrator.timescales[-1], TwoMNFG | OMF4)
        self._scheme: Scheme = FOURTH_ORDER if is_fourth else SECOND_ORDER

    def search(self, samples: int) -> tuple[Proposal, list[dict[str, float]]]:
        """Propose and try, until the model foretells a trial well. Returns the best and all trials."""
        tau, correction = self._chain.settings.integrator.tau, 1.0
        tried: dict[Proposal, dict[str, float]] = {}
        proposal = propose(self._options, self._scheme, tau, correction)
        while proposal not in tried and len(tried) < _MOST_ROUNDS:
            expected = correction * proposal.variance
            self._chain.listener.trying(f"proposal {len(tried) + 1}")
            work, variance = self._trial(proposal, samples * (1 + len(tried)), samples)
            tried[proposal] = {
                "expected_work": proposal.work,
                "work": work,
                "expected_acceptance": float(acceptance(expected)),
                "acceptance": float(acceptance(variance)),
            }
            if expected / _NEAR_ENOUGH <= variance <= expected * _NEAR_ENOUGH or not expected:
                break
            correction *= min(max(variance / expected, 1 / _LARGEST_CORRECTION), _LARGEST_CORRECTION)
            proposal = propose(self._options, self._scheme, tau, correction)
        sound = [each for each, trial in tried.items() if trial["acceptance"] >= _SOUND_ACCEPTANCE]
        best = min(sound, key=lambda each: tried[each]["work"] / tried[each]["acceptance"], default=proposal)
        return best, list(tried.values())

    def _trial(self, proposal: Proposal, offset: int, samples: int) -> tuple[float, float]:
        """The work and the variance of dH. Its random numbers are not those of the final experiment."""
        chain = self._chain
        dynamics, done = trial_dynamics(chain, self.settings_of(proposal)), []
        for number in range(first := chain.next_trajectory + offset, first + samples):
            try:
                trajectory = dynamics.trajectory(chain.gauge, number)
            except RunFailed:  # the steps were too long, or else the experiment will report it
                return math.nan, math.inf
            chain.listener.finished(trajectory, dynamics.clock.lap())
            done.append(trajectory.without_gauge())
            del trajectory
        work = max(chain.fields.lattice.world.gather(statistics.fmean(each.work for each in done)))
        return work, variance_of_dh([each.dh for each in done])

    def settings_of(self, proposal: Proposal) -> Settings:
        """These are read from the text, so what is tried is what would be written."""
        given, file = self._chain.settings, parse_input(input_text(self.file_of(proposal)), self._file.path)
        return read_settings(file, given.seed, lambda _: given.lattice)

    def file_of(self, proposal: Proposal) -> InputFile:
        monomials, ladders = [], 0
        for term, chosen in zip(self._terms, proposal.chosen, strict=True):
            ladders += term.is_ladder
            for rung, (place, timescale) in enumerate(chosen):
                name = f"pair{ladders}_" * (ladders > 1) + (f"ratio{rung}" if rung else "det")
                keys = ({"Name": name} if term.is_ladder else {}) | {"Timescale": timescale}
                monomials.append(term.blocks[place].with_keys(keys))
        blocks = self._file.blocks
        given = zip(
            (each for each in blocks if each.kind == "monomial"), self._chain.settings.monomials, strict=True
        )
        monomials += [
            block.with_keys({"Timescale": 0}) for block, each in given if is_correction(each.action)
        ]
        others = [each for each in blocks if each.kind not in ("monomial", "integrator")]
        return replace(self._file, blocks=[*monomials, self._integrator(proposal.steps), *others])

    def _integrator(self, steps: Sequence[int]) -> Block:
        blocks, scheme = [each for each in self._file.blocks if each.kind == "integrator"], self._scheme
        replaced = {key.lower() for key in INTEGRATOR_KEYS} - {"tau"}
        kept = {key: entry for each in blocks for key, entry in each.entries.items() if key not in replaced}
        keys: dict[str, object] = {"NumberOfTimescales": len(steps)}
        for n, count in enumerate(steps):
            keys |= {f"Type{n}": scheme.type, f"Lambda{n}": scheme.lambda_, f"IntegrationSteps{n}": count}
        return replace(blocks[0], entries=kept).with_keys(keys)


def _described(tuned: Settings, proposal: Proposal) -> dict[str, Any]:
    monomials = []
    for monomial in tuned.monomials:
        quarks = monomial.action.quarks if isinstance(monomial.action, Determinant) else None
        masses = {key: getattr(quarks, key, None) for key in ("two_kappa_mu", "rho")}
        monomials.append({"name": monomial.name, "timescale": monomial.timescale} | masses)
    return {"monomials": monomials, "steps": list(proposal.steps)}
