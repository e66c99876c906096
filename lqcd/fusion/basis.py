"""Products with a whole basis. The kernels loop over a table of addresses, so they serve any length."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.device import kernels
from lqcd.device.backend import Array, Ingredients, Partials
from lqcd.device.kernels import STORAGE_TYPES, TILE, address
from lqcd.fusion.scalars import TraceError
from lqcd.fusion.traffic import count_bytes
from solvers.spaces import finest

_AT_ONCE = 4  # vectors that share a load of the other factor, as in overlaps.cu
_ROTATION_PARTS = 32


def _in_one_storage(basis: Sequence[Any]) -> list[Any]:
    storage = finest(*(vector.storage for vector in basis))
    return [vector.at(storage) for vector in basis]


def _ingredients(basis: Sequence[Any], v: Any, weights: Sequence[Any] = ()) -> Ingredients:
    """The addresses and any weights go to the device in one copy, since a GPU may be idle meanwhile."""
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
    by_column = np.empty((len(weights), v.count, space.flavours), np.complex128)
    for row, weight in zip(by_column, weights, strict=True):
        row.T[:] = weight
    table = space.backend.send_table(np.concatenate([addresses, by_column.ravel().view(np.uint64)]))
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
    basis = _in_one_storage(basis)
    arrived = _fetched(_summed_overlaps(basis, v, _ingredients(basis, v)), len(basis), v)
    return v.space.sites.world.sum(arrived())


def combination(weights: Sequence[Any], basis: Sequence[Any], like: Any, added: bool) -> Any:
    if len(weights) != len(basis):
        raise ValueError(f"a basis of {len(basis)} vectors cannot take {len(weights)} weights")
    basis = _in_one_storage(basis)
    return _combined(basis, like, _ingredients(basis, like, weights), added)


def orthogonalised(v: Any, basis: Sequence[Any], scales: Sequence[Any]) -> tuple[Any, list[Any]]:
    """On one rank the device can go from the overlaps to the combination without waiting for the host."""
    basis, space = _in_one_storage(basis), v.space
    ingredients = _, arguments = _ingredients(basis, v, [-scale for scale in scales])
    totals = _summed_overlaps(basis, v, ingredients)
    arrived = _fetched(totals, len(basis), v)
    own = {"totals": totals, "flavours": space.flavours, "at_once": _AT_ONCE}
    space.launch(
        space.backend.site_kernel("times_overlaps", arguments | own, len(basis) * arguments["columns"])
    )
    rest = _combined(basis, v, ingredients, added=True)
    return rest, [h * scale for h, scale in zip(arrived(), scales, strict=True)]


def _summed_overlaps(basis: Sequence[Any], v: Any, ingredients: Ingredients) -> Array:
    """This rank's sums, on the device: [part of the basis, column, vector of the part]."""
    (constants, arguments), sites, backend = ingredients, v.space.sites, v.space.backend
    parts, columns, tiles = -(-len(basis) // _AT_ONCE), arguments["columns"], sites.padded // TILE
    count = parts * columns * 2 * _AT_ONCE
    partials, totals = Partials(backend.allocate(8 * count * tiles), tiles), backend.allocate(8 * count)
    terms = {"lists": (partials.buffer,), "system_strides": (tiles,), "terms": tiles, "term_stride": 1}
    options = {"constants": constants, "groups": parts * columns, "sums": 2 * _AT_ONCE, "partials": partials}
    v.space.launch(
        backend.site_kernel("overlaps", arguments | {"vector": v.buffer}, sites.sites, **options),
        backend.scalar_kernel(kernels.read("rank_sums.cu"), terms | {"shares": totals}, count, tiles),
    )
    count_bytes(_size(*basis) + parts * _size(v))
    return totals


def _fetched(totals: Array, length: int, v: Any) -> Callable[[], NDArray[np.complex128]]:
    """Enqueue a copy of those sums to the host. Returns a function that waits for them."""
    backend = v.space.backend
    copy = backend.allocate_visible(totals.nbytes).view(np.float64)
    backend.copier(copy, totals)()
    wait = backend.mark()

    def arrived() -> NDArray[np.complex128]:
        wait()
        own = copy.view(np.complex128).reshape(-1, v.count, v.space.flavours, _AT_ONCE)
        return own.sum(axis=2).swapaxes(1, 2).reshape(-1, v.count)[:length]

    return arrived


def _combined(basis: Sequence[Any], like: Any, ingredients: Ingredients, added: bool) -> Any:
    (constants, arguments), space = ingredients, like.space
    result = space.empty(like.count, finest(like.storage, basis[0].storage, "single"))
    space.launch(
        space.backend.site_kernel(
            "combination",
            arguments | {"start": like.buffer if added else None, "result": result.buffer},
            space.sites.sites,
            constants=constants | {"OfResult": STORAGE_TYPES[result.storage]},
            groups=arguments["columns"],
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
