"""The caller's arrays in a solve: bringing the sources to the device, and the solutions back."""

from collections.abc import Callable

import numpy as np

from lqcd.device.backend import Array, Task
from lqcd.fields import staging
from lqcd.fields.domain import EVEN, ODD
from lqcd.fields.transfer import zeros_in_background
from lqcd.solving.even_odd import Parts
from lqcd.wilson.spinors import SpinorSpace
from solvers.spaces import Scalar

PARITIES = {"qpqm": (ODD,), "full": (EVEN, ODD)}

_AMPLE = 16  # with room for so many copies of a batch, two more cannot keep its solve from fitting


class UserArrays:
    """The solutions' array is of the sources' kind. On the host it is cleared while the device solves."""

    def __init__(self, space: SpinorSpace, sources: Array, rows: int, system: str) -> None:
        self._space, self._backend, self._sources = space, space.backend, sources
        self._shape, self._parities = (rows, *sources.shape[1:]), PARITIES[system]
        is_on_host, is_gpu = isinstance(sources, np.ndarray), space.backend.asynchronous
        self._on_device = is_gpu and not is_on_host
        self.is_staged = (
            is_gpu and is_on_host and system == "full" and sources[0].nbytes >= staging.LEAST_BYTES
        )
        """Whether whole spinors travel, and do so while other batches are solved."""
        self._array: Callable[[], Array] = lambda: None
        self._arriving: Callable[[], Array] | None = None
        self._leaving: Task = lambda: None

    def batch(self, first: int, size: int) -> Array:
        """Those sources. They must be asked for in order."""
        if not self.is_staged:
            return self._sources[first : first + size]
        batch = (self._arriving or staging.upload(self._backend, self._sources[first : first + size]))()
        following = self._sources[first + size : first + 2 * size]
        has_room = len(following) and self._backend.free_bytes() > _AMPLE * batch.nbytes
        self._arriving = staging.upload(self._backend, following) if has_room else None
        return batch

    def begin(self) -> None:
        """Make the array of the solutions."""
        if self._on_device:
            zeros = self._backend.xp.zeros(self._shape, np.complex128)
            self._array = lambda: zeros
        else:
            self._array = zeros_in_background(self._shape)

    def save(self, solution: Parts, row: int, count: int, factors: Scalar) -> None:
        """Put the first so many solutions of a stack into the rows from `row` on, each times its factor."""
        self._leaving()
        rows = self._array()[row : row + count]
        target = self._backend.empty(rows.shape, np.complex128) if self.is_staged else rows
        for parity, part in zip(self._parities, solution, strict=True):
            for k, x in enumerate(self._space.split(part)[:count]):
                self._space.save(x, target[k:], parity, factors[k:])
        if self.is_staged:
            self._leaving = staging.download(self._backend, target, rows)
            if self._arriving is None:
                self._leaving()

    def solutions(self) -> Array:
        self._leaving()
        return self._array()
