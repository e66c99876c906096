"""A hash of a field that does not depend on how the lattice is shared among ranks.

Records store it, so its value for a given field must never change. It tells fields apart; it is
not proof against forgery.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.geometry.lattice import Lattice

Words = NDArray[np.uint64]

_WORDS_IN_CACHE = 2**15
# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


def fingerprint(field: Iterable[NDArray[Any]], lattice: Lattice) -> str:
    """16 hexadecimal digits for this rank's block [t, z, y, x, ...], or its time slices. Collective."""
    total = width = 0
    for values, sites in zip(field, lattice.site_numbers(), strict=True):
        words = np.ascontiguousarray(values, np.complex128).reshape(sites.size, -1).view(np.uint64)
        width = words.shape[1]
        total += int(_mix(_hash_rows(words) + _keys(sites.ravel())).sum())
    summary = [*lattice.dims, width, lattice.world.sum(total) % 2**64]
    return hashlib.sha256(np.array(summary, "<u8").tobytes()).hexdigest()[:16]


def _hash_rows(words: Words) -> Words:
    """One word per row. Each step is invertible, so a change to any one word always shows."""
    keys = _keys(np.arange(words.shape[1]))
    hashes = []
    for rows in np.array_split(words, words.size // _WORDS_IN_CACHE + 1):
        mixed = rows + keys
        mixed ^= mixed >> 32
        mixed *= _FIRST
        mixed ^= mixed >> 29
        hashes.append(mixed @ (keys | 1))
    return np.concatenate(hashes)


def _keys(places: NDArray[np.int64]) -> Words:
    return _mix((places + 1).astype(np.uint64) * _STEP)


def _mix(words: Words) -> Words:
    words = (words ^ (words >> np.uint64(30))) * _FIRST
    words = (words ^ (words >> np.uint64(27))) * _SECOND
    return words ^ (words >> np.uint64(31))
