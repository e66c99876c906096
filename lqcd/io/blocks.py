"""Writing and checking a rank's block of a field. In a file, each site has one record of real numbers."""

import math
import platform
from collections import Counter
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import psutil
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.fields.domain import GAUGE_SITE_BYTES
from lqcd.geometry.lattice import Lattice, show
from lqcd.geometry.slabs import Buffers, Slab, in_threads, slabs_of
from lqcd.io.checksums import Checksum
from lqcd.io.sites import Sites, write_sites


def require_host_memory(lattice: Lattice, size: int, what: str) -> None:
    """Refuse to read `size` bytes into each rank if a node lacks the room. Collective."""
    ranks = lattice.world.gather((platform.node(), psutil.virtual_memory().available))
    ranks_on = Counter(node for node, _ in ranks)
    for node, available in ranks:
        if (needed := ranks_on[node] * size) > available:
            raise InputError(
                f"the lattice {show(lattice.dims)} does not fit in memory: its {what} need "
                f"{needed / 1e9:.1f} GB on a node that has {available / 1e9:.1f} GB available"
            )


def require_finite(spinors: NDArray[Any], lattice: Lattice) -> None:
    """Refuse on every rank if the block of any rank holds NaN or infinity. Collective."""
    finite = all(np.isfinite(spinors[index]).all() for index in np.ndindex(spinors.shape[:-5]))
    if not all(lattice.world.gather(finite)):
        raise InputError("it contains NaN or infinity")


def write_block(
    file: BinaryIO,
    offset: int,
    field: NDArray[Any],
    lattice: Lattice,
    real: np.dtype[Any],
    rule: Checksum | None = None,
    factor: float = 1.0,
) -> tuple[int, ...]:
    """Write `factor` times a host array [t, z, y, x, ...], and return its checksum. Collective."""

    def write(sites: Sites, records: NDArray[Any]) -> list[int]:
        write_sites(file, offset, sites, records)
        return rule.part(sites, records) if rule else []

    parts = _over_records(write, field, lattice, real, factor)
    return rule.total(parts, lattice.world) if rule else ()


def checksum_of(
    field: NDArray[Any], lattice: Lattice, real: np.dtype[Any], rule: Checksum
) -> tuple[int, ...]:
    """The checksum that `write_block` would return, without writing. Collective."""
    return rule.total(_over_records(rule.part, field, lattice, real, 1.0), lattice.world)


def _over_records(
    use: Callable[[Sites, NDArray[Any]], list[int]],
    field: NDArray[Any],
    lattice: Lattice,
    real: np.dtype[Any],
    factor: float,
) -> list[list[int]]:
    numbers, is_single = lattice.site_numbers(), field.dtype == np.complex64 and factor == 1

    def work(slab: Slab, buffers: Buffers) -> list[int]:
        sites = numbers[slab].ravel()
        values = np.ascontiguousarray(field[slab], np.complex64 if is_single else np.complex128)
        values = values.view(values.real.dtype).reshape(len(sites), -1)
        records = buffers.get("records", values.shape, real)
        if factor == 1:
            np.copyto(records, values)
        else:
            np.multiply(values, factor, out=records)
        return use(sites, records)

    # A slab gets about as many bytes as one of links, since each costs time in Python whatever its size.
    scale = max(1, GAUGE_SITE_BYTES // (2 * math.prod(field.shape[4:]) * real.itemsize))
    return in_threads(work, list(slabs_of(lattice.shape, scale)), lattice.world)
