"""What the rest of the package asks of a GPU or a CPU."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.device import kernels
from lqcd.device.forking import Lock
from lqcd.device.kernels import TILE

Array = Any
"""A NumPy or a CuPy array."""

Task = Callable[[], object]

Ingredients = tuple[dict[str, int | str], dict[str, Any]]
"""Constants and arguments of a kernel."""


def part_size(count: int, bytes_each: int) -> int:
    room = min(max(count * bytes_each // 8, 1 << 30), 7 << 29)
    return max(1, min(count, room // bytes_each))


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lqcd"
    return Path(os.environ.get("LQCD_CACHE") or default)


class Launch(ABC):
    """A kernel with its arguments. It compiles in the background, and a call enqueues it."""

    is_ready = False
    """Whether its kernel was compiled when it was made."""

    @abstractmethod
    def prepare(self) -> None:
        """Wait for the compiler."""

    @abstractmethod
    def __call__(self) -> None: ...


def prepare(tasks: Sequence[Task]) -> None:
    for task in tasks:
        if isinstance(task, Launch):
            task.prepare()


def run(tasks: Sequence[Task]) -> None:
    for task in tasks:
        task()


@dataclass(frozen=True)
class Together(Launch):
    """Several tasks as one."""

    tasks: Sequence[Task]

    def prepare(self) -> None:
        prepare(self.tasks)

    def __call__(self) -> None:
        run(self.tasks)


class SideQueue:
    """Work that may run beside the main queue's, and ahead of it. A CPU just runs it at once."""

    def fork(self) -> None:
        """Its next work follows what the main queue has now."""

    def run(self, task: Task) -> None:
        task()

    def wait(self) -> None:
        """The host waits for it."""

    def join(self) -> None:
        """The main queue's next work follows what it has now."""


@dataclass(frozen=True)
class Partials:
    """Where a kernel leaves its sums: [group, sum, tile] in double, from tile `first` on."""

    buffer: Array
    tiles: int
    first: int = 0


