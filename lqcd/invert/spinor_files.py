"""Files of spinors that are filled in any order, and that a killed job takes up again.

Every entry of a file has a size that is known beforehand, and so its own place. The entries are written into
a hidden file, which gets its name once it has them all. The magic number that begins an entry is written
last, when the rest of it is on the disk. So the hidden file itself shows which solves are finished.
"""

import glob
import itertools
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.files import naming
from lqcd.geometry.lattice import Lattice
from lqcd.invert import receipts
from lqcd.io import lime
from lqcd.io.sites import reading

_INFO_BYTES = 400
"""The text about a solve is padded with spaces to this length."""
_INFO_RECORDS = ("inverter-info", "source-info")
_HELPERS = 4
"""The threads that fetch spinors from the device, write them and wait for the disk."""


class Text(NamedTuple):
    record: str
    content: str | None
    """None for the text about the solve, which is not known beforehand."""
    flags: int


@dataclass(frozen=True)
class Entry:
    """The records of one solve: some texts, and then a spinor and its checksum for each flavour."""

    texts: tuple[Text, ...]
    flavours: int
    bits: int
    volume: int

    @property
    def size(self) -> int:
        lengths = (_INFO_BYTES if text.content is None else len(text.content.encode()) for text in self.texts)
        return sum(map(lime.record_bytes, lengths)) + self.flavours * lime.field_bytes(
            3 * self.bits * self.volume
        )


@dataclass(frozen=True, eq=False)
class SpinorFile:
    path: Path
    signature: str
    """The line by which a job knows that the file is its own."""
    entries: Sequence[Entry]
    offsets: Sequence[int]
    """The byte at which each entry begins, and then the size of the file."""
    appended_to: Path | None
    """The file whose content comes before the entries."""

    @classmethod
    def planned(
        cls, path: Path, recipe: list[Any], entries: Sequence[Entry], appended_to: Path | None
    ) -> "SpinorFile":
        start = 0 if appended_to is None else appended_to.stat().st_size
        offsets = list(itertools.accumulate((entry.size for entry in entries), initial=start + -start % 8))
        signature = f"lqcd-invert recipe {receipts.VERSION} = {receipts.digest(recipe)}"
        return cls(path, signature, entries, offsets, appended_to)

    @property
    def hidden(self) -> Path:
        layout = receipts.digest([self.signature, self.offsets])
        return self.path.with_name(f".{self.path.name}.{layout}.part")

    def is_finished(self) -> bool:
        try:
            with reading(self.path) as file:
                records = lime.list_records(file)
                is_signed = any(self.signature in r.text(file) for r in records if r.type in _INFO_RECORDS)
        except InputError:
            return False
        return is_signed and self.path.stat().st_size >= self.offsets[-1] - self.offsets[0]

    def missing(self) -> list["Slot"]:
        """The entries that the hidden file lacks."""
        slots, hidden = [Slot(self, place) for place in range(len(self.entries))], self.hidden
        if not hidden.exists():
            return slots
        with hidden.open("rb") as file:
            return [slot for slot in slots if os.pread(file.fileno(), 4, slot.offset) != lime.MAGIC]

    def finish(self) -> None:
        """Give the complete hidden file its name, and remove what other inputs have left for that name."""
        hidden = self.hidden
        with naming(self.path, hidden):
            with hidden.open("r+b") as file:
                if self.appended_to is not None:
                    if not 0 <= self.offsets[0] - self.appended_to.stat().st_size < 8:
                        raise InputError(f"{self.appended_to} has changed while this job was adding to it")
                    with self.appended_to.open("rb") as earlier:
                        shutil.copyfileobj(earlier, file)
                    file.flush()
                os.fsync(file.fileno())
            hidden.replace(self.path)
        for stale in self.path.parent.glob(f".{glob.escape(self.path.name)}.{'[0-9a-f]' * 16}.part"):
            stale.unlink(missing_ok=True)


@dataclass(frozen=True)
class Slot:
    """The place of one entry."""

    file: SpinorFile
    place: int

    @property
    def offset(self) -> int:
        return self.file.offsets[self.place]

    @property
    def entry(self) -> Entry:
        return self.file.entries[self.place]


class Result(NamedTuple):
    slot: Slot
    spinors: Array
    """[flavour, t, z, y, x, spin, colour] as they are to be stored. The device must have finished them."""
    info: str


def write_results(results: list[Result], lattice: Lattice) -> None:
    """Write the entries, and finish each file that they complete. It empties the list. Collective."""
    with ThreadPoolExecutor(_HELPERS) as helpers:
        fetching = [(slot, helpers.submit(_fetched, spinors), info) for slot, spinors, info in results]
        results.clear()  # so that the device's memory is free as soon as it has been read

        def write(slot: Slot, spinors: Future[Array], info: str) -> tuple[Slot, Future[None]]:
            _write_entry(slot, spinors.result(), info, lattice)
            return slot, helpers.submit(_sync, slot.file)

        # Several ranks must write the entries in one order, since each takes messages between them.
        apply: Any = helpers.map if lattice.world.size == 1 else map
        syncing = list(apply(write, *zip(*fetching, strict=True))) if fetching else []
        for slot, synced in syncing:
            synced.result()
            lattice.world.barrier()
            if lattice.world.is_root:
                _seal(slot)
    lattice.world.barrier()


def _fetched(array: Array) -> Array:
    """A copy from a GPU takes a stream of its own, so that the next solves run meanwhile."""
    if isinstance(array, np.ndarray):
        return array
    import cupy

    with array.device, cupy.cuda.Stream(non_blocking=True):
        return array.get()


def _write_entry(slot: Slot, spinors: Array, info: str, lattice: Lattice) -> None:
    hidden, info = (
        slot.file.hidden,
        f"{info}{slot.file.signature}"[1 - _INFO_BYTES :].ljust(_INFO_BYTES - 1) + "\n",
    )
    with naming(slot.file.path, hidden):
        if lattice.world.is_root:
            hidden.touch()
        lattice.world.barrier()
        with hidden.open("r+b") as file:
            writer = lime.Writer(file, lattice, unsealed_at=slot.offset)
            for text in slot.entry.texts:
                writer.text(text.record, info if text.content is None else text.content, text.flags)
            for flavour in spinors:
                writer.field("scidac-binary-data", flavour, slot.entry.bits, lime.BEGIN)


def _sync(spinor_file: SpinorFile) -> None:
    with naming(spinor_file.path, spinor_file.hidden), spinor_file.hidden.open("rb") as file:
        os.fsync(file.fileno())


def _seal(slot: Slot) -> None:
    with naming(slot.file.path, slot.file.hidden), slot.file.hidden.open("r+b") as file:
        os.pwrite(file.fileno(), lime.MAGIC, slot.offset)
    if not slot.file.missing():
        slot.file.finish()
