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
from lqcd.wilson.spinors import SpinorSpace

_HEADER, _VECTOR, _VERSION = "lqcd-multigrid", "lqcd-multigrid-vector", "1"
_REAL = np.dtype(">f4")


def _odd_half(lattice: Lattice) -> Lattice:
    x, *others = lattice.dims
    return replace(lattice, dims=(x // 2, *others))


def write_vectors(path: Path, vectors: Any) -> None:
    space, lattice = vectors.space, vectors.space.domain.lattice
    half, spinor = _odd_half(lattice), np.zeros((1, 1, *lattice.shape, 4, 3), np.complex128)
    header = {"version": _VERSION, "vectors": vectors.count, **lime.extent_elements(lattice)}
    with writing(path, lattice.world) as file:
        writer = lime.Writer(file, half)
        writer.text(_HEADER, lime.xml_document("lqcdMultigrid", **header), lime.BEGIN | lime.END)
        for vector in space.split(vectors):
            space.save(vector, spinor, ODD)
            writer.field(_VECTOR, spinor[0, 0, lattice.odd_sites()].reshape(*half.shape, 4, 3), 32, lime.BEGIN)


def read_vectors(path: Path, space: SpinorSpace, count: int) -> Any:
    """The first so many."""
    lattice = space.domain.lattice
    with reading(path) as file:
        header, *records = lime.list_records(file) if file.read(4) == lime.MAGIC else [None]
        if header is None or header.type != _HEADER:
            raise InputError("it is not a multigrid set-up from --save-setup")
        if (version := lime.tag(header.text(file), "version")) != _VERSION:
            raise InputError(f"it has the format version {version[:40]!r}, which needs a newer lqcd")
        if (dims := lime.parse_dims(header.text(file))) != lattice.dims:
            raise InputError(f"its vectors are of the lattice {show(dims)}, not {show(lattice.dims)}")
        if (stored := len(records) // 2) < count:
            raise InputError(f"it has {stored} vectors, and {count} are needed: set vectors={stored}")
        if space.rehearsal:
            return space.empty(count, "half")
        half, spinor, vectors = _odd_half(lattice), np.zeros((*lattice.shape, 4, 3), np.complex128), []
        values = np.empty((*half.shape, 4, 3), np.complex128)
        for data, checksum in zip(records[: 2 * count : 2], records[1::2], strict=False):
            if (data.type, data.size) != (_VECTOR, 24 * _REAL.itemsize * half.volume):
                raise InputError("the file is damaged")
            read_field(file, data, checksum, _REAL, half, 1.0, values)
            spinor[lattice.odd_sites()] = values.reshape(-1, 4, 3)
            vectors.append(space.load(spinor[None, None], ODD).at("half"))
    return space.stack(vectors)
