"""A stand-in for the user's folder, in which a command finds its files but cannot spoil them.

An HMC appends to output.data and overwrites its counter, so each run would start from the last one's end.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LARGEST_COPY = 16 * 2**20
_MOST_COPIED = 256 * 2**20
_PARENTS = 3


@contextmanager
def mirrored(folder: Path, scratch: Path) -> Iterator[Path]:
    """Small files are copied. Large ones and subfolders are linked, and so is what ../ reaches."""
    folder = folder.resolve()
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        mirror = scratch
        mirror.mkdir(parents=True)
        for inner in reversed([each for each in (folder, *folder.parents)[:_PARENTS] if each.name]):
            for sibling in _entries(inner.parent):
                if sibling != inner:
                    (mirror / sibling.name).symlink_to(sibling)
            mirror /= inner.name
            mirror.mkdir()
        _fill(mirror, folder)
        yield mirror
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _fill(mirror: Path, folder: Path) -> None:
    sizes = {entry: _copied_size(entry) for entry in _entries(folder)}
    room = _MOST_COPIED
    for entry in sorted(sizes, key=sizes.__getitem__):
        if sizes[entry] <= min(_LARGEST_COPY, room):
            shutil.copy2(entry, mirror / entry.name)
            room -= sizes[entry]
        else:
            (mirror / entry.name).symlink_to(entry)


def _copied_size(entry: Path) -> int:
    """More than is ever copied, for anything but a file that can be read."""
    with suppress(OSError):
        if entry.is_file() and os.access(entry, os.R_OK):
            return entry.stat().st_size
    return _MOST_COPIED


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except PermissionError:
        return []
