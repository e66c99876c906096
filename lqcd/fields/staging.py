"""Copying large arrays between the host and a GPU, while the GPU works on something else.

A GPU copies fast only from pinned memory, and one thread fills that far more slowly than the GPU empties it.
So each of many threads takes one time slice at a time through a pinned buffer.
"""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from lqcd.device.backend import Array, Backend, Task
from lqcd.device.forking import Pool

LEAST_BYTES = 1 << 22
"""Of a spinor. For a smaller one the threads cost more than they save."""

_THREADS = 12
_LEADING_AXES = 3  # of [source, flavour, t, ...]


@cache
def _threads() -> Pool:
    return Pool(_THREADS)


def _start(job: Callable[[tuple[int, ...]], None], slices: Iterable[tuple[int, ...]]) -> Task:
    """Returns a function that waits for the jobs."""
    started = [_threads().submit(job, index) for index in slices]
    return lambda: [each.result() for each in started]


def upload(backend: Backend, spinors: Array) -> Callable[[], Array]:
    """Start to copy spinors to the device. Returns a function that waits for that copy, and gives it."""
    on_device = backend.empty(spinors.shape, np.complex128)
    earlier_work = backend.mark()  # which may still use that memory

    def copy(index: tuple[int, ...]) -> None:
        pinned = _pinned_like(backend, target := on_device[index])
        pinned[...] = spinors[index]
        earlier_work()
        backend.copy_beside(target, pinned)

    wait = _start(copy, np.ndindex(spinors.shape[:_LEADING_AXES]))
    return lambda: (wait(), on_device)[1]


def download(backend: Backend, on_device: Array, spinors: Array) -> Task:
    """Start to copy what the device will have computed by now. Returns a function that waits for the copy."""
    earlier_work = backend.mark()

    def copy(index: tuple[int, ...]) -> None:
        pinned = _pinned_like(backend, source := on_device[index])
        earlier_work()
        backend.copy_beside(pinned, source)
        spinors[index] = pinned

    return _start(copy, np.ndindex(on_device.shape[:_LEADING_AXES]))


def _pinned_like(backend: Backend, array: Array) -> Array:
    return backend.allocate_visible(array.nbytes).view(array.dtype).reshape(array.shape)
