"""The one product that every coarse operator and transfer is made of: block_product.cu."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Backend, Launch, Task
from lqcd.fields.batch import Batch
from lqcd.multigrid.coarse.halos import Neighbours
from lqcd.multigrid.coarse.quantised import SITE_BITS, QuantisedMatrix
from lqcd.multigrid.coarse.sites import NUMBER_BYTES, Side
from lqcd.multigrid.coarse.space import CoarseSpace
from solvers.spaces import Vector

_BUSY_WARPS = 3000  # about what a GPU needs to hide the wait for its memory
_BUSY_TENSOR_WARPS = 32_000  # each of those has far fewer bytes in flight
_MOST_WARPS = 16
_LEAST_BLOCKS = 256
_SHARED_BYTES = 48 << 10


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    """Each site's rows take equally many components from each of the sites in its row of the table.

    A site here need not be one of the lattice. Transfers take each chirality as a site.
    """

    matrix: QuantisedMatrix
    table: Array
    neighbours: Neighbours | None = None
    """These fetch the sites that lie on other ranks."""
    mixes_flavours: bool = False
    """It has just one site, which is all the columns of a right-hand side with their padding."""

    def times(self, v: Vector, space: CoarseSpace) -> Vector:
        return product(space, self, v, weight=-1.0)


def dense_matrix(backend: Backend, rows: int, length: int) -> BlockMatrix:
    """One matrix that maps whole right-hand sides, as `CoarseSpace.as_rows` gives them."""
    matrix = QuantisedMatrix(backend, 1, rows, length, SITE_BITS)
    return BlockMatrix(matrix, backend.to_device(np.zeros((1, 1), np.int32)), mixes_flavours=True)


@dataclass(frozen=True)
class _Division:
    """How a product's work is shared out, in the terms of block_product.cu."""

    parts: int
    shares: int
    warps: int
    on_tensor_cores: bool

    @property
    def constants(self) -> dict[str, int | str]:
        return {"PARTS": self.parts, "SHARES": self.shares, "TENSOR_CORES": self.on_tensor_cores}


def _divided(
    backend: Backend, sites: int, rows: int, length: int, F: QuantisedMatrix | None, columns: int
) -> _Division:
    """Tensor cores pay only where the arithmetic of four columns is the limit, which takes many sites."""
    tiles, parts = -(-rows // 8), 1
    if F is None:
        parts = min(tiles, max(-(-_LEAST_BLOCKS // sites), -(-tiles // _MOST_WARPS)))
        tiles = -(-tiles // parts)
        parts = -(-rows // (8 * tiles))
    is_large = columns == 4 and 2 * sites * parts >= _LEAST_BLOCKS
    if backend.has_tensor_cores and is_large and tiles <= _MOST_WARPS:
        room = _SHARED_BYTES // (8 * tiles * columns * NUMBER_BYTES) - 1
        most = max(1, min(_MOST_WARPS, room, -(-_BUSY_TENSOR_WARPS // (sites * parts)), length // 24))
        shares = 2 ** int(math.log2(most))
        warps = -(-F.rows // 16) if F and not length else shares
        return _Division(parts, shares, min(_MOST_WARPS, warps), on_tensor_cores=True)
    shares = min(_BUSY_WARPS // (sites * parts * tiles) + 1, _MOST_WARPS // tiles, length // 64)
    shares = max(1, shares) if backend.team > 1 else 1
    return _Division(parts, shares, min(_MOST_WARPS, tiles * shares), on_tensor_cores=False)


def product(
    space: CoarseSpace,
    M: BlockMatrix | None,
    v: Any,
    *,
    before: Any = None,
    F: QuantisedMatrix | None = None,
    weight: complex = 1.0,
    plus: Sequence[tuple[complex, Any]] = (),
) -> Vector:
    """Within a fused function, weight F (before - M v) plus up to two weighted vectors of the space.

    F acts within each site. `before` lies in the space, or on all sites of its level.
    """
    sites, backend = space.sites, space.backend
    given = {"from": v, "before": before, **{f"addend {k}": each for k, (_, each) in enumerate(plus)}}
    given = {name: each for name, each in given.items() if each is not None}
    weights = [complex(each) for each in (*[w for w, _ in plus], *[0] * (2 - len(plus)), weight)]
    joined = space.flavours if M and M.mixes_flavours else 1
    count, rows = (M.matrix.sites, M.matrix.rows) if M else (len(sites.members), sites.components)
    blocks, length = (M.table.shape[1], M.matrix.length) if M else (0, 0)

    constants: dict[str, int | str] = {"Entry": "unsigned char", **(M.matrix.constants if M else {})}
    constants |= {"ROWS": rows, "BLOCKS": blocks, "WIDTH": length // blocks if M else 1}
    constants |= {"HAS_SITE_MATRIX": F is not None, "FLAVOURS": space.flavours if F else 1}
    arguments = {
        "matrix": M and M.matrix.entries,
        "units": M and M.matrix.units,
        "table": M and M.table,
        "from_stride": joined * v.space.sites.stride if M else 0,
        "site_matrix": F and F.entries,
        "site_units": F and F.units,
        "before_stride": before.space.sites.stride if before else 0,
        "sites_before": sites.members_on_device if before and before.space.sites is not sites else None,
        "weights_re": tuple(each.real for each in weights),
        "weights_im": tuple(each.imag for each in weights),
        "to_size": rows if joined > 1 else sites.size,
        "to_stride": joined * sites.stride,
    }
    names = list(given)

    def launches(inputs: Sequence[Array], output: Array, batch: Batch) -> list[Task]:
        buffers, columns = dict(zip(names, inputs, strict=True)), batch.columns // joined
        vectors = {"to": output, "from": buffers.get("from"), "before": buffers.get("before")}
        vectors["addends"] = buffers.get("addend 0"), buffers.get("addend 1")
        at_once = next(each for each in (4, 2, 1) if columns % each == 0)
        division = _divided(backend, count, rows, length, F, at_once)

        def launch(site_list: Array, halos: Side) -> Launch:
            halo_buffers, strides = zip(*halos or [(None, 0)], strict=True)
            return backend.block_kernel(
                "block_product",
                arguments
                | vectors
                | {"site_list": site_list, "halos": halo_buffers, "halo_strides": strides},
                division.parts * (count if site_list is None else len(site_list)),
                warps=division.warps,
                constants=constants | division.constants | {"COLUMNS": at_once, "HAS_HALOS": bool(halos)},
                groups=columns // at_once,
            )

        if M and M.neighbours:
            return [M.neighbours.around(launch, buffers["from"], columns)]
        return [launch(None, ())]

    inputs, matrix_bytes = list(given.values()), (M.matrix.nbytes if M else 0) + (F.nbytes if F else 0)
    return inputs[0].trace.call(launches, inputs, space, "single", matrix_bytes)
