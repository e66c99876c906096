"""The keys of the QUDA block that shape the hierarchy. Those for QUDA's smoothers and set-up stay unused."""

import math
from collections.abc import Sequence
from typing import Any

from lqcd.geometry.lattice import MAX_EXTENT, Lattice
from lqcd.multigrid.layout import MOST_COARSENINGS, MOST_VECTORS
from lqcd.tmlqcd.sections import Section

_LEVELS, _VECTORS = "MGNumberOfLevels", "MGNumberOfVectors"
_BLOCK_SIZES = tuple(f"MGBlockSizes{axis}" for axis in "XYZT")
_TMLQCD_VECTORS = 24


def read_multigrid(quda: Section, lattice: Lattice) -> dict[str, Any]:
    """Multigrid's options. It chooses its own levels, but any of the keys brings in tmLQCD's defaults."""
    options: dict[str, Any] = {}
    if quda.has("gcrNkrylov"):
        options["restart"] = quda.integer("gcrNkrylov", None, 1, 200)
    if not any(map(quda.has, (_LEVELS, _VECTORS, *_BLOCK_SIZES))):
        quda.leave_unused(_LEVELS, _VECTORS, *_BLOCK_SIZES)  # so that their misspellings are noticed
        return options
    coarsenings = quda.integer(_LEVELS, 2, 2, 1 + MOST_COARSENINGS) - 1

    def by_level(key: str, most: int) -> list[int]:
        """A 0 leaves the choice to us, and so does the end of a short list."""
        return [*quda.integers(key, 0, most), *[0] * coarsenings][:coarsenings]

    sizes = []
    for key, extent, local_extent in zip(_BLOCK_SIZES, lattice.dims, lattice.local_dims, strict=True):
        sizes.append(_block_sizes(by_level(key, MAX_EXTENT), local_extent))
        if extent % math.prod(sizes[-1]):
            raise quda.error(key, f"does not divide the extent {extent}")
    vectors = [count or _TMLQCD_VECTORS for count in by_level(_VECTORS, MOST_VECTORS)]
    return options | {"blocks": list(zip(*sizes, strict=True)), "vectors": vectors}


def _block_sizes(asked: Sequence[int], local_extent: int) -> list[int]:
    """Each 0 becomes 4 if a rank has at least 16 sites left along this axis, and otherwise 2.

    A size that would not divide those sites is halved until it does.
    """
    sizes = []
    for size in asked:
        sizes.append(size or math.gcd(local_extent, 4 if local_extent >= 16 else 2))
        local_extent = max(1, local_extent // sizes[-1])
    return sizes
