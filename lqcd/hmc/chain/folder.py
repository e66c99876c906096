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
from msgspec import to_builtins

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.files import naming, require_writable, strict_json, write_text
from lqcd.geometry.world import World
from lqcd.hmc.chain.checkpoint import FORMAT, Checkpoint
from lqcd.hmc.chain.log_lines import LOGS, SOLVES, header_trajectory
from lqcd.hmc.chain.log_tail import count_rows_before, find_tail
from lqcd.io import open_gauge, save_gauge
from lqcd.io.outputs import Kind, Output, check_outputs, json_with_keys
from lqcd.records import checked, require_format
from lqcd.tmlqcd.file_names import OUTPUT, REVERSALS, configuration_name, measured_trajectory
from lqcd.tmlqcd.measurements import store_measurement
from lqcd.tmlqcd.store_counter import (
    COUNTER_FILES,
    LATEST_FIELD,
    StoreCounter,
    counter_files,
    keep_a_copy,
    read_counter,
)

DESCRIPTION, DESCRIPTION_FORMAT = "run.json", 1  # the format covers the logs beside it too

_RUN_JSON_KIND = json_with_keys("the run.json of a chain", "format", "inputs")
_LOG_KIND = Kind("a log", lambda file: b"\0" not in file.read(1024).rstrip(b"\0"))  # a crash may leave zeros
_ANY_KIND = Kind("a file of the chain", lambda file: True)  # for files whose content is checked elsewhere
_SCRATCH_FILE = re.compile(r"\..*\.[0-9a-f]{32}\.part")
_MARK = "lqcd-hmc checkpoint = "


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
        lock = FileLock(self.path / ".lock", blocking=False)

        def acquire() -> None:
            try:
                lock.acquire()
            except Timeout:
                raise InputError(f"the folder {self.path} is in use by another run") from None

        self._world.on_root(acquire)
        try:
            yield
        finally:
            lock.release()

    def check_own_files(self) -> None:
        """Apply the rule for outputs to the files that every run replaces or appends to."""
        kinds = {"checkpoint.lime": _ANY_KIND, DESCRIPTION: _RUN_JSON_KIND, **dict.fromkeys(LOGS, _LOG_KIND)}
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
        text = strict_json(to_builtins(checkpoint), indent=None)
        save_gauge(self.checkpoint_path, gauge, info=f"{header}\n {_MARK}{text}")

    def adopt(self, first: int) -> dict[str, int]:
        """Take over the folder, which may be tmLQCD's, from this trajectory on. Returns each log's rows."""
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
        """Drop what was written after the checkpoint, and check that running up to `end` loses nothing."""
        self._world.on_root(lambda: self._rewind(checkpoint, save_interval, end))

    def _rewind(self, checkpoint: Checkpoint, save_interval: int, end: int) -> None:
        count = checkpoint.next_trajectory
        tails = {name: find_tail(self.path / name, count, checkpoint.log_rows.get(name, 0)) for name in LOGS}
        files = sorted(self.path.iterdir())
        own = self._unfinished(files, checkpoint, tails[OUTPUT].first_row)
        to_save = checkpoint.configurations_before(save_interval, end)
        for path in files:
            if path not in own and _is_among(path, to_save, range(count, end)):
                self.require_unread(path)
                if not self.force:
                    raise InputError(
                        f"this run would overwrite {path}: move it, choose another folder, or add --force"
                    )
        will_write = max(count, end) > checkpoint.first_trajectory
        if checkpoint.store_counter is not None and (will_write or tails[OUTPUT].first_row):
            self._protect_counter(checkpoint)
        for path in own:  # first, since only the row shows that they are not the user's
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
        check_outputs([Output("--out", path, _ANY_KIND)], self.reads, force=False)

    def _unfinished(self, files: list[Path], checkpoint: Checkpoint, row: bytes) -> list[Path]:
        """The files that a killed run wrote after this row of output.data, which no checkpoint counts."""
        if not row.endswith(b"\n"):
            return []
        count, store = checkpoint.next_trajectory, checkpoint.store_counter
        saved = self.path / configuration_name(count + 1 if store is None else store)
        own = [path for path in files if _is_among(path, range(0), range(count, count + 1))]
        return own + [saved] * _belongs_to_row(saved, checkpoint.header_number + 1, row)

    def _protect_counter(self, checkpoint: Checkpoint) -> None:
        for path in counter_files([self.path]):
            if (ahead := read_counter(path).trajectory) > checkpoint.next_trajectory:
                raise InputError(
                    f"{path} stands at trajectory {ahead}, and the chain at {checkpoint.next_trajectory}: "
                    "to go "
                    "on from that file, run from its folder with InitialStoreCounter = readin and a new --out"
                )
        counter, latest = self.path / COUNTER_FILES[0], self.path / LATEST_FIELD
        own_numbers = range(checkpoint.first_trajectory, checkpoint.next_trajectory)
        if counter.exists() and not own_numbers:
            keep_a_copy(counter)
        if latest.exists() and _own_header_number(latest) not in own_numbers:
            keep_a_copy(latest)

    def update_counter(self, checkpoint: Checkpoint, save_latest: Callable[[Path], None]) -> None:
        """Point tmLQCD's counter file at the checkpoint's field, unless it does already."""
        assert checkpoint.store_counter is not None
        file = (
            configuration_name(checkpoint.configuration_number)
            if checkpoint.is_configuration
            else LATEST_FIELD
        )
        path = self.path / COUNTER_FILES[0]
        counter = StoreCounter(checkpoint.store_counter, checkpoint.next_trajectory, file)
        if self._world.on_root(lambda: path.exists() and read_counter(path) == counter):
            return
        if not checkpoint.is_configuration:
            save_latest(self.path / LATEST_FIELD)
        self.write({path.name: counter.text})

    def describe(self, document: Mapping[str, Any]) -> None:
        self.write({DESCRIPTION: strict_json({"format": DESCRIPTION_FORMAT, **document}) + "\n"})

    def write(self, texts: Mapping[str, str]) -> None:
        for name, text in texts.items() if self._world.is_root else ():
            write_text(self.path / name, text)

    def store_measurements(self, texts: Mapping[str, str]) -> None:
        for name, text in texts.items() if self._world.is_root else ():
            store_measurement(self.path / name, text)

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


def _is_among(path: Path, configurations: range, measured: range) -> bool:
    """Whether it is one of these configurations, or a measurement of one of these trajectories."""
    if (trajectory := measured_trajectory(path.name)) is not None:
        return trajectory in measured
    digits = path.suffix[1:]
    return (
        digits.isdecimal() and int(digits) in configurations and path.name == configuration_name(int(digits))
    )


def _belongs_to_row(configuration: Path, header_number: int, row: bytes) -> bool:
    """Whether a killed run saved this field. Its row was written first, and has the same plaquette."""
    if _own_header_number(configuration) != header_number:
        return False
    try:
        return abs(float(open_gauge(configuration).plaquette or "nan") - float(row.split()[1])) < 1e-7
    except (ValueError, IndexError):
        return False


def _own_header_number(configuration: Path) -> int | None:
    try:
        return header_trajectory(open_gauge(configuration).info)
    except InputError:
        return None
