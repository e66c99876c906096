"""The shape of a hierarchy: its blocks and its vectors, chosen for a lattice or checked against it."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from lqcd.errors import InputError
from lqcd.geometry.lattice import Extents, Lattice, parse_extents, show, surface
from solvers import checks

MOST_COARSENINGS = 8
MOST_VECTORS = 256

FIRST_VECTORS = 24
DENSE_ROWS = 4096
"""The default levels end once the last one's inverse has at most so many rows, and can be stored."""

_SECOND_VECTORS = 40
_MORE_VECTORS = 8  # on each further level
_USUAL_BLOCK = 3**4  # a coarse block of more sites needs more vectors
_ODD_PENALTY = 0.5  # an odd extent rules out the even-odd reduction
_POOLED_SHARE = 8  # ranks pool a level once each has only this fraction of what it may hold


@dataclass(frozen=True)
class Layout:
    """Its tuples have an entry for each coarsening."""

    blocks: tuple[Extents, ...]
    vectors: tuple[int, ...]
    grids: tuple[Extents, ...]
    """Of the level that a coarsening leads to."""
    bits: int
    """Of P and of the coarse links."""


def listed(values: Any) -> list[Any]:
    """From text with commas, a list, or a single value."""
    if isinstance(values, str):
        return [each.strip() for each in values.split(",")]
    return list(values) if isinstance(values, Iterable) else [values]


def parse_blocks(blocks: Any) -> tuple[Extents, ...]:
    texts = [each if isinstance(each, str) else "x".join(map(str, listed(each))) for each in listed(blocks)]
    checks.integer("the number of blocks", len(texts), most=MOST_COARSENINGS)
    if all(text.isdecimal() for text in texts):
        raise InputError(
            f"blocks has an entry for each coarsening, so write {'x'.join(texts)} for one, not {blocks!r}"
            if len(texts) == 4
            else f"each of blocks must be four integers, as in 4x4x4x4,2x2x2x2, not {blocks!r}"
        )
    return tuple(parse_extents(text, "each of blocks") for text in texts)


def parse_vectors(counts: Any) -> tuple[int, ...]:
    values = [int(each) if isinstance(each, str) and each.isdecimal() else each for each in listed(counts)]
    checks.integer("the length of vectors", len(values), most=MOST_COARSENINGS)
    return tuple(checks.integer("each of vectors", each, most=MOST_VECTORS) for each in values)


def as_text(values: Iterable[int | Extents]) -> str:
    return ",".join(str(each) if isinstance(each, int) else show(each) for each in values)


def has_parity(lattice: Lattice) -> bool:
    """Whether every hop joins an even site to an odd one, and each rank has as many of both."""
    return all(n % 2 == 0 or n == 1 for n in lattice.dims) and lattice.local_volume % 2 == 0


def coarser(lattice: Lattice, block: Extents, gathered: int) -> Lattice:
    """The next level, on the grid that it is to have."""
    dims = tuple(n // size for n, size in zip(lattice.dims, block, strict=True))
    if math.prod(dims) <= gathered:
        return Lattice(dims)
    level = Lattice(dims, lattice.grid)
    if level.local_volume * _POOLED_SHARE > gathered:
        return level
    grids = itertools.product(*map(_divisors, lattice.grid))
    fitting = (grid for grid in grids if level.volume // math.prod(grid) <= gathered)
    return Lattice(dims, min(fitting, key=lambda grid: (math.prod(grid), surface(dims, grid), grid)))


def _divisors(n: int) -> list[int]:
    return [each for each in range(1, n + 1) if n % each == 0]


def _with_room_for(block: Extents, level: Lattice) -> Lattice:
    """The level on so few ranks that the block divides each one's sites, if it divides the level at all."""
    grid = (
        math.gcd(ranks, n // size) if n % size == 0 else ranks
        for ranks, n, size in zip(level.grid, level.dims, block, strict=True)
    )
    return Lattice(level.dims, tuple(grid))


def _usual_vectors(coarsening: int, block: Extents) -> int:
    """A deeper or a larger block holds more low modes. With too few vectors, the iterations grow tenfold."""
    if coarsening == 0:
        return FIRST_VECTORS
    count = _SECOND_VECTORS + _MORE_VECTORS * (coarsening - 1)
    return min(MOST_VECTORS, 8 * round(count * max(1, math.prod(block) / _USUAL_BLOCK) ** 0.75 / 8))


def choose_blocks(lattice: Lattice, gathered: int, coarsenings: int | None = None) -> tuple[Extents, ...]:
    """Near 4^4 and then near 2^4, until the last level is small or there are so many."""
    blocks: list[Extents] = []
    while len(blocks) < (coarsenings or MOST_COARSENINGS):
        blocks.append(_best_block(lattice, 2 if blocks else 4))
        lattice = coarser(lattice, blocks[-1], gathered)
        rows = 2 * _usual_vectors(len(blocks) - 1, blocks[-1]) * lattice.volume // (1 + has_parity(lattice))
        if not coarsenings and (rows <= DENSE_ROWS or lattice.local_volume == 1):
            break
    return tuple(blocks)


def _best_block(level: Lattice, ideal: int) -> Extents:
    return tuple(_best_size(n, ranks, ideal) for n, ranks in zip(level.local_dims, level.grid, strict=True))


def _best_size(extent: int, ranks: int, ideal: int) -> int:
    def cost(size: int) -> float:
        coarse = extent // size * ranks
        return abs(math.log(size / ideal)) + _ODD_PENALTY * (coarse % 2 == 1 and coarse > 1)

    return min((size for size in range(2, extent + 1) if extent % size == 0), key=cost, default=1)


def fit(
    lattice: Lattice,
    given_blocks: str | None,
    vectors: str | None,
    bits: int,
    gathered: int,
    first_vectors: int | None = None,
) -> Layout:
    """It chooses what is None. It refuses what does not fit, and says what would.

    `first_vectors` replaces the first usual number.
    """
    wanted = parse_vectors(vectors) if vectors else ()
    coarsenings = len(wanted) if len(wanted) > 1 else None
    blocks = parse_blocks(given_blocks) if given_blocks else choose_blocks(lattice, gathered, coarsenings)
    if not wanted:
        first, *others = itertools.starmap(_usual_vectors, enumerate(blocks))
        wanted = (first_vectors or first, *others)
    elif len(set(wanted)) == 1:
        wanted = wanted[:1] * len(blocks)
    if len(wanted) != len(blocks):
        raise InputError(f"vectors must be one number, or one for each of the {len(blocks)} blocks")
    levels, counts = [lattice], [6]
    for block, count in zip(blocks, wanted, strict=True):
        if len(levels) > 1:
            levels[-1] = _with_room_for(block, levels[-1])
        local = levels[-1].local_dims
        if any(n % size for n, size in zip(local, block, strict=True)):
            kept = blocks[: len(levels) - 1]
            offered = (*kept, _best_block(levels[-1], 2)) if kept else choose_blocks(lattice, gathered)
            raise InputError(
                f"blocks of {show(block)} do not divide the {show(local)} sites that a rank has on level "
                f"{len(levels) - 1}; blocks={as_text(offered)} would"
            )
        room = counts[-1] * math.prod(block)
        if vectors and count > room:
            raise InputError(f"a block of {show(block)} has room for {room} vectors, not for {count}")
        levels.append(coarser(levels[-1], block, gathered))
        counts.append(min(count, room))
    return Layout(tuple(blocks), tuple(counts[1:]), tuple(level.grid for level in levels[1:]), bits)
