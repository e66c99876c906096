"""Products with a whole basis. The kernels loop over a table of addresses, so they serve any length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lqcd.device import kernels
from lqcd.device.backend import Ingredients, Partials
from lqcd.device.kernels import STORAGE_TYPES, TILE, address
from lqcd.fusion.scalars import TraceError
from lqcd.fusion.traffic import count_bytes
from solvers.spaces import finest

_AT_ONCE = 4  # vectors that share a load of the other factor, as in overlaps.cu
_ROTATION_PARTS = 32


def _in_one_storage(basis: Sequence[Any]) -> list[Any]:
    storage = finest(*(vector.storage for vector in basis))
    return [vector.at(storage) for vector in basis]


def _ingredients(basis: Sequence[Any], v: Any, weights: ArrayLike = ()) -> Ingredients:
    """The addresses and any weights go to the device in one copy, since a GPU is idle meanwhile."""
    space, counts = v.space, {vector.count for vector in basis}
    if counts not in ({1}, {v.count}) or any(vector.space.layout != space.layout for vector in basis):
        raise TraceError("a basis must be of the vector's space, and as wide as its stack or single")
    in_double = "double" in (basis[0].storage, v.storage)
    constants: dict[str, int | str] = {
        "OfBasis": STORAGE_TYPES[basis[0].storage],
        "OfVector": STORAGE_TYPES[v.storage],
        "R": "double" if in_double else "float",
        "SEVERAL_SITES": not in_double,
    }
    addresses = np.array([address(vector.buffer) for vector in basis], np.uint64)
    table = space.backend.send_table(np.concatenate([addresses, np.ravel(weights).view(np.uint64)]))
    return constants, {
        "basis": table,
        "length": len(basis),
        "basis_columns": basis[0].count * space.flavours,
        "columns": v.count * space.flavours,
        "padded": space.sites.padded,
    }


def _size(*vectors: Any) -> int:
    return sum(v.count * v.space.source_bytes(v.storage) for v in vectors)


def overlaps(basis: Sequence[Any], v: Any) -> NDArray[np.complex128]:
    """The inner products of a basis with v, as [vector of the basis, right-hand side]."""
    basis, space, sites, backend = _in_one_storage(basis), v.space, v.space.sites, v.space.backend
    constants, arguments = _ingredients(basis, v)
    parts, columns, tiles = -(-len(basis) // _AT_ONCE), arguments["columns"], sites.padded // TILE
    count = parts * columns * 2 * _AT_ONCE
    partials, totals = Partials(backend.allocate(8 * count * tiles), tiles), backend.allocate(8 * count)
    terms = {"lists": (partials.buffer,), "system_strides": (tiles,), "terms": tiles, "term_stride": 1}
    options = {"constants": constants, "groups": parts * columns, "sums": 2 * _AT_ONCE, "partials": partials}
    space.launch(
        backend.site_kernel("overlaps", arguments | {"vector": v.buffer}, sites.sites, **options),
        backend.scalar_kernel(kernels.read("rank_sums.cu"), terms | {"shares": totals}, count, tiles),
    )
    count_bytes(_size(*basis) + parts * _size(v))
    arrived = backend.allocate_visible(totals.nbytes).view(np.float64)
    backend.copier(arrived, totals)()
    backend.synchronise()
    own = arrived.view(np.complex128).reshape(parts, v.count, space.flavours, _AT_ONCE)
    return sites.world.sum(own.sum(axis=2).swapaxes(1, 2).reshape(-1, v.count)[: len(basis)])


def combination(weights: Sequence[Any], basis: Sequence[Any], like: Any, added: bool) -> Any:
    basis, space = _in_one_storage(basis), like.space
    result = space.empty(like.count, finest(like.storage, basis[0].storage, "single"))
    table = np.empty((len(basis), like.count, space.flavours), np.complex128)
    for row, weight in zip(table, weights, strict=True):
        row.T[:] = weight
    constants, arguments = _ingredients(basis, like, table)
    arguments |= {"start": like.buffer if added else None, "result": result.buffer}
    constants["OfResult"] = STORAGE_TYPES[result.storage]
    space.launch(
        space.backend.site_kernel(
            "combination", arguments, space.sites.sites, constants=constants, groups=arguments["columns"]
        )
    )
    count_bytes(_size(*basis, result) + added * _size(like))
    return result


def rotate(basis: list[Any], weights: NDArray[Any]) -> None:
    """Rotate a basis in place, part by part. The weights are real, so the layout does not matter."""
    backend, real = basis[0].space.backend, {"double": np.float64, "single": np.float32}[basis[0].storage]
    if not backend.rehearsal:
        matrix = backend.xp.asarray(np.ascontiguousarray(weights.T), real)
        for rows in zip(*(np.split(v.buffer.view(real), _ROTATION_PARTS) for v in basis), strict=True):
            with np.errstate(all="ignore"):  # the padding holds anything
                rotated = matrix @ backend.xp.stack(rows)
            for row, new in zip(rows, rotated, strict=False):
                row[:] = new
    del basis[weights.shape[1] :]
