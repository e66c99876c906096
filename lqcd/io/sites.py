"""Reading and writing some of the equal-sized records of a file, one record per site.

Plain reads and writes at offsets are safe from many threads and nodes at once, which mapped writes
are not.
"""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError

Sites = NDArray[np.int64]


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """Open a user's file. Whatever is then found wrong with it is reported under its name."""
    try:
        if path.exists() and not path.is_file():
            raise InputError("it is a folder" if path.is_dir() else "it is not a regular file")
        with path.open("rb") as file:
            if file_size(file) == 0:
                raise InputError("the file is empty")
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def file_size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def read_sites(file: BinaryIO, offset: int, sites: Sites, records: NDArray[Any]) -> NDArray[Any]:
    """Fill and return an array [site, ...] of numbers as stored, from the records that begin at `offset`."""
    for place, part in _stretches(offset, sites, records):
        while part:
            if (count := os.preadv(file.fileno(), [part], place)) == 0:
                raise InputError("the file was truncated while it was being read")
            place, part = place + count, part[count:]
    return records


def write_sites(file: BinaryIO, offset: int, sites: Sites, records: NDArray[Any]) -> None:
    for place, part in _stretches(offset, sites, records):
        while part:
            count = os.pwrite(file.fileno(), part, place)
            place, part = place + count, part[count:]


def runs(sites: Sites, also_before: NDArray[np.bool_] | None = None) -> Iterator[slice]:
    """The parts of `sites` that are next to each other in the file, cut also before the marked sites."""
    apart = np.diff(sites) != 1
    breaks = np.flatnonzero(apart if also_before is None else apart | also_before[1:]) + 1
    return itertools.starmap(slice, itertools.pairwise([0, *breaks.tolist(), len(sites)]))


def _stretches(offset: int, sites: Sites, records: NDArray[Any]) -> Iterator[tuple[int, memoryview]]:
    """For each run of adjacent sites, its offset in the file and its bytes in `records`."""
    content, size = records.reshape(-1).view(np.uint8).data, records[0].nbytes
    for run in runs(sites):
        yield offset + int(sites[run.start]) * size, content[run.start * size : run.stop * size]
