"""The checksums of lattice files. Each can be taken in parts, in any order, on any rank."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.geometry.world import World
from lqcd.io.sites import Sites, runs

Words = NDArray[np.uint32]

_PERIODS = (29, 31)
_CYCLE = math.prod(_PERIODS)


@dataclass(frozen=True)
class Checksum:
    part: Callable[[Sites, NDArray[Any]], list[int]]
    """The contribution of some sites, from their numbers in the file and their records as stored."""
    combine: np.ufunc

    def total(self, parts: Sequence[list[int]], world: World) -> tuple[int, ...]:
        """Combine the parts of all ranks. Collective."""
        local = self.combine.reduce(np.array(parts, np.uint32), dtype=np.uint32)
        return tuple(self.combine.reduce(world.gather(local), dtype=np.uint32).tolist())


def show_checksum(words: Sequence[int]) -> str:
    return " ".join(f"{word:08x}" for word in words)


def _scidac(sites: Sites, records: NDArray[Any]) -> list[int]:
    """The XOR of each site's CRC-32, rotated left by the site's number modulo 29, and modulo 31.

    crc(a) ^ crc(b) = crc(a ^ b) ^ crc(0), so the sites that share a rotation need one CRC between them.
    """
    of_zeros = zlib.crc32(bytes(records[0].nbytes))
    sums = []
    for period, rows in _folded(sites, records.view(np.uint32)).items():
        crcs = np.array([zlib.crc32(row) for row in rows], np.uint32)
        crcs[np.bincount(sites % period, minlength=period) % 2 == 0] ^= of_zeros
        sums.append(_xor_rotated(crcs, period))
    return sums


def _milc(sites: Sites, records: NDArray[Any]) -> list[int]:
    """The XOR of the 32-bit words, each rotated left by its place in the data modulo 29, and modulo 31."""
    return [_xor_rotated(rows.ravel(), period) for period, rows in _folded(sites, _words(records)).items()]


def _nersc(sites: Sites, records: NDArray[Any]) -> list[int]:
    """The sum of the 32-bit words."""
    return [int(_words(records).sum(dtype=np.uint32))]


def _words(records: NDArray[Any]) -> Words:
    return records.view(np.dtype(np.uint32).newbyteorder(records.dtype.byteorder))


def _folded(sites: Sites, words: Words) -> dict[int, Words]:
    """For each period, an array whose row k is the XOR of the records with a site number of k modulo it."""
    cycle = np.zeros((_CYCLE, words.shape[1]), np.uint32)
    for run in runs(sites, also_before=sites % _CYCLE == 0):
        first = int(sites[run.start]) % _CYCLE
        rows = cycle[first : first + run.stop - run.start]
        rows ^= words[run]
    return {period: np.bitwise_xor.reduce(cycle.reshape(-1, period, words.shape[1])) for period in _PERIODS}


def _xor_rotated(words: Words, period: int) -> int:
    shifted = words.astype(np.uint64) << (np.arange(len(words), dtype=np.uint64) % period)
    wide = int(np.bitwise_xor.reduce(shifted))
    return (wide ^ wide >> 32) & 0xFFFFFFFF


SCIDAC = Checksum(_scidac, np.bitwise_xor)
MILC = Checksum(_milc, np.bitwise_xor)
NERSC = Checksum(_nersc, np.add)
