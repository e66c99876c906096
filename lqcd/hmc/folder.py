"""An output folder: its logs, and the checkpoint that says how much of them counts.

A trajectory is first appended to the logs, and then the checkpoint is replaced in one step. A run that
resumes cuts the logs back to the rows counted in the checkpoint, whenever it was killed.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.files import require_writable, strict_json, write_text
from lqcd.geometry.world import World
from lqcd.hmc.dynamics import Trajectory
from lqcd.hmc.log_tail import find_tail
from lqcd.hmc.settings import ACCEPTANCE, DERIVATIVE, HEATBATH, Settings
from lqcd.io import open_gauge, save_gauge
from lqcd.records import require_format, require_layout

FORMAT = 1
"""Of run.json with the logs beside it, and of the checkpoint."""

OUTPUT, SOLVES, REVERSALS = "output.data", "solves.jsonl", "return_check.data"
LOGS = (OUTPUT, SOLVES, REVERSALS)

_MARK = "lqcd-hmc checkpoint = "
_LAYOUT = {
    "trajectories": int,
    "lines": dict.fromkeys(LOGS, int),
    "physics": dict,
    "tuning": dict,
    "changes": list,
}


@dataclass(frozen=True)
class Checkpoint:
    """It travels in the header of the gauge field that it belongs to."""

    trajectories: int
    lines: dict[str, int]
    """Of each log."""
    physics: dict[str, Any]
    tuning: dict[str, Any]
    changes: list[dict[str, Any]]
    """Where along the chain solver settings changed, and how."""


class Folder:
    """Every method is collective."""

    def __init__(self, path: Path, world: World) -> None:
        self.path, self._world = path, world
        self.checkpoint_path = path / "checkpoint.lime"

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"the output folder {self.path} is a file")
        self.path.mkdir(parents=True, exist_ok=True)
        require_writable(self.checkpoint_path)
        lock, in_use = FileLock(self.path / ".lock", blocking=False), False
        try:
            if self._world.is_root:
                lock.acquire()
        except Timeout:
            in_use = True
        if self._world.broadcast(in_use):
            raise InputError(f"the folder {self.path} is in use by another run")
        try:
            yield
        finally:
            lock.release()

    def read_checkpoint(self) -> Checkpoint | None:
        path = self.checkpoint_path
        if not self._world.broadcast(path.exists()):
            logs = (self.path / name for name in LOGS)
            if found := self._world.broadcast(
                [log.name for log in logs if log.exists() and log.stat().st_size]
            ):
                raise InputError(f"{self.path} holds {found[0]} but no {path.name}: choose another folder")
            return None
        try:
            document = json.loads(open_gauge(path).info.partition(_MARK)[2])
        except json.JSONDecodeError:
            raise InputError(f"{path} is a gauge file, but not a checkpoint of lqcd-hmc") from None
        require_format(document, str(path), "checkpoint", FORMAT)
        require_layout(document, _LAYOUT, f"{path} is damaged")
        return Checkpoint(**{key: document[key] for key in _LAYOUT})

    def write_checkpoint(self, gauge: GaugeField, checkpoint: Checkpoint) -> None:
        text = strict_json({"format": FORMAT, **asdict(checkpoint)}, indent=None)
        save_gauge(self.checkpoint_path, gauge, info=_MARK + text)

    def configuration(self, trajectories: int) -> Path:
        return self.path / f"conf.{trajectories:04}"

    def rewind(self, checkpoint: Checkpoint, to_save: range) -> None:
        """Drop what was written after the checkpoint, once sure that nothing else would be lost.

        `to_save` has the numbers of the configurations that the run will write.
        """
        self._world.on_root(lambda: self._rewind(checkpoint, to_save))

    def _rewind(self, checkpoint: Checkpoint, to_save: range) -> None:
        count = checkpoint.trajectories
        tails = {name: find_tail(self.path / name, count, checkpoint.lines[name]) for name in LOGS}
        unfinished = self.configuration(count + 1)
        is_own = _belongs_to_row(unfinished, tails[OUTPUT].first_row)
        for path in sorted(self.path.glob("conf.*")):
            number = path.suffix[1:]
            is_due = number.isdecimal() and int(number) in to_save and path == self.configuration(int(number))
            if is_due and not (is_own and path == unfinished):
                raise InputError(f"this run would overwrite {path}: move it, or choose another folder")
        if is_own:  # before the row that vouches for it
            unfinished.unlink()
        for name, tail in tails.items():
            if name != REVERSALS or (self.path / name).exists():
                with (self.path / name).open("ab") as log:
                    log.truncate(tail.start)
                    log.write(b"\n" * tail.needs_newline)
        for leftover in self.path.glob(".*.part"):
            leftover.unlink()

    def clear_logs(self) -> None:
        for name in LOGS if self._world.is_root else ():
            (self.path / name).unlink(missing_ok=True)

    def describe(self, document: Mapping[str, Any]) -> None:
        if self._world.is_root:
            write_text(self.path / "run.json", strict_json({"format": FORMAT, **document}) + "\n")

    def append(self, texts: Mapping[str, str]) -> None:
        for name, text in texts.items():
            if text and self._world.is_root:
                with (self.path / name).open("ab") as log:
                    log.write(text.encode())
                    log.flush()
                    os.fsync(log.fileno())


def _belongs_to_row(configuration: Path, row: bytes) -> bool:
    """Whether a killed run saved it: a row is written first, and has the same plaquette."""
    try:
        plaquette = open_gauge(configuration).plaquette
        return plaquette is not None and abs(float(plaquette) - float(row.split()[1])) < 1e-7
    except (ValueError, IndexError):
        return False


def solve_lines(number: int, solves: list[dict[str, Any]]) -> str:
    return "".join(strict_json({"trajectory": number, **entry}, indent=None) + "\n" for entry in solves)


def log_lines(trajectory: Trajectory, seconds: float, settings: Settings) -> dict[str, str]:
    """What a trajectory adds to each log."""
    number, loops, reversal = trajectory.number, trajectory.loops, trajectory.reversal
    columns = [f"{number:08} {loops.plaquette:.12f} {trajectory.dh:.12f} {trajectory.weight:e}"]
    for name in settings.fermion_names:
        columns += [
            str(trajectory.iterations(name, *phases)) for phases in ((HEATBATH, ACCEPTANCE), (DERIVATIVE,))
        ]
    columns.append(f"{trajectory.accepted:d} {seconds:e}")
    if loops.rectangle is not None:
        columns.append(f"{loops.rectangle:e}")
    return {
        OUTPUT: " ".join(columns) + "\n",
        SOLVES: solve_lines(number, trajectory.solves),
        REVERSALS: "" if reversal is None else f"{number:08} {reversal.dh:e} {reversal.links:e}\n",
    }
