"""A Markov chain that lives in an output folder."""

import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lqcd.device import choose_backend
from lqcd.errors import InputError
from lqcd.gauge.links import GaugeAlgebra
from lqcd.geometry.lattice import Lattice, show
from lqcd.geometry.world import ALONE, World
from lqcd.hmc.clock import Times
from lqcd.hmc.dynamics import Dynamics, Spectrum, Trajectory
from lqcd.hmc.folder import LOGS, SOLVES, Checkpoint, Folder, log_lines, solve_lines
from lqcd.hmc.inverter import Entry, RunFailed, SolveFailed
from lqcd.hmc.replay import save_replay
from lqcd.hmc.settings import Settings
from lqcd.hmc.start import first_gauge, read_gauge, require_room
from lqcd.hmc.tally import Tally
from lqcd.io import save_gauge
from lqcd.problems import provenance

_START_KEYS = ("startcondition", "gaugeconfiginputfile")


class Listener:
    """Hears how a run goes. This one keeps it to itself."""

    def warn(self, message: str) -> None: ...

    def solved(self, entry: Entry) -> None: ...

    def finished(self, trajectory: Trajectory, times: Times) -> None: ...


@contextmanager
def open_chain(
    settings: Settings,
    path: Path,
    listener: Listener,
    world: World = ALONE,
    backend: str = "auto",
    grid: Sequence[int] | None = None,
) -> Iterator["Chain"]:
    """Start the chain in a folder, or take it up where it stands. Collective, like all that a chain does."""
    fields = GaugeAlgebra(Lattice.split(settings.dims, world, grid), choose_backend(backend, world))
    require_room(settings, fields)
    folder = Folder(path, world)
    with folder.locked():
        yield Chain(settings, fields, folder, listener)


