"""A hash of a field that does not depend on how the lattice is shared among ranks.

Records store it, so its value for a given field must never change. It tells fields apart; it is
not proof against forgery.
"""

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.geometry.lattice import Lattice
from lqcd.geometry.slabs import Buffers, Slab, over_slabs

Words = NDArray[np.uint64]

_WORDS_AT_ONCE = 2**18
# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


def fingerprint(field: NDArray[Any], lattice: Lattice) -> str:
    """16 hexadecimal digits for this rank's block [t, z, y, x, ...] on the host. Collective."""
    numbers, width = lattice.site_numbers(), 2 * math.prod(field.shape[4:])
    keys = _keys(np.arange(width))

    def share(slab: Slab, buffers: Buffers) -> int:
        words = np.ascontiguousarray(field[slab], np.complex128).view(np.uint64).reshape(-1, width)
        parts = np.array_split(words, words.size // _WORDS_AT_ONCE + 1)
        hashes = np.concatenate([_hash_rows(rows, keys, buffers) for rows in parts])
        return int(_mix(hashes + _keys(numbers[slab].ravel())).sum())

    total = lattice.world.sum(sum(over_slabs(share, lattice.shape, lattice.world)))
    summary = [*lattice.dims, width, total % 2**64]
    return hashlib.sha256(np.array(summary, "<u8").tobytes()).hexdigest()[:16]


def _hash_rows(rows: Words, keys: Words, buffers: Buffers) -> Words:
    """Hash each row to one word. Each step is invertible, so a change to any one word always shows."""
    mixed, shifted = buffers.get("words", (2, *rows.shape), np.uint64)
    np.add(rows, keys, out=mixed)
    mixed ^= np.right_shift(mixed, 32, out=shifted)
    mixed *= _FIRST
    mixed ^= np.right_shift(mixed, 29, out=shifted)
    return np.einsum("rw,w->r", mixed, keys | 1)


def _keys(places: NDArray[np.int64]) -> Words:
    return _mix((places + 1).astype(np.uint64) * _STEP)


def _mix(words: Words) -> Words:
    words = (words ^ (words >> np.uint64(30))) * _FIRST
    words = (words ^ (words >> np.uint64(27))) * _SECOND
    return words ^ (words >> np.uint64(31))
