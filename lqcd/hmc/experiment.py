"""One trajectory, on the same field and with the same random numbers, under several solver settings."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lqcd.errors import InputError
from lqcd.hmc.chain import Chain
from lqcd.hmc.dynamics import Dynamics
from lqcd.hmc.folder import SOLVES, Folder, log_lines, solve_lines
from lqcd.hmc.input_file import monomial_names, read_settings
from lqcd.hmc.inverter import RunFailed
from lqcd.hmc.section import OVERRIDE_LINE
from lqcd.hmc.settings import Settings
from lqcd.hmc.solver_keys import SOLVER_KEYS
from lqcd.hmc.tally import Tally
from lqcd.io.tmlqcd_input import Entry, InputFile, parse_value

AS_GIVEN = "as in the input"


@dataclass(frozen=True)
class Variant:
    label: str
    settings: Settings


def read_variants(file: InputFile, settings: Settings, labels: Sequence[str]) -> list[Variant]:
    """The input itself, and then one variant for each label of the form `[monomial.]Key=value,...`."""
    variants = [Variant(AS_GIVEN, settings)]
    for label in labels:
        try:
            changed = file
            for assignment in label.split(","):
                changed = _assigned(changed, assignment)
            variants.append(Variant(label, read_settings(changed, settings.seed)))
        except InputError as error:
            raise InputError(f"--try {label}: {error}") from None
    return variants


def _assigned(file: InputFile, assignment: str) -> InputFile:
    target, _, text = (part.strip() for part in assignment.partition("="))
    monomial, _, key = target.rpartition(".")
    if not text:
        raise InputError("expected Key=value or monomial.Key=value, with commas between several")
    if key.lower() not in map(str.lower, SOLVER_KEYS):
        usual = ", ".join(name for name in SOLVER_KEYS if not name.startswith("HB_"))
        raise InputError(f"{key} is not a solver setting: those are {usual}, and their HB_ forms")
    names = monomial_names(file)
    fermions = {
        block.line: names[block.line]
        for block in file.blocks
        if block.line in names and block.type != "GAUGE"
    }
    chosen = [line for line, name in fermions.items() if monomial.lower() in ("", name.lower())]
    if not chosen:
        raise InputError(
            f"no such monomial solves; those that do are: {', '.join(fermions.values()) or 'none'}"
        )
    entry = {key.lower(): Entry(key, text, parse_value(key, text), OVERRIDE_LINE)}
    blocks = [
        replace(block, entries=block.entries | entry) if block.line in chosen else block
        for block in file.blocks
    ]
    return replace(file, blocks=blocks)


def run_experiment(chain: Chain, variants: Sequence[Variant]) -> list[dict[str, Any]]:
    """The chain's next trajectory, there and back, under each variant. The chain stays as it is."""
    for variant in variants[1:]:
        if variant.settings.tuning == variants[0].settings.tuning:
            chain.listener.warn(f"--try {variant.label} makes no difference to this input")
    return [_run_variant(chain, variant, f"try-{number}") for number, variant in enumerate(variants)]


def _run_variant(chain: Chain, variant: Variant, name: str) -> dict[str, Any]:
    settings, number = variant.settings, chain.trajectories
    folder = Folder(chain.folder.path / name, chain.fields.lattice.world)
    folder.path.mkdir(exist_ok=True)
    folder.clear_logs()
    folder.describe(chain.description(settings))
    dynamics, tally = Dynamics(settings, chain.fields), Tally(settings)
    dynamics.inverter.on_solve = chain.listener.solved
    result: dict[str, Any] = {"settings": variant.label, "folder": str(folder.path), "trajectory": number}
    start = time.perf_counter()
    try:
        trajectory = dynamics.trajectory(chain.gauge, number, reverse=True)
    except RunFailed as error:
        folder.append({SOLVES: solve_lines(number, dynamics.inverter.entries)})
        nothing: dict[str, Any] = {"dh": None, "reversibility": None, "monomials": []}
        return result | nothing | {"failure": chain.report_failure(error, folder.path)}
    folder.append(log_lines(trajectory, time.perf_counter() - start, settings))
    times = dynamics.clock.lap()
    tally.add(trajectory, times)
    chain.listener.finished(trajectory, times)
    solving = [each for each in tally.summary()["monomials"] if each["name"] in settings.fermion_names]
    return result | {
        "dh": trajectory.dh,
        "reversibility": vars(trajectory.reversal),
        "monomials": solving,
        "failure": None,
    }