class Backend(ABC):
    name: str
    xp: ModuleType
    asynchronous: bool
    """Whether a launch returns before the kernel has run."""
    compresses_links: bool
    """Whether it pays to rebuild a link's third row rather than load it."""
    has_graphs = False
    has_tensor_cores = False
    """Whether kernels may use tensor_cores.h."""
    is_recording = False
    """Whether launches now go into a graph."""
    keeps_priorities = False
    """Whether a side queue's work goes first within a graph too, which makes recording one slower."""
    team = 1
    """The threads that can share the work on one item, as in octets.h."""
    sharers = 1
    """The ranks that use this very GPU."""
    rehearsal = False
    """It only counts memory, and runs nothing."""
    stages_batches = False
    """Whether the sources of a batch can share decoded coefficients, as in staging.h."""

    cache_bytes: float = math.inf
    """How much of an operator can stay in the cache from one kernel to the next, where loads can say so."""

    def __init__(self, debug: bool) -> None:
        self.debug = debug
        """Fill new buffers with NaN and wait after every kernel."""
        self.lock = Lock()

    @abstractmethod
    def describe(self) -> dict[str, str | None]:
        """The device, and the versions of what drives it."""

    @abstractmethod
    def free_bytes(self) -> int:
        """The memory that this rank may still take."""

    @abstractmethod
    def _site_launch(
        self,
        name: str,
        text: str,
        arguments: bytearray,
        tiles: int,
        owners: Mapping[str, Any],
        staging_warps: int,
    ) -> Launch: ...

    @abstractmethod
    def _scalar_launch(
        self, name: str, text: str, arguments: bytearray, systems: int, terms: int, owners: Mapping[str, Any]
    ) -> Launch: ...

    @abstractmethod
    def allocate_visible(self, count: int) -> NDArray[np.uint8]:
        """Host memory that kernels can read and write."""

    @abstractmethod
    def zero(self, buffer: Array) -> None: ...

    @abstractmethod
    def copy(self, to: Array, source: Array) -> None:
        """Enqueue a copy of the bytes of a contiguous array, on the device or visible to it."""

    def copy_beside(self, to: Array, source: Array) -> None:
        """The same from any thread, beside the main queue. It returns when the copy is done."""
        self.copy(to, source)

    def copier(self, to: Array, source: Array) -> Task:
        """The same for a few words that are copied again and again. On a GPU one end may be an Address."""
        return partial(self.copy, to, source)

    @abstractmethod
    def mark(self) -> Task:
        """Returns a function that waits for all that has been enqueued by now."""

    def side_queue(self) -> SideQueue:
        """A new one."""
        return SideQueue()

    def record(self, tasks: Sequence[Task]) -> Task | None:
        """The tasks as one graph to replay, where the backend has graphs."""
        return None

    def routine(self, name: str, constants: dict[str, int | str], arguments: dict[str, Any]) -> Ingredients:
        """What a kernel needs in order to call kernels/NAME.cu. One that inlines it needs these very ones."""
        return constants, arguments

    def release_cached_memory(self) -> None:
        """Give back the freed blocks of a set-up, whose sizes a solve would not ask for again."""
        return

    @contextmanager
    def keeping_no_cache(self) -> Iterator[None]:
        """For work whose blocks should not add to those that are cached before it or after it."""
        self.release_cached_memory()
        yield
        self.release_cached_memory()

    def release_stacks(self) -> None:
        """Give back what set-up kernels reserved for their threads' stacks."""
        return

    def synchronise(self) -> None:
        self.mark()()

    def allocate(self, count: int) -> Array:
        """Bytes on the device, with no defined content."""
        buffer = self.xp.empty(count, np.uint8)
        if self.debug:
            buffer.fill(0xFF)
        return buffer

    def empty(self, shape: Sequence[int], dtype: type) -> Array:
        return self.allocate(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)

    def in_parts(self, count: int, bytes_each: int) -> Iterator[slice]:
        """Slices of `count` items, for array operations whose temporaries take `bytes_each` for an item.

        The slices are small enough to keep those temporaries small, and large enough to keep a GPU busy.
        """
        size = part_size(count, bytes_each)
        return (slice(first, min(count, first + size)) for first in range(0, count, size))

    def to_device(self, array: Array) -> Array:
        return self.xp.ascontiguousarray(self.xp.asarray(array))

    def send_table(self, table: NDArray[Any]) -> Array:
        """A few words on the device, for the kernels that this thread launches before it sends others."""
        return self.to_device(table)

    def to_host(self, array: Array) -> NDArray[Any]:
        return array if isinstance(array, np.ndarray) else array.get()

    def site_kernel(
        self,
        name: str,
        arguments: Mapping[str, Any],
        items: int,
        *,
        constants: Mapping[str, int | str] | None = None,
        groups: int = 1,
        sums: int = 0,
        partials: Partials | None = None,
        body: str | None = None,
        backwards: bool = False,
        staging_warps: int = 0,
        resident_blocks: int = 1,
    ) -> Launch:
        """Call `work(args, item, group, sums)` of kernels/NAME.cu, or of `body`, for every item and group.

        The last three shape the launch on a GPU: the order of the tiles, the warps that share a tile's
        `stage` if the kernel has one, and the blocks that a multiprocessor must hold.
        """
        fixed = {
            "SUMS": sums,
            "GROUPED": groups > 1,
            "STAGING_WARPS": staging_warps,
            "RESIDENT_BLOCKS": resident_blocks if self.asynchronous else 1,
        }
        everything = {
            **arguments,
            "partials": None if partials is None else partials.buffer[8 * partials.first :],
            "tiles_summed": 0 if partials is None else partials.tiles,
            "items": items,
            "groups": groups,
            "backwards": int(backwards),
        }
        signature, packed = kernels.pack_arguments(everything)
        text = kernels.assemble(
            kernels.read(f"{name}.cu") if body is None else body,
            tuple((fixed | dict(constants or {})).items()),
            signature,
            f'#include "site_entry.h"\nLQCD_SITE_KERNEL({name})',
        )
        tiles = -(-items // TILE) * (staging_warps or groups)
        return self._site_launch(name, text, packed, tiles, everything, staging_warps)

    def block_kernel(
        self,
        name: str,
        arguments: Mapping[str, Any],
        items: int,
        *,
        warps: int,
        constants: Mapping[str, int | str],
        groups: int,
    ) -> Launch:
        """Call `work(args, item, group)` of kernels/NAME.cu with a whole block of so many warps for each.

        On a CPU a block is one thread.
        """
        everything = {**arguments, "items": items, "groups": groups}
        signature, packed = kernels.pack_arguments(everything)
        fixed = {"WARPS": warps if self.team > 1 else 1, "STAGING_WARPS": 0}
        text = kernels.assemble(
            kernels.read(f"{name}.cu"),
            tuple({**fixed, **constants}.items()),
            signature,
            f"LQCD_BLOCK_KERNEL({name})",
        )
        return self._site_launch(name, text, packed, items * groups * warps, everything, warps)

    def scalar_kernel(self, body: str, arguments: Mapping[str, Any], systems: int, terms: int) -> Launch:
        """Call `finish(args, system)` once for each system, with enough threads to add up so many terms."""
        signature, packed = kernels.pack_arguments(arguments)
        text = kernels.assemble(body, (), signature, "LQCD_SCALAR_KERNEL(scalars)")
        return self._scalar_launch("scalars", text, packed, systems, terms, arguments)

    def site_sums(
        self, name: str, arguments: Mapping[str, Any], items: int, sums: int, **options: Any
    ) -> NDArray[np.float64]:
        """Run a site kernel now, and return this rank's totals of its sums."""
        tiles = kernels.padded(items) // TILE
        partials = Partials(self.allocate(8 * sums * tiles), tiles)
        self.site_kernel(name, arguments, items, sums=sums, partials=partials, **options)()
        return self.to_host(partials.buffer).view(np.float64).reshape(sums, tiles).sum(axis=1)


class Sender:
    """It copies small host arrays to the start of one buffer on the device, in turn with the kernels."""

    def __init__(self, backend: Backend, buffer: Array) -> None:
        self._backend, self._buffer, self._visible = backend, buffer, backend.allocate_visible(buffer.size)
        self._copy = backend.copier(buffer, self._visible)
        self._await_last_copy: Task = lambda: None

    def __call__(self, array: NDArray[Any]) -> Array:
        self._await_last_copy()
        self._visible[: array.nbytes] = array.ravel().view(np.uint8)
        self._copy()
        self._await_last_copy = self._backend.mark()
        return self._buffer
