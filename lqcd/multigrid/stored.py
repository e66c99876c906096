"""Near-null vectors in a LIME file. All else of a set-up follows from them in a moment, on any grid."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lqcd.errors import InputError
from lqcd.fields.domain import ODD
from lqcd.files import writing
from lqcd.geometry.lattice import Lattice, show
from lqcd.io import lime
from lqcd.io.lime_spinors import read_field
from lqcd.io.sites import reading
from lqcd.multigrid.layout import as_text, parse_blocks, parse_vectors
from lqcd.wilson.spinors import SpinorSpace

_HEADER, _VECTOR, _VERSION = "lqcd-multigrid", "lqcd-multigrid-vector", "1"
_REAL = np.dtype(">f4")


def _odd_half(lattice: Lattice) -> Lattice:
    x, *others = lattice.dims
    return replace(lattice, dims=(x // 2, *others))


def write_vectors(path: Path, stacks: list[Any], blocks: str, vectors: str) -> None:
    space, lattice = stacks[0].space, stacks[0].space.domain.lattice
    half, spinor = _odd_half(lattice), np.zeros((1, 1, *lattice.shape, 4, 3), np.complex128)
    header = {"version": _VERSION, "blocks": blocks, "vectors": vectors}
    header |= lime.extent_elements(lattice)
    with writing(path, lattice.world) as file:
        writer = lime.Writer(file, half)
        writer.text(_HEADER, lime.xml_document("lqcdMultigrid", **header), lime.BEGIN | lime.END)
        for vector in (each for stack in stacks for each in space.split(stack)):
            space.save(vector, spinor, ODD)
            writer.field(
                _VECTOR, spinor[0, 0, lattice.odd_sites()].reshape(*half.shape, 4, 3), 32, lime.BEGIN
            )


def read_layout(path: Path, lattice: Lattice) -> tuple[str, str]:
    """The blocks and the numbers of vectors that it was saved with."""
    with reading(path) as file:
        records = lime.list_records(file) if file.read(4) == lime.MAGIC else []
        if not records or records[0].type != _HEADER:
            raise InputError("it is not a multigrid set-up from --save-setup")
        header = records[0].text(file)
        if (version := lime.tag(header, "version")) != _VERSION:
            raise InputError(f"it has the format version {version[:40]!r}, which needs a newer lqcd")
        if (dims := lime.parse_dims(header)) != lattice.dims:
            raise InputError(f"its vectors are of the lattice {show(dims)}, not {show(lattice.dims)}")
        return as_text(parse_blocks(lime.tag(header, "blocks"))), as_text(
            parse_vectors(lime.tag(header, "vectors"))
        )


def read_vectors(path: Path, space: SpinorSpace, sizes: list[int]) -> list[Any]:
    """The first ones, in stacks of these sizes."""
    lattice, count = space.domain.lattice, sum(sizes)
    read_layout(path, lattice)
    with reading(path) as file:
        records = lime.list_records(file)[1:]
        if (stored := len(records) // 2) < count:
            raise InputError(f"it has {stored} vectors of the {count} that are needed: it may be truncated")
        if space.backend.rehearsal:
            return [space.empty(size, "half") for size in sizes]
        half, spinor, vectors = _odd_half(lattice), np.zeros((*lattice.shape, 4, 3), np.complex128), []
        values = np.empty((*half.shape, 4, 3), np.complex128)
        for data, checksum in zip(records[: 2 * count : 2], records[1::2], strict=False):
            if (data.type, data.size) != (_VECTOR, 24 * _REAL.itemsize * half.volume):
                raise InputError("the file is damaged")
            read_field(file, data, checksum, _REAL, half, 1.0, values)
            spinor[lattice.odd_sites()] = values.reshape(-1, 4, 3)
            vectors.append(space.load(spinor[None, None], ODD).at("half"))
    return [space.stack([vectors.pop(0) for _ in range(size)]) for size in sizes]
