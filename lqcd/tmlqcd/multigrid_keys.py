"""The keys of the QUDA block that shape the hierarchy. Those for QUDA's smoothers and set-up stay unused."""

import math
from collections.abc import Sequence
from typing import Any

from lqcd.geometry.lattice import MAX_EXTENT
from lqcd.multigrid.layout import MOST_COARSENINGS, MOST_VECTORS
from lqcd.tmlqcd.sections import Section

_LEVELS, _VECTORS = "MGNumberOfLevels", "MGNumberOfVectors"
_BLOCK_SIZES = tuple(f"MGBlockSizes{axis}" for axis in "XYZT")
_TMLQCD_VECTORS = 24


def read_multigrid(quda: Section, dims: Sequence[int]) -> dict[str, Any]:
    """Options of the solver mg. With none of the keys it chooses its levels, and with any tmLQCD's apply."""
    options: dict[str, Any] = {}
    if quda.has("gcrNkrylov"):
        options["restart"] = quda.integer("gcrNkrylov", None, 1, 200)
    if not any(map(quda.has, (_LEVELS, _VECTORS, *_BLOCK_SIZES))):
        return options
    coarsenings = quda.integer(_LEVELS, 2, 2, 1 + MOST_COARSENINGS) - 1

    def by_level(key: str, most: int) -> list[int]:
        if 0 < len(values := quda.integers(key, most)) < coarsenings:
            raise quda.error(key, f"needs {coarsenings} values for {coarsenings + 1} levels")
        return values[:coarsenings]

    sizes = []
    for key, extent in zip(_BLOCK_SIZES, dims, strict=True):
        sizes.append(by_level(key, MAX_EXTENT) or _usual_sizes(extent, coarsenings))
        if extent % math.prod(sizes[-1]):
            raise quda.error(key, f"does not divide the extent {extent}")
    vectors = by_level(_VECTORS, MOST_VECTORS) or [_TMLQCD_VECTORS] * coarsenings
    return options | {"blocks": list(zip(*sizes, strict=True)), "vectors": vectors}


def _usual_sizes(extent: int, coarsenings: int) -> list[int]:
    """4 from an extent of 16 on, and otherwise 2, as far as they divide it."""
    sizes = []
    for _ in range(coarsenings):
        sizes.append(math.gcd(extent, 4 if extent >= 16 else 2))
        extent //= sizes[-1]
    return sizes
