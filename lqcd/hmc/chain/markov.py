"""A Markov chain that lives in an output folder."""

import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lqcd.device import choose_backend
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.geometry.lattice import show
from lqcd.hmc.actions.inverter import RunFailed, SolveEntry, SolveFailed
from lqcd.hmc.chain.checkpoint import Checkpoint
from lqcd.hmc.chain.folder import Folder
from lqcd.hmc.chain.log_lines import SOLVES, gauge_header, json_lines, log_lines
from lqcd.hmc.chain.replay import environment, save_replay
from lqcd.hmc.chain.spectra import watch_spectra
from lqcd.hmc.chain.start import find_origin, first_gauge, read_gauge
from lqcd.hmc.chain.tally import Tally
from lqcd.hmc.chain.writer import Writer, open_writer
from lqcd.hmc.clock import Times
from lqcd.hmc.dynamics import Dynamics, Trajectory
from lqcd.hmc.input.building import dynamics_of, monomials_of
from lqcd.hmc.memory import require_room
from lqcd.hmc.settings import START_KEYS, Settings
from lqcd.problems import provenance
from lqcd.tmlqcd.measurements import measure
from lqcd.tmlqcd.settings import is_due


class Listener:
    """A chain reports its progress to one of these. The base class ignores it all."""

    def warn(self, message: str) -> None: ...

    def trying(self, label: str) -> None:
        """The trajectories that follow are of an experiment, and do not belong to the chain."""

    def solved(self, entry: SolveEntry) -> None: ...

    def finished(self, trajectory: Trajectory, times: Times) -> None: ...


@contextmanager
def open_chain(
    settings: Settings,
    path: Path,
    listener: Listener,
    backend: str = "auto",
    transport: str = "auto",
    force: bool = False,
) -> Iterator["StoredChain"]:
    """Start the chain in a folder, or take it up where it stands. Collective, like all that a chain does.

    With `force` the chain may replace configurations and measurements that it did not write.
    """
    world = settings.lattice.world
    folder = Folder(path, world, [settings.input_path], force)
    stored = folder.read_checkpoint()
    if stored is None or stored.is_empty:  # these refusals leave no trace in the folder
        if settings.objections:
            raise InputError(settings.objections[0])
        world.on_root(lambda: find_origin(settings, path))
    fields = GaugeAlgebra(settings.lattice, choose_backend(backend, world), transport)
    require_room(monomials_of(settings), fields, settings.reversibility_interval > 0)
    _ = fields.transport  # one that cannot work is refused here
    with folder.locked(), open_writer(settings, fields, path) as writer:
        yield StoredChain(settings, fields, folder, writer, listener)


