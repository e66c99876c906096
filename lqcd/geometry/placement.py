"""Which rank takes which place in the process grid."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

Extents = tuple[int, ...]


def in_order(extents: Extents) -> list[Extents]:
    """All places in a grid of these extents, with x running fastest."""
    return [place[::-1] for place in itertools.product(*map(range, extents[::-1]))]


def faces_leaving(local_dims: Extents, grid: Extents, block: Extents) -> int:
    """The number of sites on the faces between a block of ranks and the rest of the grid."""
    extents = [sites * ranks for sites, ranks in zip(local_dims, block, strict=True)]
    return sum(2 * math.prod(extents) // extents[mu] for mu in range(4) if block[mu] < grid[mu])


def node_block(local_dims: Extents, grid: Extents, ranks: int) -> Extents | None:
    """The block of a node's ranks that tiles the grid with the least surface, or None if none does."""
    divisors = [[n for n in range(1, extent + 1) if extent % n == 0] for extent in grid]
    blocks = [block for block in itertools.product(*divisors) if math.prod(block) == ranks]
    return min(blocks, key=lambda block: (faces_leaving(local_dims, grid, block), block), default=None)


def place_by_node(local_dims: Extents, grid: Extents, nodes: Sequence[int]) -> tuple[Extents, ...]:
    """Each rank's place, given its node. Where nodes differ in size, ranks stay in order."""
    sizes = Counter(nodes)
    block = node_block(local_dims, grid, sizes[nodes[0]]) if len(set(sizes.values())) == 1 else None
    if block is None:
        return tuple(in_order(grid))
    corners = in_order(tuple(extent // size for extent, size in zip(grid, block, strict=True)))
    places = {
        node: iter([tuple(map(_along, corner, block, inner)) for inner in in_order(block)])
        for node, corner in zip(sizes, corners, strict=True)
    }
    return tuple(next(places[node]) for node in nodes)


def _along(corner: int, size: int, inner: int) -> int:
    return corner * size + inner
