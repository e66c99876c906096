"""An output folder: its logs, and the checkpoint that says how much of them counts.

A trajectory is first appended to the logs, then its files are written, and then the checkpoint is replaced
in one step. A run that resumes cuts the logs back to the rows counted in the checkpoint, whenever it was
killed. A row beyond those shows that the files of that trajectory are the killed run's, and not the user's.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout
from msgspec import Struct
from msgspec.structs import asdict

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.files import naming, require_writable, strict_json, write_text
from lqcd.geometry.world import World
from lqcd.hmc.chain.log_tail import count_rows_before, find_tail
from lqcd.hmc.chain.rows import LOGS, OUTPUT, REVERSALS, SOLVES, header_label
from lqcd.io import open_gauge, save_gauge
from lqcd.io.outputs import Kind, Output, check_outputs, json_with_keys
from lqcd.records import Count, checked, require_format
from lqcd.tmlqcd.file_names import configuration_name, measured_trajectory
from lqcd.tmlqcd.store_counter import (
    COUNTER_FILES,
    LATEST,
    StoreCounter,
    counter_files,
    keep_a_copy,
    read_counter,
)

FORMAT = 2
"""Of a new chain's checkpoint. A chain of format 1 stays so, since it gives some keys other meanings."""
DESCRIPTION_FORMAT = 1
"""Of run.json, with the logs beside it."""

DESCRIPTION = "run.json"
_RUN_JSON_KIND = json_with_keys("the run.json of a chain", "format", "inputs")
_LOG_KIND = Kind("a log", lambda file: b"\0" not in file.read(1024).rstrip(b"\0"))  # a crash may leave zeros
_KNOWN_BY_NAME = Kind(
    "a file of the chain", lambda file: True
)  # for files whose content is checked elsewhere
_SCRATCH_FILE = re.compile(r"\..*\.[0-9a-f]{32}\.part")

_MARK = "lqcd-hmc checkpoint = "


