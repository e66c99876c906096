"""lqcd-hmc"""

import math
import sys
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from lqcd._version import __version__
from lqcd.cli.common import (
    BAD_ANSWER,
    SETTINGS,
    emit,
    force_option,
    json_option,
    printable,
    progress_bar,
    run_command,
    warn,
)
from lqcd.cli.operator_flags import machine_flags
from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice, parse_extents
from lqcd.geometry.world import World
from lqcd.hmc.actions.inverter import SolveEntry
from lqcd.hmc.chain.experiment import run_experiment
from lqcd.hmc.chain.markov import Listener, open_chain
from lqcd.hmc.chain.migration import migrate_input
from lqcd.hmc.chain.summary_text import describe_run
from lqcd.hmc.clock import Times
from lqcd.hmc.dynamics import Trajectory
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.input.variants import read_variants
from lqcd.hmc.tuning.tuner import tune, tuned_output
from lqcd.io.outputs import check_outputs
from lqcd.tmlqcd.syntax import read_input

EXAMPLES = """\b
Examples:
  lqcd-hmc hmc.input --out chain --trajectories 100
  lqcd-hmc hmc.input --out chain --trajectories 200      (goes on from 100)
  lqcd-hmc hmc.input --out chain --try Pipeline=1 --try light.Pipeline=1,Recurrence=meurant
  lqcd-hmc hmc.input --out chain --try heavy.rho=0.2,light.rho2=0.2 --try IntegrationSteps1=8
  lqcd-hmc hmc.input --out chain --try light.Solver=mg,Solver.vectors=16 --samples 8 --no-reverse
  lqcd-hmc hmc.input --out chain --tune                  (writes chain/tuned.input)
  mpiexec -n 4 lqcd-hmc hmc.input --out chain --grid 1x1x2x2

Exit codes: 0 done, 1 a solve or a measurement failed or a spectrum strayed, 2 bad input or set-up."""

_TUNING_SAMPLES = 8


class _Progress(Listener):
    """A bar on a terminal, and in a batch job's log a line for each trajectory."""

    def __init__(self, bar: "tqdm[Any]", world: World) -> None:
        self._bar, self._world = bar, world

    def warn(self, message: str) -> None:
        warn(message, self._world)

    def trying(self, label: str) -> None:
        if self._world.is_root:
            tqdm.write(printable(f"trying: {label}"), file=sys.stderr)

    def solved(self, entry: SolveEntry) -> None:
        text = f"{entry['monomial']} {entry['phase']}: {entry['iterations']} iterations"
        self._bar.set_postfix_str(printable(text), refresh=False)
        self._bar.update(0)

    def finished(self, trajectory: Trajectory, times: Times) -> None:
        notes = ((entry["monomial"], note) for entry in trajectory.solves for note in entry.get("notes", ()))
        for monomial, note in dict.fromkeys(notes):
            self.warn(f"trajectory {trajectory.number}, a solve of {monomial}: {note}")
        for force in trajectory.forces if self._world.is_root else ():
            line = (
                f"# squared force for monomial {force.monomial} on timescale {force.timescale}: "
                f"aver: {force.average:.8e} max: {force.largest:.8e}"
            )
            tqdm.write(printable(line), file=sys.stderr)
        text = (
            f"trajectory {trajectory.number}: plaquette {trajectory.loops.plaquette:.6f}, "
            f"dH {trajectory.dh:.3g}, {'accepted' if trajectory.accepted else 'rejected'}"
        )
        if not self._bar.disable:
            self._bar.set_description_str(text, refresh=False)
            self._bar.update()
        elif self._world.is_root:
            click.echo(text, err=True)


@click.command("lqcd-hmc", context_settings=SETTINGS, epilog=EXAMPLES)
@click.argument("input_path", metavar="INPUT", type=Path)
@click.option(
    "--out", type=Path, required=True, metavar="DIR", help="The chain's folder. A chain there is resumed."
)
@click.option(
    "--trajectories",
    type=click.IntRange(0, 10**9),
    metavar="N",
    help="The length of the chain, from its start in DIR.  "
    "[default: by the input's Measurements; with --try or --tune, 0]",
)
@click.option("--seed", type=click.IntRange(0, 2**64 - 1), metavar="N", help="[default: the input's Seed]")
@click.option(
    "--try",
    "tries",
    multiple=True,
    metavar="[MONOMIAL.]KEY=VALUE,...",
    help="Then run the next trajectory as the input has it and with these settings of the solvers, the "
    "monomials or the integrator, and compare. May be given several times.",
)
@click.option(
    "--tune",
    "tunes",
    is_flag=True,
    help="Then propose the Hasenbusch masses, the timescales and the steps, try them beside the input, and "
    "write DIR/tuned.input.",
)
@click.option(
    "--samples",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="So many trajectories for each setting, to estimate its acceptance.  "
    f"[default: 1 with --try, {_TUNING_SAMPLES} with --tune]",
)
@click.option(
    "--reverse/--no-reverse",
    default=None,
    help="Whether each of those trajectories is also run back, which doubles its time.  "
    "[default: with --try, but not with --tune]",
)
@machine_flags
@force_option
@json_option
@click.version_option(__version__)
@click.pass_obj
def cli(
    world: World,
    input_path: Path,
    out: Path,
    trajectories: int | None,
    seed: int | None,
    tries: tuple[str, ...],
    tunes: bool,
    samples: int | None,
    reverse: bool | None,
    backend: str | None,
    grid: str | None,
    transport: str | None,
    force: bool,
    as_json: bool,
) -> int:
    """Run Hybrid Monte Carlo from a tmLQCD input file, on a GPU if there is one."""
    if tries and tunes:
        raise InputError("--try and --tune write the same folders: give one of them")
    for flag, value in (("--samples", samples), ("--reverse" if reverse else "--no-reverse", reverse)):
        if value is not None and not (tries or tunes):
            raise InputError(f"{flag} applies only with --try or --tune")
    samples, reverse = samples or (_TUNING_SAMPLES if tunes else 1), not tunes if reverse is None else reverse
    file, kept = migrate_input(read_input(input_path), out, world)
    extents = None if grid is None else parse_extents(grid, "--grid")
    settings = read_settings(file, seed, lambda dims: Lattice.split(dims, world, extents))
    variants = read_variants(file, settings, tries) if tries else []
    with progress_bar(world, desc="preparing", unit="traj", miniters=0, smoothing=0) as bar:
        progress = _Progress(bar, world)
        with open_chain(settings, out, progress, backend or "auto", transport or "auto", force) as chain:
            if tunes:
                check_outputs([tuned_output(out)], [input_path], force, world)
            for note in (*kept, *settings.notes):
                progress.warn(note)
            if trajectories is None:
                trajectories = 0 if tries or tunes else chain.length_asked_by_input
            bar.reset(
                math.inf if tunes else max(0, trajectories - chain.trajectories) + len(variants) * samples
            )
            summary = chain.extend(trajectories) | {"experiment": None, "tuning": None}
            if tries and not summary["failure"]:
                summary["experiment"] = run_experiment(chain, variants, samples, reverse)
            if tunes and not summary["failure"]:
                summary |= tune(chain, file, samples, reverse)
    emit(summary, as_json, lambda document: printable(describe_run(document)), world)
    failures = [part["failure"] for part in (summary, *(summary["experiment"] or ())) if part["failure"]]
    for failure in failures if world.is_root else ():
        click.echo(f"error: {printable(failure['message'])}", err=True)
    return BAD_ANSWER if failures or summary["failed_measurements"] else 0


def main() -> None:
    run_command(cli)


if __name__ == "__main__":
    main()
