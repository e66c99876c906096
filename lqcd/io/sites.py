"""Reading and writing some of the equal-sized records of a file, one record per site.

Plain reads and writes at offsets are safe from many nodes at once, which mapped writes are not.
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


def read_sites(file: Any, offset: int, sites: Sites, real: np.dtype[Any], width: int) -> NDArray[Any]:
    """An array [site, width] of numbers as they are stored, from the records that begin at `offset`."""
    records = np.empty((len(sites), width), real)
    for run in _runs(sites):
        file.seek(offset + int(sites[run.start]) * records[0].nbytes)
        if file.readinto(records[run]) != records[run].nbytes:
            raise InputError("the file was truncated while it was being read")
    return records


def write_sites(file: BinaryIO, offset: int, sites: Sites, records: NDArray[Any]) -> None:
    for run in _runs(sites):
        file.seek(offset + int(sites[run.start]) * records[0].nbytes)
        file.write(records[run].data)


def as_records(values: NDArray[Any], real: np.dtype[Any]) -> NDArray[Any]:
    """A time slice [z, y, x, ...] of complex numbers as an array [site, width] of stored numbers."""
    values = np.ascontiguousarray(values, np.complex128)
    return values.reshape(np.prod(values.shape[:3]), -1).view(np.float64).astype(real, copy=False)


def _runs(sites: Sites) -> Iterator[slice]:
    """The stretches of `sites` that are next to each other in the file."""
    breaks = np.flatnonzero(np.diff(sites) != 1) + 1
    return itertools.starmap(slice, itertools.pairwise([0, *breaks.tolist(), len(sites)]))