class Checkpoint(Struct, frozen=True, kw_only=True):
    """It travels in the header of the gauge field that it belongs to."""

    format: int = FORMAT
    trajectories: Count
    lines: dict[str, Count]
    """Of each log."""
    physics: dict[str, Any]
    tuning: dict[str, Any]
    changes: list[dict[str, Any]]
    """Where along the chain solver settings changed, and how."""
    first: Count = 0
    """The chain has the trajectories from this one up to, but without, the one numbered `trajectories`."""
    store: Count | None = None
    """tmLQCD's store counter, if the chain has that numbering."""
    is_stored: bool = False
    """Whether this field went into a conf.NNNN."""

    @property
    def is_empty(self) -> bool:
        """Whether the chain has no trajectory yet."""
        return self.trajectories == self.first

    @property
    def label(self) -> int:
        """The `trajectory nr` of this field: tmLQCD gives the last one's number, and otherwise we count."""
        return self.trajectories - (self.store is not None)

    def to_save(self, interval: int, end: int) -> range:
        """The numbers of the configurations that the trajectories from here to before `end` save."""
        if not interval:
            return range(0)
        if self.store is None:
            return range((self.trajectories // interval + 1) * interval, end + 1, interval)
        saving = range(max(1, -(-self.trajectories // interval)) * interval, end, interval)
        return range(self.store, self.store + len(saving))


class Folder:
    """Every method is collective."""

    def __init__(self, path: Path, world: World, reads: Iterable[Path] = (), force: bool = False) -> None:
        self.path, self._world, self.force = path, world, force
        self.reads = list(reads)
        """The files that the run reads, and so must never replace."""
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

    def check_own_files(self) -> None:
        """Apply the rule for outputs to the files that every run replaces or appends to."""
        kinds = {self.checkpoint_path.name: _KNOWN_BY_NAME, DESCRIPTION: _RUN_JSON_KIND} | dict.fromkeys(
            LOGS, _LOG_KIND
        )
        outputs = [Output("--out", self.path / name, kind) for name, kind in kinds.items()]
        check_outputs(outputs, self.reads, self.force, self._world)

    def read_checkpoint(self) -> Checkpoint | None:
        path = self.checkpoint_path
        if not self._world.broadcast(path.exists()):
            return None
        try:
            document = json.loads(open_gauge(path).info.partition(_MARK)[2])
        except json.JSONDecodeError:
            raise InputError(f"{path} is a gauge file, but not a checkpoint of lqcd-hmc") from None
        require_format(document, str(path), "checkpoint", FORMAT)
        return checked(document, Checkpoint, f"{path} is damaged")

    def write_checkpoint(self, gauge: GaugeField, checkpoint: Checkpoint, header: str) -> None:
        text = strict_json(asdict(checkpoint), indent=None)
        save_gauge(self.checkpoint_path, gauge, info=f"{header}\n {_MARK}{text}")

    def configuration(self, number: int) -> Path:
        return self.path / configuration_name(number)

    def adopt(self, first: int) -> dict[str, int]:
        """Take the folder for a chain that starts at this trajectory. Returns the rows of each log.

        It may be that of the tmLQCD ensemble that the chain continues.
        """
        return self._world.on_root(lambda: self._adopt(first))

    def _adopt(self, first: int) -> dict[str, int]:
        found = [path for name in (*LOGS, DESCRIPTION) if (path := self.path / name).exists()]
        found = [path for path in found if path.stat().st_size]
        for path in () if self.checkpoint_path.exists() else found:
            if not first or path.name not in (OUTPUT, REVERSALS):
                raise InputError(
                    f"{self.path} holds {path.name} but no {self.checkpoint_path.name}: choose another folder"
                )
        rows = {path.name: count_rows_before(path, first) for path in found if path.name in LOGS}
        # An unfinished last line would look like that of a killed run, which is dropped.
        self.append({path.name: "\n" for path in found if not path.read_bytes().endswith(b"\n")})
        return dict.fromkeys(LOGS, 0) | rows

    def rewind(self, checkpoint: Checkpoint, save_interval: int, end: int) -> None:
        """Drop what was written after the checkpoint, once sure that nothing else would be lost.

        The run will stop before the trajectory `end`.
        """
        self._world.on_root(lambda: self._rewind(checkpoint, save_interval, end))

    def _rewind(self, checkpoint: Checkpoint, save_interval: int, end: int) -> None:
        count = checkpoint.trajectories
        tails = {name: find_tail(self.path / name, count, checkpoint.lines.get(name, 0)) for name in LOGS}
        files = sorted(self.path.iterdir())
        own = self._unfinished(files, checkpoint, tails[OUTPUT].first_row)
        to_save = checkpoint.to_save(save_interval, end)
        for path in files:
            if path not in own and self._is_among(path, to_save, range(count, end)):
                self.require_unread(path)
                if not self.force:
                    raise InputError(
                        f"this run would overwrite {path}: move it, choose another folder, or add --force"
                    )
        will_write = max(count, end) > checkpoint.first
        if checkpoint.store is not None and (will_write or tails[OUTPUT].first_row):
            self._protect_counter(checkpoint)
        for path in own:  # before the row that vouches for them
            path.unlink()
        for name, tail in tails.items():
            if name in (OUTPUT, SOLVES) or (self.path / name).exists():
                with self._appending(name) as log:
                    log.truncate(tail.start)
                    log.write(b"\n" * tail.needs_newline)
        for path in files:
            if _SCRATCH_FILE.fullmatch(path.name):
                path.unlink()

    def require_unread(self, path: Path) -> None:
        check_outputs([Output("--out", path, _KNOWN_BY_NAME)], self.reads, force=False)

    def _unfinished(self, files: list[Path], checkpoint: Checkpoint, row: bytes) -> list[Path]:
        """What a killed run wrote after this row, which the checkpoint does not count."""
        if not row.endswith(b"\n"):
            return []
        count = checkpoint.trajectories
        saved = self.configuration(count + 1 if checkpoint.store is None else checkpoint.store)
        own = [path for path in files if self._is_among(path, range(0), range(count, count + 1))]
        return own + [saved] * _belongs_to_row(saved, checkpoint.label + 1, row)

    def _is_among(self, path: Path, configurations: range, measured: range) -> bool:
        """Whether it is one of these configurations, or a measurement of one of these trajectories."""
        if (trajectory := measured_trajectory(path.name)) is not None:
            return trajectory in measured
        number = path.suffix[1:]
        return (
            number.isdecimal() and int(number) in configurations and path == self.configuration(int(number))
        )

    def _protect_counter(self, checkpoint: Checkpoint) -> None:
        for path in counter_files([self.path]):
            if (ahead := read_counter(path).trajectory) > checkpoint.trajectories:
                raise InputError(
                    f"{path} stands at trajectory {ahead}, and the chain at {checkpoint.trajectories}: to go "
                    "on from that file, run from its folder with InitialStoreCounter = readin and a new --out"
                )
        counter, latest = self.path / COUNTER_FILES[0], self.path / LATEST
        own_labels = range(checkpoint.first, checkpoint.trajectories)
        if counter.exists() and not own_labels:
            keep_a_copy(counter)
        if latest.exists() and _label(latest) not in own_labels:
            keep_a_copy(latest)

    def update_counter(self, checkpoint: Checkpoint, save_latest: Callable[[Path], None]) -> None:
        """Point tmLQCD's counter file at the checkpoint's field, unless it does already."""
        assert checkpoint.store is not None
        file = self.configuration(checkpoint.store - 1).name if checkpoint.is_stored else LATEST
        path, counter = (
            self.path / COUNTER_FILES[0],
            StoreCounter(checkpoint.store, checkpoint.trajectories, file),
        )
        if self._world.on_root(lambda: path.exists() and read_counter(path) == counter):
            return
        if not checkpoint.is_stored:
            save_latest(self.path / LATEST)
        self.write({path.name: counter.text})

    def describe(self, document: Mapping[str, Any]) -> None:
        self.write({DESCRIPTION: strict_json({"format": DESCRIPTION_FORMAT, **document}) + "\n"})

    def write(self, texts: Mapping[str, str]) -> None:
        for name, text in texts.items() if self._world.is_root else ():
            write_text(self.path / name, text)

    def append(self, texts: Mapping[str, str]) -> None:
        for name, text in texts.items():
            if text and self._world.is_root:
                with self._appending(name) as log:
                    log.write(text.encode())
                    log.flush()
                    os.fsync(log.fileno())

    @contextmanager
    def _appending(self, name: str) -> Iterator[BinaryIO]:
        with naming(self.path / name), (self.path / name).open("ab") as log:
            yield log


def _belongs_to_row(configuration: Path, label: int, row: bytes) -> bool:
    """Whether a killed run saved it: a row is written first, and has the same plaquette."""
    if _label(configuration) != label:
        return False
    try:
        return abs(float(open_gauge(configuration).plaquette or "nan") - float(row.split()[1])) < 1e-7
    except (ValueError, IndexError):
        return False


def _label(configuration: Path) -> int | None:
    try:
        return header_label(open_gauge(configuration).info)
    except InputError:
        return None
