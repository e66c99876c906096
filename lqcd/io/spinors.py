"""Users' spinors, one or a stack: saving, loading, and gathering the ranks' blocks."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.fields.gauge import on_host
from lqcd.geometry.lattice import Lattice
from lqcd.io import lime, lime_spinors, npy
from lqcd.io.blocks import require_finite
from lqcd.io.sites import reading

FilePath = str | os.PathLike[str]
Spinors = NDArray[np.complex128]


class Operator(Protocol):
    """What is needed here of a `Dirac` or a `Doublet`."""

    @property
    def lattice(self) -> Lattice: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def kappa(self) -> float: ...


def save_spinor(path: FilePath, spinor: Any, operator: Operator) -> None:
    """Write a NumPy or CuPy array of `operator.shape`, or a stack of them, to a .npy or .lime file.

    A .lime file is a source in tmLQCD's layout. Under MPI each rank gives its block. Collective.
    """
    write_spinors(path, spinor, operator.lattice, operator.shape[:-6])


def load_spinor(path: FilePath, operator: Operator) -> Spinors:
    """This rank's block of the spinor or the stack in a .npy or LIME file, as a NumPy array. Collective.

    A LIME propagator holds 2 kappa x, and is divided by the operator's 2 kappa.
    """
    return _read(path, operator.lattice, operator.shape[:-6], operator.kappa)


def gather(array: Any, operator: Operator) -> NDArray[Any] | None:
    """The whole spinor or stack from the ranks' blocks: a NumPy array on rank 0, and None on the others."""
    lattice = operator.lattice
    block = _checked(array, lattice, operator.shape[:-6])
    if lattice.world.size == 1:
        return block
    leading = block.shape[:-6]
    whole = np.empty((*leading, *lattice.dims[::-1], 4, 3), block.dtype) if lattice.world.is_root else None
    for index in np.ndindex(leading):
        for rank, part in enumerate(lattice.world.collect(block[index])):
            assert whole is not None
            whole[index][lattice.block_of(rank)] = part
    return whole


def write_spinors(path: FilePath, spinors: Any, lattice: Lattice, flavours: Sequence[int] = ()) -> None:
    """Write this rank's block [..., *flavours, t, z, y, x, 4, 3] in the format of the suffix. Collective."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".npy", ".lime"):
        raise InputError(f"cannot write {path}: the name of a spinor file must end in .npy or .lime")
    try:
        block = _checked(spinors, lattice, flavours)
        require_finite(block, lattice)
    except InputError as error:
        raise InputError(f"cannot write {path}: {error}") from None
    if suffix == ".npy":
        npy.write_spinor(path, block, lattice)
    else:
        lime_spinors.write_sources(Path(path), block, lattice, flavours)


def read_spinors(
    path: FilePath, lattice: Lattice, flavours: Sequence[int] = (), *, kappa: float | None = None
) -> Spinors:
    """This rank's block [n, *flavours, t, z, y, x, 4, 3] of a .npy or LIME file, even if n is 1. Collective.

    A LIME propagator holds 2 kappa x. It gives x if `kappa` is given, and otherwise what it holds.
    """
    return _read(path, lattice, flavours, kappa).reshape(-1, *flavours, *lattice.shape, 4, 3)


def count_spinors(path: FilePath) -> int:
    """The number of spinors in a file, counting each flavour as one. Only its headers are read."""
    with reading(Path(path)) as file:
        return _format_of(file).count_spinors(file)


def _format_of(file: BinaryIO) -> ModuleType:
    start = file.read(8)
    file.seek(0)
    if not start.startswith((lime.MAGIC, npy.MAGIC)):
        raise InputError("its format is unknown: it is not a .npy or LIME file")
    return npy if start.startswith(npy.MAGIC) else lime_spinors


def _read(path: FilePath, lattice: Lattice, flavours: Sequence[int], kappa: float | None) -> Spinors:
    with reading(Path(path)) as file, np.errstate(all="ignore"):
        if _format_of(file) is npy:
            block = npy.read_block(file, lattice, flavours)
        else:
            block = lime_spinors.read_block(file, lattice, flavours, kappa)
        require_finite(block, lattice)
    return block


def _checked(array: Any, lattice: Lattice, flavours: Sequence[int]) -> NDArray[Any]:
    """The array on the host. If one rank's block has the wrong shape or type, every rank refuses."""
    block, shape = on_host(array), (*flavours, *lattice.shape, 4, 3)
    kinds = lattice.world.gather((block.shape, block.dtype))
    for found, dtype in kinds:
        if dtype.kind not in "iufc":
            raise InputError(f"a spinor must hold numbers, not {dtype}")
        if found[-len(shape) :] != shape or 0 in found:
            raise InputError(f"a spinor must have the shape {list(shape)}, or be a stack, not {list(found)}")
    if len(set(kinds)) > 1:
        raise InputError("the ranks' blocks differ in their type, or in the length of the stack")
    return block
