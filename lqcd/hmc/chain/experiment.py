"""The chain's next trajectory, on the same field and with the same random numbers, under several settings."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.geometry.world import ALONE
from lqcd.hmc.actions.inverter import RunFailed
from lqcd.hmc.chain.folder import DESCRIPTION, Folder
from lqcd.hmc.chain.log_lines import LOGS, SOLVES, json_lines, log_lines
from lqcd.hmc.chain.markov import StoredChain
from lqcd.hmc.chain.replay import REPLAY_FILES
from lqcd.hmc.chain.tally import Tally
from lqcd.hmc.dynamics import Trajectory
from lqcd.hmc.input.building import dynamics_of
from lqcd.hmc.input.variants import Variant
from lqcd.hmc.settings import CHAIN_PHASES, REVERSIBILITY

_AVERAGED = ("iterations", "refreshes", "solver_seconds", "seconds", "clock_seconds")


def run_experiment(chain: StoredChain, variants: Sequence[Variant], samples: int = 1) -> list[dict[str, Any]]:
    """Run `samples` trajectories of each variant from the chain's field, forward and in reverse."""
    for variant in variants:
        for note in variant.notes:
            chain.listener.warn(f"--try {variant.label}: {note}")
    paths = [chain.folder.path / f"try-{k}" for k in range(len(variants))]
    chain.fields.lattice.world.on_root(lambda: _clear_earlier_experiments(chain.folder, paths))
    return [_run_variant(chain, each, path, samples) for each, path in zip(variants, paths, strict=True)]


def _clear_earlier_experiments(home: Folder, wanted: Sequence[Path]) -> None:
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


def _run_variant(chain: StoredChain, variant: Variant, path: Path, samples: int) -> dict[str, Any]:
    settings, first = variant.settings, chain.next_trajectory
    folder = Folder(path, chain.fields.lattice.world)
    folder.path.mkdir(exist_ok=True)
    folder.describe(chain.description(settings))
    dynamics, tally, done = dynamics_of(settings, chain.fields), Tally(settings), []
    dynamics.inverter.on_solve = chain.listener.solved
    result: dict[str, Any] = {"settings": variant.label, "folder": str(folder.path), "trajectory": first}
    for number in range(first, first + samples):
        start = time.perf_counter()
        try:
            trajectory = dynamics.trajectory(chain.gauge, number, True, settings.monitors_forces)
        except RunFailed as error:
            folder.append({SOLVES: json_lines(number, dynamics.inverter.entries)})
            nothing: dict[str, Any] = {"dh": None, "reversibility": None, "monomials": [], "totals": None}
            return result | nothing | {"failure": chain.report_failure(error, folder.path, number)}
        folder.append(log_lines(trajectory, time.perf_counter() - start, settings, as_tmlqcd=False))
        times = dynamics.clock.lap()
        tally.add(trajectory, times)
        chain.listener.finished(trajectory, times)
        done.append(_figures(trajectory))
    solving = [each for each in tally.summary()["monomials"] if each["name"] in settings.fermion_names]
    worst = {key: max((each[f"back_{key}"] for each in done), key=abs) for key in ("dh", "links")}
    return result | {
        "dh": done[0]["dh"],
        "reversibility": worst,
        "monomials": solving,
        "totals": _totals(done),
        "failure": None,
    }


def _figures(trajectory: Trajectory) -> dict[str, float]:
    assert trajectory.reversal is not None
    forward = [entry for entry in trajectory.solves if entry["phase"] in CHAIN_PHASES]
    reverse = [entry for entry in trajectory.solves if entry["phase"] == REVERSIBILITY]
    solver_seconds = sum(entry["seconds"] for entry in forward)
    # For a time without compiling, take the forward run's solves and all the rest from the reverse run.
    other_seconds = trajectory.reversal.seconds - sum(entry["seconds"] for entry in reverse)
    return {
        "dh": trajectory.dh,
        "back_dh": trajectory.reversal.dh,
        "back_links": trajectory.reversal.links,
        "iterations": sum(entry["iterations"] for entry in forward),
        "solver_seconds": solver_seconds,
        "seconds": solver_seconds + other_seconds,
        "clock_seconds": trajectory.seconds,
        "refreshes": sum(entry.get("refreshes", 0) for entry in forward),
    }


def _totals(done: Sequence[dict[str, float]]) -> dict[str, float]:
    """The cost and the acceptance of one trajectory, as means over the samples."""
    means = {key: sum(each[key] for each in done) / len(done) for key in done[0] if key in _AVERAGED}
    rms_dh = math.hypot(*(each["dh"] for each in done)) / math.sqrt(len(done))
    # A Gaussian dH whose exp(-dH) averages to 1 has a variance of twice its mean. The acceptance that
    # follows from its mean square is far less noisy than min(1, exp(-dH)).
    mean_dh = math.hypot(1, rms_dh) - 1
    acceptance = math.erfc(math.sqrt(mean_dh) / 2)
    return means | {
        "samples": len(done),
        "rms_dh": rms_dh,
        "acceptance": acceptance,
        "seconds_per_accepted": means["seconds"] / acceptance if acceptance > 0 else math.inf,
    }
