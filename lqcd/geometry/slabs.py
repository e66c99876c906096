"""Working through a rank's block of a field on the host, slab by slab, on all its cores.

NumPy releases the GIL within a call, so threads gain as long as the calls are few and large.
"""

import contextvars
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lqcd.geometry.cores import working_threads
from lqcd.geometry.world import World

T = TypeVar("T")
Part = TypeVar("Part")

Slab = tuple[slice, slice]
"""Indexes an array [t, z, ...]: whole time slices, or whole planes of one time slice."""

SLAB_SITES = 8192  # smaller ones make threads queue for the GIL, and larger ones leave the cache
_MOST_THREADS = 16  # more would only wait for memory, and each thread has its own buffers


class Buffers:
    """One thread's work arrays. Fresh ones for each slab would spend their time in page faults."""

    def __init__(self) -> None:
        self._bytes: dict[str, NDArray[np.uint8]] = {}

    def get(self, name: str, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """An array with no defined content. It reuses the memory of the last one of that name."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._bytes or len(self._bytes[name]) < size:
            self._bytes[name] = np.empty(size, np.uint8)
        return self._bytes[name][:size].view(dtype).reshape(shape)


def slabs_of(shape: Sequence[int], scale: int = 1) -> Iterator[Slab]:
    """The slabs depend on the extents [t, z, y, x] alone, so the number of threads changes no sum."""
    lt, lz, ly, lx = shape
    planes = max(1, scale * SLAB_SITES // (ly * lx))
    times = max(1, planes // lz)
    for t in range(0, lt, times):
        for z in range(0, lz, planes):
            yield slice(t, min(t + times, lt)), slice(z, min(z + planes, lz))


def over_slabs(work: Callable[[Slab, Buffers], T], shape: Sequence[int], world: World) -> list[T]:
    """The results for all slabs, in order. `work` must not call MPI. Collective."""
    return in_threads(work, list(slabs_of(shape)), world)


def in_threads(work: Callable[[Part, Buffers], T], parts: Sequence[Part], world: World) -> list[T]:
    """The same for any parts of a field."""
    context, own = contextvars.copy_context(), threading.local()  # the context holds np.errstate

    def run(part: Part) -> T:
        return context.copy().run(work, part, vars(own).setdefault("buffers", Buffers()))

    # Each thread gets several parts, so that the buffers stay small beside the field.
    threads = min(working_threads(world), _MOST_THREADS, len(parts) // 4)
    if threads < 2:
        return list(map(run, parts))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, parts))
