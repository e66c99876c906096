"""What compiled code needs to know of a space: its sites, the layout of its fields, and its set-up time."""

import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from lqcd.device.backend import Array
from lqcd.device.kernels import site_bytes
from lqcd.fields.batch import Batch
from lqcd.fields.sites import Sites
from solvers.spaces import Space, Vector


class FieldSpace(Space):
    """A vector's buffer is [column, site], with a column for each flavour of each right-hand side."""

    def __init__(self, sites: Sites, flavours: int, dimension: int) -> None:
        super().__init__()
        self.sites, self.flavours, self.dimension, self.backend = sites, flavours, dimension, sites.backend
        self.default_restart = 3 if self.backend.rehearsal else None  # where nothing ever converges
        self.setup_seconds = 0.0
        """The time spent so far on compiling, and on allocating and capturing what later solves reuse."""
        self._is_setting_up = False

    @property
    def layout(self) -> object:
        return self.sites, self.flavours

    def batch(self, count: int) -> Batch:
        return Batch(count, self.flavours, self.backend.stages_batches)

    def source_bytes(self, storage: str) -> int:
        return self.flavours * self.sites.padded * site_bytes(storage)

    @abstractmethod
    def wrap(self, buffer: Array, count: int, storage: str) -> Vector:
        """The stack of `count` right-hand sides that lies in a buffer."""

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        if self._is_setting_up:
            yield
            return
        self.backend.synchronise()
        start, self._is_setting_up = time.perf_counter(), True
        try:
            yield
            self.backend.synchronise()
        finally:
            self.setup_seconds += time.perf_counter() - start
            self._is_setting_up = False
