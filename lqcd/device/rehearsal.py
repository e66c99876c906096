"""A backend that runs nothing. It foretells memory by counting what the real code allocates."""

import mmap
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.device.backend import Array, Backend, Launch, Task, part_size
from lqcd.device.kernels import TILE


class _Idle(Launch):
    is_ready = True

    def __init__(self, owners: object) -> None:
        self._owners = owners  # a real launch keeps its arrays alive too

    def prepare(self) -> None: ...

    def __call__(self) -> None: ...


class Rehearsal(Backend):
    """It makes the choices of a GPU or of a CPU. The numbers that come back from it are arbitrary.

    They lie between 1 and 2, so no residual falls, and no small matrix that is made of them is singular.
    """

    xp = np
    rehearsal = True

    def __init__(self, like: str, sums: Mapping[str, tuple[float, ...]]) -> None:
        """`sums` are those that set-up kernels are to give, by the kernel's name."""
        super().__init__(debug=False)
        self.name, self._sums = like, sums
        self.asynchronous = self.compresses_links = self.stages_batches = like == "gpu"
        self.team = TILE if like == "gpu" else 1
        self.held = self.peak = 0
        self._random = np.random.default_rng(0)

    def allocate(self, count: int) -> Array:
        """Pages that can only be read take no memory, however many they are."""
        pages = mmap.mmap(-1, max(1, count), mmap.MAP_PRIVATE, mmap.PROT_READ)
        self._count(count)
        weakref.finalize(pages, self._count, -count).atexit = False
        return np.frombuffer(pages, np.uint8, count)

    def _count(self, change: int) -> None:
        self.held += change
        self.peak = max(self.peak, self.held)

    def allocate_visible(self, count: int) -> NDArray[np.uint8]:
        return np.empty(count, np.uint8)

    def in_parts(self, count: int, bytes_each: int) -> Iterator[slice]:
        """None, so the array operations are left out. Their temporaries are counted."""
        self.allocate(part_size(count, bytes_each) * bytes_each)
        return iter(())

    def to_device(self, array: Array) -> Array:
        return self.empty(array.shape, array.dtype)

    def to_host(self, array: Array) -> NDArray[Any]:
        return self._random.uniform(1, 2, array.nbytes // 8).view(array.dtype)

    def copy(self, to: Array, source: Array) -> None:
        if to.flags.writeable:
            to[...] = self._random.uniform(1, 2, to.shape)

    def zero(self, buffer: Array) -> None: ...

    def mark(self) -> Task:
        return lambda: None

    def describe(self) -> dict[str, str | None]:
        return {}

    def free_bytes(self) -> int:
        return 2**62

    def site_sums(self, name: str, *arguments: Any, **options: Any) -> NDArray[np.float64]:
        super().site_sums(name, *arguments, **options)
        return np.array(self._sums[name], float)

    def _site_launch(
        self, name: str, text: str, arguments: bytearray, tiles: int, owners: object, *_: int
    ) -> Launch:
        return _Idle(owners)

    def _scalar_launch(
        self, name: str, text: str, arguments: bytearray, systems: int, terms: int, owners: object
    ) -> Launch:
        return _Idle(owners)
