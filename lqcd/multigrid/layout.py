"""The shape of a hierarchy: its blocks and its vectors, chosen for a lattice or checked against it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from lqcd.errors import InputError
from lqcd.geometry.lattice import Extents, Lattice, parse_extents, show
from solvers import checks

MOST_COARSENINGS = 3
MOST_VECTORS = 128

USUAL_VECTORS = 24
_SMALL_ENOUGH = 50  # sites of the last level's even-odd operator, so that its inverse can be stored
_ODD_PENALTY = 0.5  # an odd extent rules out the even-odd reduction


@dataclass(frozen=True)
class Layout:
    blocks: tuple[Extents, ...]
    vectors: tuple[int, ...]
    bits: int
    """Of P and of the coarse links."""
    gathered: int
    """A level with at most so many sites is whole on every rank."""


def listed(values: Any) -> list[Any]:
    """From text with commas, a list, or a single value."""
    if isinstance(values, str):
        return [each.strip() for each in values.split(",")]
    return list(values) if isinstance(values, Iterable) else [values]


def parse_blocks(blocks: Any) -> tuple[Extents, ...]:
    texts = [each if isinstance(each, str) else "x".join(map(str, listed(each))) for each in listed(blocks)]
    checks.integer("the number of blocks", len(texts), most=MOST_COARSENINGS)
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
    dims = tuple(n // size for n, size in zip(lattice.dims, block, strict=True))
    is_gathered = lattice.split_directions and math.prod(dims) <= gathered
    return Lattice(dims) if is_gathered else replace(lattice, dims=dims)


def choose_blocks(lattice: Lattice, gathered: int, coarsenings: int | None = None) -> tuple[Extents, ...]:
    """Near 4^4 and then near 2^4, until the last level is small or there are so many."""
    blocks: list[Extents] = []
    while len(blocks) < (coarsenings or MOST_COARSENINGS):
        sizes = zip(lattice.local_dims, lattice.grid, strict=True)
        blocks.append(tuple(_best_size(n, ranks, 2 if blocks else 4) for n, ranks in sizes))
        lattice = coarser(lattice, blocks[-1], gathered)
        is_small = lattice.volume <= _SMALL_ENOUGH * (1 + has_parity(lattice))
        if not coarsenings and (is_small or lattice.local_volume == 1):
            break
    return tuple(blocks)


def _best_size(extent: int, ranks: int, ideal: int) -> int:
    def cost(size: int) -> float:
        coarse = extent // size * ranks
        return abs(math.log(size / ideal)) + _ODD_PENALTY * (coarse % 2 == 1 and coarse > 1)

    return min((size for size in range(2, extent + 1) if extent % size == 0), key=cost, default=1)


def fit(lattice: Lattice, given_blocks: str | None, vectors: str | None, bits: int, gathered: int) -> Layout:
    """Chooses what is None. Refuses what does not fit, and says what would."""
    wanted = parse_vectors(vectors or USUAL_VECTORS)
    coarsenings = len(wanted) if len(wanted) > 1 else None
    blocks = parse_blocks(given_blocks) if given_blocks else choose_blocks(lattice, gathered, coarsenings)
    if len(set(wanted)) == 1:
        wanted = wanted[:1] * len(blocks)
    if len(wanted) != len(blocks):
        raise InputError(f"vectors must be one number, or one for each of the {len(blocks)} blocks")
    level, components = lattice, 6
    counts: list[int] = []
    for block, count in zip(blocks, wanted, strict=True):
        local = level.local_dims
        if any(n % size for n, size in zip(local, block, strict=True)):
            raise InputError(
                f"blocks of {show(block)} do not divide the {show(local)} sites that a rank has on level "
                f"{len(counts)}; blocks={as_text(choose_blocks(lattice, gathered))} would"
            )
        room = components * math.prod(block)
        if vectors and count > room:
            raise InputError(f"a block of {show(block)} has room for {room} vectors, not for {count}")
        level, components = coarser(level, block, gathered), min(count, room)
        counts.append(components)
    return Layout(tuple(blocks), tuple(counts), bits, gathered)
