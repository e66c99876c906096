"""All observables of one or more chains of the same action, and remarks on how far to trust them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lqcd.analysis import masses
from lqcd.analysis.chain_files import ChainFiles, Reals, Row
from lqcd.analysis.estimates import TRUSTED_LENGTH, Estimate, Undefined, estimate
from lqcd.analysis.scales import estimate_scale
from lqcd.errors import InputError

_FAR = 4
"""So many standard deviations do not come about by chance."""
_FEWEST_TO_THERMALISE = 10


@dataclass
class Analysis:
    skipped: list[int] = field(default_factory=list)
    """For each chain, the trajectories that were left out at its start."""
    trajectories: int = 0
    estimates: dict[str, Estimate] = field(default_factory=dict)
    fit_range: tuple[int, int] | None = None
    notes: list[str] = field(default_factory=list)

    def document(self) -> dict[str, Any]:
        """What `lqcd-analyse --json` prints."""
        found = {name: asdict(each) | {"trusted": each.trusted} for name, each in self.estimates.items()}
        counts = {"trajectories": self.trajectories, "skipped": self.skipped}
        return counts | found | {"fit_range": self.fit_range, "notes": self.notes}

    def add(self, name: str, compute: Callable[[], Estimate]) -> None:
        try:
            self.estimates[name] = compute()
        except Undefined as reason:
            self.notes.append(f"there is no {name}, since {reason}")


def analyse(
    folders: Sequence[Path], skip: int | None = None, fit_range: tuple[int, int] | None = None
) -> Analysis:
    """Without `skip`, each chain's plaquette shows how many trajectories to leave out."""
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("a chain is named twice, which would make the errors too small")
    result = Analysis()
    rows, correlators, flows = [], [], []
    for folder in folders:
        files = ChainFiles(folder, result.notes)
        every_row = files.rows()
        result.skipped.append(skipped := _skipped(files, every_row, skip))
        rows.append(every_row[skipped:])
        first = every_row[skipped].trajectory if skipped else 0
        correlators.append(files.correlators(first))
        flows.append(files.flows(first))
    result.trajectories = sum(map(len, rows))
    for name, column in (("acceptance", "accepted"), ("exp_minus_dh",) * 2, ("plaquette",) * 2):
        result.add(name, partial(estimate, [_column(chain, column) for chain in rows]))
    if any(correlators):
        _add_masses(result, [np.array(chain) for chain in correlators if chain], fit_range)
    elif fit_range:
        raise InputError("--fit-range applies only to a chain with correlators, in files onlinemeas.*")
    for name in ("t0", "w0") if any(flows) else ():
        result.add(name, partial(estimate_scale, name, [chain for chain in flows if chain]))
    result.notes += _doubts(result, folders, rows)
    return result


def _column(rows: Sequence[Row], name: str) -> Reals:
    return np.array([getattr(row, name) for row in rows], np.float64)


def _skipped(files: ChainFiles, rows: Sequence[Row], asked: int | None) -> int:
    plaquettes, sweeps = _column(rows, "plaquette"), files.thermalisation_sweeps()
    forced = sum(row.trajectory < sweeps for row in rows)
    if asked is None and forced == len(rows):
        raise InputError(f"{files.folder} has no trajectory beyond its ThermalisationSweeps yet")
    skip = max(forced, _thermalisation(plaquettes)) if asked is None else asked
    if skip >= len(rows):
        raise InputError(f"--skip {skip} leaves none of the {len(rows)} trajectories of {files.folder}")
    if skip < forced or _thermalisation(plaquettes[skip:]):
        files.notes.append(f"{files.folder} is not thermalised after {skip} trajectories: raise --skip")
    return skip


def _thermalisation(plaquettes: Reals) -> int:
    """Twice the trajectories that a plaquette which starts far from its later mean takes to reach that."""
    half = len(plaquettes) // 2
    deviations = plaquettes - plaquettes[half:].mean()
    if len(plaquettes) < _FEWEST_TO_THERMALISE or not abs(deviations[0]) > _FAR * deviations[half:].std():
        return 0
    return min(half, 2 * int(np.argmax(deviations * deviations[0] <= 0)))


def _add_masses(result: Analysis, chains: Sequence[Reals], asked: tuple[int, int] | None) -> None:
    if len({chain.shape[1:] for chain in chains}) > 1:
        raise InputError("the chains' correlators differ in their number of time slices")
    try:
        slices = masses.fit_range(chains, asked)
    except Undefined as reason:
        result.notes.append(f"there are no masses, since {reason}")
        return
    result.fit_range = (slices[0], slices[-1])
    for name, mass in (("pcac_mass", masses.pcac_mass), ("pion_mass", masses.pion_mass)):
        result.add(name, partial(masses.estimate_mass, mass, chains, slices))


def _doubts(result: Analysis, folders: Sequence[Path], rows: Sequence[Sequence[Row]]) -> list[str]:
    doubts, estimates = [], result.estimates
    constant = [name for name, each in estimates.items() if each.error == 0]
    if short := [name for name, each in estimates.items() if not each.trusted and name not in constant]:
        doubts.append(
            f"the chain is too short for the errors of {', '.join(short)} to be trusted: "
            f"that takes {TRUSTED_LENGTH} times as many measurements as tau_int"
        )
    doubts += [f"{name} never varies, so the chain is too short to show its error" for name in constant]
    if (weight := estimates.get("exp_minus_dh")) and weight.trusted and weight.is_far_from(1, _FAR):
        doubts.append("exp(-dH) does not average to 1: check the thermalisation and the reversibility")
    if len(rows) > 1 and "plaquette" in estimates:
        first, *others = (estimate([_column(chain, "plaquette")]) for chain in rows)
        doubts += [
            f"the plaquettes of {folders[0]} and {folder} disagree, so they do not sample one ensemble"
            for folder, other in zip(folders[1:], others, strict=True)
            if first.error and other.error and abs(deviation(first, other.value, other.error)) > _FAR
        ]
    return doubts


def deviation(found: Estimate, value: float, error: float) -> float:
    """How far an estimate lies above an independent one, in their combined errors."""
    return (found.value - value) / math.hypot(found.error or 0, error)