class Chain:
    def __init__(self, settings: Settings, fields: GaugeAlgebra, folder: Folder, listener: Listener) -> None:
        self.settings, self.fields, self.folder, self.listener = settings, fields, folder, listener
        checkpoint = folder.read_checkpoint()
        if checkpoint and checkpoint.trajectories:  # before the first one there is nothing to keep
            _require_same_physics(checkpoint.physics, settings.physics, folder.path)
            self.gauge = read_gauge(folder.checkpoint_path, fields)
        else:
            checkpoint = Checkpoint(0, dict.fromkeys(LOGS, 0), settings.physics, settings.tuning, [])
            self.gauge = first_gauge(settings, fields)
            folder.write_checkpoint(fields.for_saving(self.gauge.links), checkpoint)
        self._checkpoint = checkpoint
        self._spectra: dict[str, Spectrum] = {}

    @property
    def trajectories(self) -> int:
        """How many it has."""
        return self._checkpoint.trajectories

    def extend(self, length: int) -> dict[str, Any]:
        """Run until it has so many trajectories or a solve fails, and return a summary of this stretch."""
        dynamics, tally, failure = Dynamics(self.settings, self.fields), Tally(self.settings), None
        dynamics.inverter.on_solve = self.listener.solved
        self.folder.rewind(self._checkpoint, self._to_save(length))
        if self.trajectories < length:
            self._note_tuning()
        if self.trajectories < length or self.trajectories == 0:
            self.folder.describe(self.description(self.settings) | {"changes": self._checkpoint.changes})
        try:
            while self.trajectories < length:
                self._check_spectra(dynamics, always=tally.trajectories == 0)
                trajectory, times = self._advance(dynamics), dynamics.clock.lap()
                tally.add(trajectory, times)
                self.listener.finished(trajectory, times)
        except RunFailed as error:
            self.folder.append({SOLVES: solve_lines(self.trajectories, dynamics.inverter.entries)})
            failure = self.report_failure(error, self.folder.path)
            self._check_spectra(dynamics, always=True)
        return {
            "folder": str(self.folder.path),
            "trajectories": self.trajectories,
            "plaquette": self.fields.loops(self.gauge.links).plaquette,
            **tally.summary(),
            "spectra": [vars(each) | {"covered": each.is_covered} for each in self._spectra.values()],
            "failure": failure,
        }

    def description(self, settings: Settings) -> dict[str, Any]:
        """The content of run.json."""
        machine = {"backend": self.fields.backend.name, "grid": show(self.fields.lattice.grid)}
        return {
            "inputs": self._checkpoint.physics | settings.tuning | machine,
            "code": provenance.code(),
            "environment": self.fields.environment(),
        }

    def report_failure(self, error: RunFailed, folder: Path) -> dict[str, Any]:
        """Save what repeats a failed solve."""
        message, record = f"trajectory {self.trajectories}: {error}", None
        if isinstance(error, SolveFailed):
            record = str(save_replay(error, folder / f"failed-{self.trajectories:04}", self.fields))
            message += f". Repeat it with: lqcd-solve --replay {shlex.quote(record)}"
        return {
            "trajectory": self.trajectories,
            "monomial": error.monomial,
            "record": record,
            "message": message,
        }

    def _to_save(self, length: int) -> range:
        interval = self.settings.save_interval
        if not interval:
            return range(0)
        return range((self.trajectories // interval + 1) * interval, length + 1, interval)

    def _advance(self, dynamics: Dynamics) -> Trajectory:
        settings, number, start = self.settings, self.trajectories, time.perf_counter()
        trajectory = dynamics.trajectory(self.gauge, number, _is_due(number, settings.reversibility_interval))
        seconds = time.perf_counter() - start
        with dynamics.clock.timing("files"):
            texts = log_lines(trajectory, seconds, settings)
            self.folder.append(texts)
            lines = {name: count + texts[name].count("\n") for name, count in self._checkpoint.lines.items()}
            saved = self.fields.for_saving(trajectory.gauge.links)
            if _is_due(number + 1, settings.save_interval):
                path = self.folder.configuration(number + 1)
                save_gauge(path, saved, bits=settings.save_bits, info=f"trajectory nr = {number + 1}")
            checkpoint = replace(self._checkpoint, trajectories=number + 1, lines=lines)
            self.folder.write_checkpoint(saved, checkpoint)
        self.gauge, self._checkpoint = trajectory.gauge, checkpoint
        return trajectory

    def _note_tuning(self) -> None:
        checkpoint, tuning = self._checkpoint, self.settings.tuning
        changes = checkpoint.changes
        if (changed := _differences(checkpoint.tuning, tuning)) and self.trajectories:
            self.listener.warn(
                f"solver settings change at trajectory {self.trajectories}: {_listed(changed)}"
            )
            changes = [*changes, {"trajectory": self.trajectories, "inputs": changed}]
        self._checkpoint = replace(checkpoint, tuning=tuning, changes=changes)

    def _check_spectra(self, dynamics: Dynamics, always: bool) -> None:
        for spectrum in dynamics.spectra(self.gauge, self.trajectories, always):
            earlier = self._spectra.get(spectrum.monomial, spectrum)
            widest = replace(
                spectrum, least=min(spectrum.least, earlier.least), most=max(spectrum.most, earlier.most)
            )
            if not spectrum.is_covered and (earlier is spectrum or widest != earlier):
                self.listener.warn(
                    f"trajectory {self.trajectories}: the spectrum of {spectrum.monomial} runs from "
                    f"{spectrum.least:.4g} to {spectrum.most:.4g}, which leaves the range from "
                    f"StildeMin = {spectrum.stilde_min:g} to StildeMax = {spectrum.stilde_max:g}"
                )
            self._spectra[spectrum.monomial] = widest


def _is_due(count: int, interval: int) -> bool:
    return interval > 0 and count % interval == 0


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {key: [old.get(key), new.get(key)] for key in {**old, **new} if old.get(key) != new.get(key)}


def _listed(changes: Mapping[str, list[Any]], most: int = 4) -> str:
    items = [f"{key} from {old} to {new}".replace(" None", " unset") for key, (old, new) in changes.items()]
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def _require_same_physics(old: Mapping[str, Any], new: Mapping[str, Any], path: Path) -> None:
    changed = _differences(old, new)
    if "startcondition" in changed and new["startcondition"] == "continue":  # as tmLQCD's users resume
        changed = {key: change for key, change in changed.items() if key not in _START_KEYS}
    if changed:
        raise InputError(
            f"cannot resume the chain in {path} with other physics: this changes {_listed(changed)}; "
            "restore that, or choose another folder"
        )
