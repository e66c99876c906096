"""The chain's next trajectory, on the same field and with the same random numbers, under several settings."""

import gc
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.geometry.world import ALONE
from lqcd.hmc.actions.inverter import RunFailed
from lqcd.hmc.chain.folder import DESCRIPTION, Folder
from lqcd.hmc.chain.log_lines import LOGS, SOLVES, json_lines, log_lines
from lqcd.hmc.chain.markov import StoredChain
from lqcd.hmc.chain.pricing import Sample, totals
from lqcd.hmc.chain.replay import REPLAY_FILES
from lqcd.hmc.chain.tally import Tally
from lqcd.hmc.dynamics import Dynamics, ForceNorms, Trajectory
from lqcd.hmc.input.building import dynamics_of, monomials_of
from lqcd.hmc.input.variants import Variant
from lqcd.hmc.memory import require_room
from lqcd.hmc.settings import CHAIN_PHASES, REVERSIBILITY, Settings


def run_experiment(
    chain: StoredChain, variants: Sequence[Variant], samples: int = 1, reverse: bool = True
) -> list[dict[str, Any]]:
    """Run `samples` trajectories of each variant from the chain's field, and price them beside the first."""
    for variant in variants:
        require_room(monomials_of(variant.settings), chain.fields, reverse)
        for note in variant.notes:
            chain.listener.warn(f"--try {variant.label}: {note}")
    paths = clear_earlier_experiments(chain, len(variants))
    runs = [_run_variant(chain, *each, samples, reverse) for each in zip(variants, paths, strict=True)]
    return [result | {"totals": totals(done, runs[0][1]) if done else None} for result, done in runs]


def trial_dynamics(chain: StoredChain, settings: Settings) -> Dynamics:
    """The dynamics of other settings, in the memory that those before them have left."""
    gc.collect()  # the traces of compiled kernels refer to themselves, and hold the earlier operators
    dynamics = dynamics_of(settings, chain.fields)
    dynamics.inverter.on_solve = chain.listener.solved
    return dynamics


def clear_earlier_experiments(chain: StoredChain, variants: int) -> list[Path]:
    """Make room for so many variants, and return their folders."""
    paths = [chain.folder.path / f"try-{k}" for k in range(variants)]
    chain.fields.lattice.world.on_root(lambda: _delete_own_files(chain.folder, paths))
    return paths


def _delete_own_files(home: Folder, wanted: Sequence[Path]) -> None:
    """Delete what earlier experiments wrote, so that every try-K belongs to this one. Other files stay."""
    files: list[Path] = []
    for path in sorted({*wanted, *home.path.glob("try-*")}):
        folder = Folder(path, ALONE, home.reads, home.force)
        if folder.checkpoint_path.exists() or path.is_symlink() or path.is_file():
            if path in wanted:
                raise InputError(
                    f"--try would write into {path}, which is a chain, a link or a file: move it"
                )
        elif path.is_dir() and path.name.removeprefix("try-").isdecimal():
            folder.check_own_files()
            files += [file for name in REPLAY_FILES for file in path.glob(f"failed-[0-9]*/{name}")]
            files += [file for name in (*LOGS, DESCRIPTION) if (file := path / name).exists()]
    for file in files:
        home.require_unread(file)
    for file in files:
        file.unlink()
        if not any(file.parent.iterdir()):
            file.parent.rmdir()


def _run_variant(
    chain: StoredChain, variant: Variant, path: Path, samples: int, reverse: bool
) -> tuple[dict[str, Any], list[Sample] | None]:
    settings, first = variant.settings, chain.next_trajectory
    folder = Folder(path, chain.fields.lattice.world)
    chain.listener.trying(variant.label)
    folder.path.mkdir(exist_ok=True)
    folder.describe(chain.description(settings))
    dynamics, tally, done = trial_dynamics(chain, settings), Tally(settings), list[Sample]()
    result: dict[str, Any] = {"settings": variant.label, "folder": str(folder.path), "trajectory": first}
    forces: dict[str, dict[str, float]] = {}
    for number in range(first, first + samples):
        start = time.perf_counter()
        try:
            trajectory = dynamics.trajectory(
                chain.gauge, number, reverse, settings.monitors_forces or not done
            )
        except RunFailed as error:
            folder.append({SOLVES: json_lines(number, dynamics.inverter.entries)})
            nothing: dict[str, Any] = {"dh": None, "reversibility": None, "monomials": [], "forces": {}}
            return result | nothing | {"failure": chain.report_failure(error, folder.path, number)}, None
        folder.append(log_lines(trajectory, time.perf_counter() - start, settings, as_tmlqcd=False))
        forces = forces or {each.monomial: _force_figures(each) for each in trajectory.forces}
        times = dynamics.clock.lap()
        tally.add(trajectory, times)
        chain.listener.finished(
            trajectory if settings.monitors_forces else replace(trajectory, forces=[]), times
        )
        done.append(_figures(trajectory))
        del trajectory  # its field would add to the next one's memory
    solving = [each for each in tally.summary()["monomials"] if each["name"] in settings.fermion_names]
    worst = {key: max((each[f"back_{key}"] for each in done), key=abs) for key in ("dh", "links") if reverse}
    figures = {"dh": done[0]["dh"], "reversibility": worst or None, "monomials": solving, "forces": forces}
    return result | figures | {"failure": None}, done


def _force_figures(norms: ForceNorms) -> dict[str, float]:
    return {"timescale": norms.timescale, "average": norms.average, "largest": norms.largest}


def _figures(trajectory: Trajectory) -> Sample:
    forward = [entry for entry in trajectory.solves if entry["phase"] in CHAIN_PHASES]
    figures = {
        "dh": trajectory.dh,
        "iterations": sum(entry["iterations"] for entry in forward),
        "work": trajectory.work,
        "solver_seconds": sum(entry["seconds"] for entry in forward),
        "seconds": trajectory.seconds,
        "clock_seconds": trajectory.seconds,
        "refreshes": sum(entry.get("refreshes", 0) for entry in forward),
    }
    if back := trajectory.reversal:
        # For a time without compiling, take the forward run's solves and all the rest from the reverse run.
        solving = sum(entry["seconds"] for entry in trajectory.solves if entry["phase"] == REVERSIBILITY)
        seconds = figures["solver_seconds"] + back.seconds - solving
        figures |= {"back_dh": back.dh, "back_links": back.links, "seconds": seconds}
    return figures
