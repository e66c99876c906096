"""Copying large arrays between the host and a GPU, while the GPU works on something else.

A GPU copies fast only from pinned memory, and one thread fills that far more slowly than the GPU empties it.
So each of many threads takes a few time slices at a time through a pinned buffer.
"""

import itertools
from collections.abc import Callable
from functools import cache

import numpy as np

from lqcd.device.backend import Array, Backend, Task
from lqcd.device.forking import Pool

LEAST_BYTES = 1 << 22
"""Of a spinor. For a smaller one the threads cost more than they save."""

_THREADS = 12
_JOBS = 48  # with many more, their Python would hold up the thread that feeds the GPU
_JOB_BYTES = 32 << 20

_Index = tuple[int, int, slice]


@cache
def _threads() -> Pool:
    return Pool(_THREADS)


def _start(job: Callable[[_Index], None], spinors: Array) -> Task:
    """Divide spinors [source, flavour, t, ...] into jobs. Returns a function that waits for those."""
    sources, flavours, times = spinors.shape[:3]
    step = max(1, min(_JOB_BYTES, spinors.nbytes // _JOBS) // spinors[0, 0, 0].nbytes)
    firsts = itertools.product(range(sources), range(flavours), range(0, times, step))
    started = [_threads().submit(job, (*spinor, slice(first, first + step))) for *spinor, first in firsts]
    return lambda: [each.result() for each in started]


def upload(backend: Backend, spinors: Array) -> Callable[[], Array]:
    """Start to copy spinors to the device. Returns a function that waits for that copy, and gives it."""
    on_device = backend.empty(spinors.shape, np.complex128)
    earlier_work = backend.mark()  # which may still use that memory

    def copy(index: _Index) -> None:
        pinned = _pinned_like(backend, target := on_device[index])
        pinned[...] = spinors[index]
        earlier_work()
        backend.copy_beside(target, pinned)

    wait = _start(copy, spinors)
    return lambda: (wait(), on_device)[1]


def download(backend: Backend, on_device: Array, spinors: Array) -> Task:
    """Start to copy what the device will have computed by now. Returns a function that waits for the copy."""
    earlier_work = backend.mark()

    def copy(index: _Index) -> None:
        pinned = _pinned_like(backend, source := on_device[index])
        earlier_work()
        backend.copy_beside(pinned, source)
        spinors[index] = pinned

    return _start(copy, spinors)


def _pinned_like(backend: Backend, array: Array) -> Array:
    return backend.allocate_visible(array.nbytes).view(array.dtype).reshape(array.shape)
