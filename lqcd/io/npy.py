"""Spinors in NumPy's .npy files, as arrays [..., t, z, y, x, spin, colour] on the whole lattice."""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.files import writing
from lqcd.geometry.lattice import Lattice
from lqcd.io.blocks import require_host_memory, write_block
from lqcd.io.sites import file_size

MAGIC = npy.MAGIC_PREFIX
_MOST_AXES = 64  # NumPy's limit


def read_block(file: BinaryIO, lattice: Lattice, flavours: Sequence[int]) -> NDArray[np.complex128]:
    """This rank's block [..., *flavours, t, z, y, x, 4, 3] of an array of any numeric type. Collective."""
    t, z, y, x = lattice.block
    block = _map(file, (*flavours, *lattice.dims[::-1], 4, 3))[..., t, z, y, x, :, :]
    require_host_memory(lattice, 16 * block.size, "spinors")
    with np.errstate(all="ignore"):
        return np.array(block, np.complex128, order="C")


def write_spinor(path: str | os.PathLike[str], local_array: NDArray[Any], lattice: Lattice) -> None:
    """Write every rank's block, with any leading axes, as one complex128 array. Collective."""
    if local_array.shape[-6:] != (*lattice.shape, 4, 3):
        raise InputError(f"a spinor's shape ends in {[*lattice.shape, 4, 3]}, not {list(local_array.shape)}")
    leading = local_array.shape[:-6]
    header = io.BytesIO()
    shape = (*leading, *lattice.dims[::-1], 4, 3)
    npy.write_array_header_1_0(header, {"descr": "<c16", "fortran_order": False, "shape": shape})
    with writing(Path(path), lattice.world) as file:
        if lattice.world.is_root:
            file.write(header.getvalue())
        for count, index in enumerate(np.ndindex(leading)):
            offset = header.tell() + count * 192 * lattice.volume
            write_block(file, offset, local_array[index], lattice, np.dtype("<f8"))


def count_spinors(file: BinaryIO) -> int:
    shape, _, _ = _read_header(file)
    return math.prod(shape[:-6]) if 0 < math.prod(shape) <= file_size(file) else 1


def holds_spinors(file: BinaryIO) -> bool:
    shape, _, _ = _read_header(file)
    return len(shape) >= 6 and shape[-2:] == (4, 3)


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise InputError("it is not a .npy file, or its header is truncated or damaged") from error
    if len(shape) > _MOST_AXES:
        raise InputError(f"its header claims {len(shape)} axes")
    return shape, fortran_order, dtype


def _map(file: BinaryIO, expected: tuple[int, ...]) -> NDArray[Any]:
    shape, fortran_order, dtype = _read_header(file)
    if dtype.kind not in "iufc":
        raise InputError(f"it holds {dtype}, not numbers")
    if shape[-len(expected) :] != expected or min(shape) < 1:
        raise InputError(
            f"its shape is {list(shape)}, but {list(expected)} is needed, "
            "whose last axes are t, z, y, x, spin, colour, or a stack of those"
        )
    needed, available = math.prod(shape) * dtype.itemsize, file_size(file) - file.tell()
    if available < needed:
        raise InputError(f"the file is truncated: it has {available} of {needed} bytes of data")
    return np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran_order else "C")
