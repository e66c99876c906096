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
from lqcd.files import replacing
from lqcd.geometry.lattice import Lattice
from lqcd.io.sites import as_records, file_size, reading, write_sites


def read_spinor(
    path: str | os.PathLike[str], lattice: Lattice, leading: Sequence[int] = ()
) -> NDArray[np.complex128]:
    """This rank's block of an array of any numeric type with the axes `leading` first. Collective."""
    with reading(Path(path)) as file:
        whole = _map(file, (*leading, *lattice.dims[::-1], 4, 3))
        t, z, y, x = lattice.block
        with np.errstate(all="ignore"):
            block = np.array(whole[..., t, z, y, x, :, :], np.complex128, order="C")
        if not all(lattice.world.gather(bool(np.isfinite(block).all()))):
            raise InputError("it contains NaN or infinity")
    return block


def write_spinor(path: str | os.PathLike[str], local_array: NDArray[Any], lattice: Lattice) -> None:
    """Write every rank's block, with any leading axes, as one complex128 array. Collective."""
    if local_array.shape[-6:] != (*lattice.shape, 4, 3):
        raise InputError(f"a spinor's shape ends in {[*lattice.shape, 4, 3]}, not {list(local_array.shape)}")
    leading = local_array.shape[:-6]
    header = io.BytesIO()
    shape = (*leading, *lattice.dims[::-1], 4, 3)
    npy.write_array_header_1_0(header, {"descr": "<c16", "fortran_order": False, "shape": shape})
    numbers = lattice.site_numbers()
    with replacing(Path(path), lattice.world) as scratch, scratch.open("r+b") as file:
        if lattice.world.is_root:
            file.write(header.getvalue())
        for count, index in enumerate(np.ndindex(leading)):
            for values, sites in zip(local_array[index], numbers + count * lattice.volume, strict=True):
                write_sites(file, header.tell(), sites.ravel(), as_records(values, np.dtype("<f8")))


def _map(file: BinaryIO, expected: tuple[int, ...]) -> NDArray[Any]:
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise InputError("it is not a .npy file, or its header is truncated or damaged") from error
    if dtype.kind not in "iufc":
        raise InputError(f"it holds {dtype}, not numbers")
    if shape != expected:
        raise InputError(
            f"its shape is {list(shape)}, but {list(expected)} is needed, "
            "whose last axes are t, z, y, x, spin, colour"
        )
    needed, available = math.prod(shape) * dtype.itemsize, file_size(file) - file.tell()
    if available < needed:
        raise InputError(f"the file is truncated: it has {available} of {needed} bytes of data")
    return np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran_order else "C")
