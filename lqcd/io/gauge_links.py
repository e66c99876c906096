"""Reading the links of a gauge file, in two passes.

The first pass checks the links against the header and holds only a few slabs at a time, so a damaged file is
refused before memory for the field is taken. The second pass fills this rank's block.
"""

import itertools
import math
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.fields.link_means import LinkMeans, Links, box_sums
from lqcd.geometry.lattice import Lattice
from lqcd.geometry.slabs import Buffers, Slab, in_threads, over_slabs, slabs_of
from lqcd.geometry.world import ALONE, World
from lqcd.io.checksums import show_checksum
from lqcd.io.gauge_file import GaugeFile

# Allowed beyond the last digit of a header's plaquette, by the bits of the file. Its writer summed in another
# order, and perhaps before rounding the links to 32 bits.
_ROUNDING = {64: 1e-12, 32: 5e-7}
_SLABS_IN_A_COLUMN = (
    8  # a column also reads the time slice that follows it, which a short one would not repay
)


class _SlabSummary(NamedTuple):
    start: tuple[int, int]
    checksum: list[int]
    is_finite: bool
    sums: tuple[float, ...]
    """Over its sites, of their mean plaquette and their mean link trace."""


def read_gauge_field(header: GaugeFile, file: BinaryIO, lattice: Lattice) -> GaugeField:
    """This rank's block, checked against all that the header says. Collective."""
    with np.errstate(all="ignore"):  # damaged links overflow
        means = _verify(header, file, lattice.world)
        return GaugeField.adopt(_read_block(header, file, lattice), lattice, **means)


def mean_plaquette(header: GaugeFile, file: BinaryIO, slabs: Sequence[Slab]) -> float:
    """Over some slabs, whose axes are in the file's order."""
    buffers = Buffers()
    summaries = (
        each for column in _columns(slabs) for each in _summarise(header, file, True, column, buffers)
    )
    planes = sum((t.stop - t.start) * (a.stop - a.start) for t, a in slabs)
    return float(sum(each.sums[0] for each in summaries)) / (planes * math.prod(header.shape[2:]))


