"""ILDG and SciDAC gauge files: big-endian links in a LIME record, described by XML records before it."""

import math
import re
from decimal import Decimal
from typing import BinaryIO

import numpy as np

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField, on_host
from lqcd.geometry.lattice import Extents, show
from lqcd.io import lime
from lqcd.io.gauge_file import GaugeFile, is_unit_row, parse_decimal, parse_integer

_PLAQUETTE_LINE = re.compile(r"^[ \t]*plaquette[ \t]*=[ \t]*([^\s,;]+)[,;]?\s*", re.MULTILINE)
_NAMESPACE = (
    ' xmlns="http://www.lqcd.org/ildg" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
    ' xsi:schemaLocation="http://www.lqcd.org/ildg/filefmt.xsd"'
)
_LOGICAL_NAME = "lfn://lqcd/unregistered"  # only an ILDG catalogue gives real ones, but Grid insists on one


def recognises(start: bytes, size: int) -> bool:
    return start.startswith(lime.MAGIC)


def read_header(file: BinaryIO, dims: Extents | None) -> GaugeFile:
    records = lime.list_records(file)
    data = _links_record(records)
    before = {record.type: record for record in records if record.offset < data.offset}
    if "ildg-format" in before:
        name, (dims, bits, rows) = "ILDG", _ildg_layout(before["ildg-format"].text(file))
    elif {"scidac-private-file-xml", "scidac-private-record-xml"} <= before.keys():
        xml = before["scidac-private-file-xml"].text(file) + before["scidac-private-record-xml"].text(file)
        name, (dims, bits, rows) = "SciDAC", _scidac_layout(xml)
    else:
        name, (dims, bits, rows) = "ILDG", _bare_layout(file, data, dims)
    checksum = next((r for r in records if r.type == "scidac-checksum" and r.offset > data.offset), None)
    plaquette, info = _split_info(before["xlf-info"].text(file) if "xlf-info" in before else "")
    header = GaugeFile(
        name,
        dims,
        data.offset,
        np.dtype(f">f{bits // 8}"),
        rows,
        checksum=lime.parse_checksum(checksum.text(file)) if checksum else None,
        plaquette=plaquette,
        info=info,
    )
    header.require_size(data.size)
    return header


def write(file: BinaryIO, gauge: GaugeField, bits: int, info: str) -> None:
    extents = lime.extent_elements(gauge.lattice)
    layout = lime.xml_document(
        "ildgFormat", _NAMESPACE, version="1.0", field="su3gauge", precision=bits, **extents
    )
    writer = lime.Writer(file, gauge.lattice)
    writer.text("xlf-info", xlf_info(gauge, info), lime.BEGIN | lime.END)
    writer.text("ildg-format", layout, lime.BEGIN)
    writer.text("ildg-data-lfn", _LOGICAL_NAME)
    writer.field("ildg-binary-data", on_host(gauge.links), bits)


def xlf_info(gauge: GaugeField, info: str = "") -> str:
    return f"plaquette = {gauge.plaquette:.12f}\n {info}".rstrip() + "\n"


def _links_record(records: list[lime.Record]) -> lime.Record:
    for kind in ("propagator", "source"):
        if any(record.type in (f"{kind}-type", f"etmc-{kind}-format") for record in records):
            raise InputError(f"it holds a {kind}, not a gauge field")
    for name in ("ildg-binary-data", "scidac-binary-data"):
        found = [record for record in records if record.type == name]
        if len(found) > 1:
            raise InputError(f"it has {len(found)} {name} records, where a gauge file has one")
        if found:
            return found[0]
    raise InputError(
        "it has no ildg-binary-data or scidac-binary-data record: it is truncated, or not a gauge file"
    )


def _ildg_layout(xml: str) -> tuple[Extents, int, int]:
    _choice(xml, "field", ("su3gauge",), default="su3gauge")
    dims = lime.parse_dims(xml)
    return dims, int(_choice(xml, "precision", ("32", "64"))), int(_choice(xml, "rows", ("2", "3"), "3"))


def _scidac_layout(xml: str) -> tuple[Extents, int, int]:
    if lime.tag(xml, "volfmt", "0") != "0":
        raise InputError("it is one part of a SciDAC file in several parts; only single files can be read")
    _choice(xml, "colors", ("3",), default="3")
    if lime.tag(xml, "datacount", "4") != "4":
        raise InputError(f"it holds {lime.tag(xml, 'datatype', 'a field')[:40]!r}, not four links a site")
    dims = tuple(parse_integer(extent, "extent in <dims>") for extent in lime.tag(xml, "dims").split())
    if len(dims) != 4:
        raise InputError(f"its lattice has {len(dims)} dimensions, not 4")
    return dims, {"F": 32, "D": 64}[_choice(xml, "precision", ("F", "D"))], 3


def _bare_layout(file: BinaryIO, data: lime.Record, dims: Extents | None) -> tuple[Extents, int, int]:
    """The layout of links with no header. The user gives the extents, and the data show the precision."""
    if dims is None:
        raise InputError(
            "it has no ildg-format record or SciDAC header to say its extents: "
            "give them as --lattice XxYxZxT, or in Python as lattice=(x, y, z, t)"
        )
    file.seek(data.offset)
    start = file.read(48)
    # Half the true volume in 64 bits has the length of the true one in 32, but no rows of length 1.
    bits = next((bits for bits in (64, 32) if is_unit_row(start, np.dtype(f">f{bits // 8}"))), None)
    if bits is None:
        raise InputError("it has no header, and its data do not begin with a link in SU(3)")
    if data.size != (needed := math.prod(dims) * 9 * bits):
        raise InputError(
            f"the lattice {show(dims)} needs {needed} bytes of {bits}-bit links, but there are {data.size}"
        )
    return dims, bits, 3


def _choice(xml: str, name: str, allowed: tuple[str, ...], default: str | None = None) -> str:
    value = lime.tag(xml, name, default)
    if value not in allowed:
        raise InputError(f"its <{name}> is {value[:40]!r}, not {' or '.join(allowed)}")
    return value


def _split_info(text: str) -> tuple[Decimal | None, str]:
    """The plaquette in an xlf-info record, which is plain text or XML, and the other text."""
    if match := _PLAQUETTE_LINE.search(text):
        return parse_decimal(match[1], "plaquette"), (text[: match.start()] + text[match.end() :]).strip()
    stated = lime.tag(text, "plaquette", "")
    return parse_decimal(stated, "plaquette") if stated else None, text.strip()
