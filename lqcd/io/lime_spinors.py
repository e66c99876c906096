"""Spinors in tmLQCD's LIME layouts: sources, and propagators, which hold S = 2 kappa x where M x = b."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.files import writing
from lqcd.geometry.lattice import Lattice, show
from lqcd.geometry.slabs import Buffers, Slab, over_slabs
from lqcd.io import lime
from lqcd.io.blocks import require_host_memory
from lqcd.io.checksums import SCIDAC
from lqcd.io.gauge_file import parse_integer
from lqcd.io.sites import read_sites

SOURCE, PROPAGATOR = "etmc-source-format", "etmc-propagator-format"
_STACK, _STACK_VERSION = "lqcd-stack", "1"
"""lqcd's own record, which holds the leading axes of a stack. Other programs skip it."""


@dataclass(frozen=True)
class _Stored:
    """One flavour of one spinor."""

    layout: lime.Record
    data: lime.Record
    checksum: lime.Record | None


def write_sources(path: Path, spinors: NDArray[Any], lattice: Lattice, flavours: Sequence[int]) -> None:
    """Write this rank's block [..., *flavours, t, z, y, x, 4, 3] as it is. Collective."""
    leading = spinors.shape[: -6 - len(flavours)]
    layout = layout_xml(lattice, math.prod(flavours), spin=4, colour=3)
    with writing(path, lattice.world) as file:
        writer = lime.Writer(file, lattice)
        writer.text("source-type", "DiracFermion_Source", lime.BEGIN | lime.END)
        if leading:
            xml = lime.xml_document("lqcdStack", version=_STACK_VERSION, shape=" ".join(map(str, leading)))
            writer.text(_STACK, xml, lime.BEGIN | lime.END)
        for index in np.ndindex(leading):
            writer.text(SOURCE, layout, lime.BEGIN | lime.END)
            for flavour in np.ndindex(*flavours):
                writer.field("scidac-binary-data", spinors[index][flavour], 64, lime.BEGIN)


def read_block(
    file: BinaryIO, lattice: Lattice, flavours: Sequence[int], kappa: float | None
) -> NDArray[np.complex128]:
    """This rank's block. A propagator is divided by 2 `kappa`, if given. Collective."""
    records = lime.list_records(file)
    stored, wanted = _list_spinors(records), math.prod(flavours)
    for layout in {each.layout for each in stored}:
        if (found := parse_integer(lime.tag(layout.text(file), "flavours", "1"), "<flavours>")) != wanted:
            raise InputError(f"its spinors have {found} flavours, and the operator has {wanted}")
    count, spare = divmod(len(stored), wanted)
    if spare:
        raise InputError("the file is truncated: its last spinor lacks a flavour")
    leading = _leading_axes(file, records, count)
    divisor = 2 * kappa if kappa is not None and stored[0].layout.type == PROPAGATOR else 1.0
    return _read_all(file, stored, lattice, divisor).reshape(*leading, *flavours, *lattice.shape, 4, 3)


def count_spinors(file: BinaryIO) -> int:
    return len(_list_spinors(lime.list_records(file)))


def _list_spinors(records: list[lime.Record]) -> list[_Stored]:
    """The propagators of a file, or its sources if it has none. Some files hold pairs of the two."""
    stored, layout = [], None
    for record, following in zip(records, [*records[1:], None], strict=True):
        if record.type in (SOURCE, PROPAGATOR):
            layout = record
        elif record.type == "scidac-binary-data" and layout:
            checksum = following if following and following.type == "scidac-checksum" else None
            stored.append(_Stored(layout, record, checksum))
    if not stored:
        raise InputError(f"it holds no spinor: no data follows an {SOURCE} or {PROPAGATOR} record")
    return [each for each in stored if each.layout.type == PROPAGATOR] or stored


def _leading_axes(file: BinaryIO, records: list[lime.Record], count: int) -> tuple[int, ...]:
    xml = next((record.text(file) for record in records if record.type == _STACK), None)
    if xml is None:
        return (count,) * (count > 1)
    if (version := lime.tag(xml, "version")) != _STACK_VERSION:
        raise InputError(f"its {_STACK} record has the version {version[:40]!r}, which needs a newer lqcd")
    shape = tuple(parse_integer(extent, "<shape>") for extent in lime.tag(xml, "shape").split(maxsplit=32))
    if min(shape, default=1) < 1 or math.prod(shape) != count:
        raise InputError(f"it has {count} spinors for a stack of {list(shape)}: it is truncated or damaged")
    return shape


def _read_all(file: BinaryIO, stored: list[_Stored], lattice: Lattice, divisor: float) -> NDArray[Any]:
    reals = [_checked_real(file, each, lattice) for each in stored]
    require_host_memory(lattice, 192 * len(stored) * lattice.local_volume, f"{len(stored)} spinors")
    spinors = np.empty((len(stored), *lattice.shape, 4, 3), np.complex128)
    for each, real, spinor in zip(stored, reals, spinors, strict=True):
        read_field(file, each.data, each.checksum, real, lattice, divisor, spinor)
    return spinors


def _checked_real(file: BinaryIO, stored: _Stored, lattice: Lattice) -> np.dtype[Any]:
    layout = stored.layout.text(file)
    bits, dims = parse_integer(lime.tag(layout, "precision"), "<precision>"), lime.parse_dims(layout)
    if dims != lattice.dims:
        raise InputError(f"its lattice is {show(dims)}, not {show(lattice.dims)}")
    if bits not in (32, 64) or stored.data.size != lattice.volume * 3 * bits:
        raise InputError(f"{stored.data.size} bytes are not a {bits}-bit spinor on the lattice {show(dims)}")
    return np.dtype(f">f{bits // 8}")


def read_field(
    file: BinaryIO,
    data: lime.Record,
    stored: lime.Record | None,
    real: np.dtype[Any],
    lattice: Lattice,
    divisor: float,
    out: NDArray[Any],
) -> None:
    numbers = lattice.site_numbers()

    def fill(slab: Slab, buffers: Buffers) -> list[int]:
        sites = numbers[slab].ravel()
        records = read_sites(file, data.offset, sites, buffers.get("records", (len(sites), 24), real))
        values = out[slab].view(np.float64)
        np.divide(records.reshape(values.shape), divisor, out=values, dtype=np.float64)
        return SCIDAC.part(sites, records)

    checksum = SCIDAC.total(over_slabs(fill, lattice.shape, lattice.world), lattice.world)
    if stored and lime.parse_checksum(stored.text(file)) != checksum:
        raise InputError("its checksum is wrong: the file is damaged")


def layout_xml(lattice: Lattice, flavours: int, bits: int = 64, **more: Any) -> str:
    extents = lime.extent_elements(lattice)
    return lime.xml_document(
        "etmcFormat", field="diracFermion", precision=bits, flavours=flavours, **extents, **more
    )