class StoredChain:
    def __init__(
        self, settings: Settings, fields: GaugeAlgebra, folder: Folder, writer: Writer, listener: Listener
    ) -> None:
        self.settings, self.fields, self.folder, self.listener = settings, fields, folder, listener
        self._writer = writer
        checkpoint = folder.read_checkpoint()
        if checkpoint and not checkpoint.is_empty:
            _require_same_physics(checkpoint.physics, settings.physics, folder.path)
            folder.check_own_files()
            self.gauge, self._checkpoint = read_gauge(folder.checkpoint_path, fields), checkpoint
            if checkpoint.store_counter is None and settings.store_counter is not None:
                listener.warn("InitialStoreCounter is unused, since this chain began without it")
            for objection in settings.objections:
                listener.warn(f"the chain goes on as it began, but a new one would be refused: {objection}")
        else:  # before the first trajectory there is nothing to keep
            self.gauge, self._checkpoint = self._begin(checkpoint)
        self._failed_measurements: list[str] = []

    @property
    def trajectories(self) -> int:
        return self._checkpoint.next_trajectory - self._checkpoint.first_trajectory

    @property
    def next_trajectory(self) -> int:
        return self._checkpoint.next_trajectory

    @property
    def length_asked_by_input(self) -> int:
        """With a store counter `Measurements` counts the trajectories of this run, and otherwise all."""
        return self.settings.trajectories + self.trajectories * (self._checkpoint.store_counter is not None)

    def extend(self, length: int) -> dict[str, Any]:
        """Run until the chain has `length` trajectories or cannot go on, and return a summary of the run.

        All of it is on disk when this returns. A write that fails raises its error, and ends the run.
        """
        dynamics, tally, failure = dynamics_of(self.settings, self.fields), Tally(self.settings), None
        dynamics.inverter.on_solve = self._after_solve
        spectra = watch_spectra(dynamics, self.listener.warn)
        self.folder.rewind(
            self._checkpoint, self.settings.save_interval, self._checkpoint.first_trajectory + length
        )
        self._writer.update_counter(self._checkpoint, self.gauge, at_end=False)
        if self.trajectories < length:
            self._note_tuning()
        if self.trajectories < length or self.trajectories == 0:
            self.folder.describe(self.description(self.settings) | {"changes": self._checkpoint.changes})
        try:
            while self.trajectories < length:
                for spectrum in spectra:
                    spectrum.before_trajectory(self.gauge, self.next_trajectory)
                trajectory, times = self._advance(dynamics), dynamics.clock.lap()
                tally.add(trajectory, times)
                self.listener.finished(trajectory, times)
                dynamics.inverter.entries = []
            for spectrum in spectra:
                spectrum.after_run(self.gauge, self.next_trajectory)
        except RunFailed as error:
            self._writer.wait()
            self.folder.append({SOLVES: json_lines(self.next_trajectory, dynamics.inverter.entries)})
            failure = self.report_failure(error, self.folder.path, self.next_trajectory)
            for spectrum in spectra if dynamics.inverter.entries else ():  # it may explain a failed solve
                spectrum.look(self.gauge, self.next_trajectory)
        self._writer.update_counter(self._checkpoint, self.gauge, at_end=True)
        return {
            "folder": str(self.folder.path),
            "trajectories": self.trajectories,
            "next_trajectory": self.next_trajectory,
            "plaquette": self.fields.loops(self.gauge.links).plaquette,
            **tally.summary(),
            "spectra": [each.summary() for each in spectra if each.extremes],
            "failure": failure,
            "failed_measurements": self._failed_measurements,
        }

    def description(self, settings: Settings) -> dict[str, Any]:
        """The content of run.json."""
        machine = {"backend": self.fields.backend.name, "grid": show(self.fields.lattice.grid)}
        start = {key: value for key, value in self._checkpoint.physics.items() if key in START_KEYS}
        physics = {key: x for key, x in settings.physics.items() if key in start or key not in START_KEYS}
        return {
            "inputs": physics | start | settings.tuning | machine,
            "code": provenance.code(),
            "environment": environment(self.fields),
        }

    def report_failure(self, error: RunFailed, folder: Path, number: int) -> dict[str, Any]:
        """Describe a failure for the summary, and save what `lqcd-solve --replay` needs to repeat it."""
        message, record = f"trajectory {number}: {error}", None
        if isinstance(error, SolveFailed):
            record = str(save_replay(error, folder / f"failed-{number:04}", self.fields))
            message += f". Repeat it with: lqcd-solve --replay {shlex.quote(record)}"
        return {"trajectory": number, "monomial": error.monomial, "record": record, "message": message}

    def _begin(self, unused: Checkpoint | None) -> tuple[GaugeField, Checkpoint]:
        settings, folder = self.settings, self.folder
        origin = self.fields.lattice.world.on_root(lambda: find_origin(settings, folder.path))
        if isinstance(origin.start, Path):
            folder.reads.append(origin.start)
        folder.check_own_files()
        gauge = first_gauge(origin.start, settings.seed, self.fields)
        if unused and unused.first_trajectory >= origin.trajectory:  # or else tmLQCD has gone on since
            folder.rewind(unused, 0, unused.next_trajectory)
        checkpoint = Checkpoint(
            next_trajectory=origin.trajectory,
            log_rows=folder.adopt(origin.trajectory),
            physics=settings.physics,
            tuning=settings.tuning,
            changes=[],
            first_trajectory=origin.trajectory,
            store_counter=origin.store,
        )
        header = gauge_header(settings, max(0, checkpoint.header_number))
        folder.write_checkpoint(self.fields.with_plaquette(gauge.links), checkpoint, header)
        if origin.note:
            self.listener.warn(origin.note)
        return gauge, checkpoint

    def _advance(self, dynamics: Dynamics) -> Trajectory:
        settings, number, start = self.settings, self.next_trajectory, time.perf_counter()
        reverse = is_due(number, settings.reversibility_interval)
        trajectory = dynamics.trajectory(self.gauge, number, reverse, settings.monitors_forces)
        texts = log_lines(
            trajectory, time.perf_counter() - start, settings, self._checkpoint.store_counter is not None
        )
        with dynamics.clock.timing("measurements"):
            measured = measure(settings.measurements, self.fields, trajectory.gauge, settings.seed, number)
        for message in measured.failures:
            self.listener.warn(message)
        self._failed_measurements += measured.failures
        with dynamics.clock.timing("files"):
            checkpoint = self._checkpoint.one_trajectory_later(texts, settings.save_interval)
            self._writer.begin_writing(checkpoint, trajectory.gauge, texts, measured.files)
        self.gauge, self._checkpoint = trajectory.gauge, checkpoint
        return trajectory

    def _after_solve(self, entry: SolveEntry) -> None:
        self._writer.raise_any_failure()  # so that a full disk does not cost a whole trajectory more
        self.listener.solved(entry)

    def _note_tuning(self) -> None:
        checkpoint, tuning, number = self._checkpoint, self.settings.tuning, self.next_trajectory
        changes = checkpoint.changes
        if (changed := _differences(checkpoint.tuning, tuning)) and self.trajectories:
            self.listener.warn(f"solver settings change at trajectory {number}: {_listed(changed)}")
            changes = [*changes, {"trajectory": number, "inputs": changed}]
        self._checkpoint = replace(checkpoint, tuning=tuning, changes=changes)


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {key: [old.get(key), new.get(key)] for key in {**old, **new} if old.get(key) != new.get(key)}


def _listed(changes: Mapping[str, list[Any]], most: int = 4) -> str:
    items = [
        "{} from {} to {}".format(key, *("unset" if value is None else value for value in values))
        for key, values in changes.items()
    ]
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def _require_same_physics(old: Mapping[str, Any], new: Mapping[str, Any], path: Path) -> None:
    changed = _differences(old, new)
    if "startcondition" in changed and new["startcondition"] == "continue":  # as tmLQCD's users resume
        changed = {key: change for key, change in changed.items() if key not in START_KEYS}
    if changed:
        raise InputError(
            f"cannot resume the chain in {path} with other physics: this changes {_listed(changed)}; "
            "restore that, or choose another folder"
        )