def _verify(header: GaugeFile, file: BinaryIO, world: World) -> dict[str, float]:
    """Returns the plaquette and the link trace, if the header made it necessary to compute them."""
    with_means = header.plaquette is not None or header.link_trace is not None
    columns = _columns(list(slabs_of(header.shape)))
    share = columns[len(columns) * world.rank // world.size : len(columns) * (world.rank + 1) // world.size]
    own = in_threads(partial(_summarise, header, file, with_means), share, world)
    summaries = sorted(each for rank in world.gather(own) for column in rank for each in column)
    _require_checksum(header, [each.checksum for each in summaries], ALONE)
    if not all(each.is_finite for each in summaries):
        raise InputError("its links contain NaN or infinity")
    if not with_means:
        return {}
    means = LinkMeans(*(np.sum([each.sums for each in summaries], axis=0) / math.prod(header.dims)).tolist())
    _require_close(header, "plaquette", header.plaquette, means.plaquette)
    _require_close(header, "link trace", header.link_trace, means.link_trace)
    return means._asdict()


def _columns(slabs: Sequence[Slab]) -> list[list[Slab]]:
    """Runs of slabs that follow each other in time, so that each is the next time slice of the one before."""
    columns: dict[tuple[int, int], list[Slab]] = {}
    duration = _SLABS_IN_A_COLUMN * (slabs[0][0].stop - slabs[0][0].start)
    for t, a in slabs:
        columns.setdefault((t.start // duration, a.start), []).append((t, a))
    return list(columns.values())


def _summarise(
    header: GaugeFile, file: BinaryIO, with_means: bool, column: Sequence[Slab], buffers: Buffers
) -> list[_SlabSummary]:
    """The file's axes are t, a, b, c. The plaquette is the same whether they are t, z, y, x or t, x, y, z."""
    shape, names = header.shape, itertools.cycle(("slab", "next slab"))

    def read(t: slice, a: slice, buffer: str) -> tuple[Links, list[int]]:
        sites = np.ravel_multi_index(tuple(np.ogrid[t, a, : shape[2], : shape[3]]), shape, mode="wrap")
        records = header.read_records(file, sites.ravel(), buffers)
        links = buffers.get(buffer, (*sites.shape, 4, 3, 3), np.complex128)
        _unpack(records[:, [2, 1, 0, 3]] if header.z_is_fastest else records, header.rows, links)
        return links, _checksum_part(header, sites.ravel(), records)

    last_t, a = column[-1]
    times = [*(t for t, _ in column), slice(last_t.stop, last_t.stop + 1)]
    summaries, boxes = [], (read(t, a, next(names)) for t in times)
    for t, ((box, checksum), (later, _)) in zip(times, itertools.pairwise(boxes), strict=False):
        sums: tuple[float, ...] = ()
        if with_means:
            is_whole = a.stop - a.start == shape[1]
            next_plane = box[:, :1] if is_whole else read(t, slice(a.stop, a.stop + 1), "next plane")[0]
            sums = box_sums(box, (box[:, :, :, :1], box[:, :, :1], next_plane, later[:1]), buffers)
        reals = box.view(np.float64)
        is_finite = bool(np.isfinite(reals, out=buffers.get("finite", reals.shape, bool)).all())
        summaries.append(_SlabSummary((t.start, a.start), checksum, is_finite, sums))
    return summaries


def _read_block(header: GaugeFile, file: BinaryIO, lattice: Lattice) -> Links:
    """The checksum is taken again, since these are the bytes that will be used."""
    links = np.empty((*lattice.shape, 4, 3, 3), np.complex128)
    axes = (0, 3, 2, 1) if header.z_is_fastest else (0, 1, 2, 3)
    in_file_order, (_, la, lb, lc) = links.transpose(*axes, 4, 5, 6), header.shape
    t, a, b, c = np.ogrid[tuple(lattice.block[axis] for axis in axes)]

    def fill(slab: Slab, buffers: Buffers) -> list[int]:
        sites = (((t[slab[0]] * la + a[:, slab[1]]) * lb + b) * lc + c).ravel()
        records = header.read_records(file, sites, buffers)
        _unpack(records, header.rows, in_file_order[slab])
        return _checksum_part(header, sites, records)

    _require_checksum(header, over_slabs(fill, in_file_order.shape[:4], lattice.world), lattice.world)
    return links


def _unpack(records: NDArray[Any], rows: int, links: Links) -> None:
    """Fill links [..., mu, 3, 3] from records of two or three rows a link."""
    np.copyto(links.view(np.float64)[..., :rows, :], records.reshape(*links.shape[:-2], rows, 6))
    if rows == 2:
        np.conjugate(np.cross(links[..., 0, :], links[..., 1, :]), out=links[..., 2, :])


def _checksum_part(header: GaugeFile, sites: NDArray[Any], records: NDArray[Any]) -> list[int]:
    return header.checksum_rule.part(sites, records.reshape(len(sites), -1)) if header.checksum else []


def _require_checksum(header: GaugeFile, parts: Sequence[list[int]], world: World) -> None:
    stated = header.checksum
    if stated is not None and (computed := header.checksum_rule.total(parts, world)) != stated:
        raise InputError(
            f"its checksum is {show_checksum(stated)}, but its links give {show_checksum(computed)}: "
            f"{header.mismatch_means}"
        )


def _require_close(header: GaugeFile, name: str, stated: Decimal | None, computed: float) -> None:
    if stated is None:
        return
    last_digit = 10.0 ** min(0, int(stated.as_tuple().exponent))
    if not abs(computed - float(stated)) <= last_digit / 2 + _ROUNDING[header.bits]:
        raise InputError(
            f"its {header.format} header gives the {name} {stated:.15g}, "
            f"but its links give {computed:.15g}: {header.mismatch_means}"
        )
