"""The kernels on the CPU."""

import ctypes
import os
import platform
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from lqcd.device import kernels
from lqcd.device.backend import Array, Backend, Ingredients, Launch, Task
from lqcd.device.compiler import find_compiler
from lqcd.device.forking import Pool, lose_at_fork, pause_openmp_at_fork
from lqcd.geometry.cores import usable_cores, working_threads
from lqcd.geometry.world import World

_TILES_PER_THREAD = 4  # with less work than this, waking a thread costs more than it saves
_CACHE_LINE = 64
_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)


class _Closure(np.ndarray[Any, Any]):
    """What `call_routine` reads: the routine's address, once it is compiled, and that of its arguments."""

    compiling: "Future[Any]"
    owners: object

    def prepare(self) -> None:
        ctypes.memmove(self.ctypes.data, bytes(self.compiling.result()), _POINTER_BYTES)


class _CpuLaunch(Launch):
    def __init__(
        self, function: "Future[Any]", arguments: bytearray, count: int, owners: Mapping[str, Any]
    ) -> None:
        self._compiling, self._count, self._owners, self.is_ready = function, count, owners, function.done()
        self._arguments = (ctypes.c_char * len(arguments)).from_buffer(arguments)
        self._function: Any = None

    def prepare(self) -> None:
        if "routine" in self._owners:
            self._owners["routine"].prepare()
        self._function = self._compiling.result()

    def __call__(self) -> None:
        if self._function is None:
            self.prepare()
        self._function(self._arguments, self._count)


class Cpu(Backend):
    name = "cpu"
    xp = np
    asynchronous = False
    compresses_links = False

    def __init__(self, world: World, debug: bool = False) -> None:
        super().__init__(debug)
        # By default GCC's threads spin for milliseconds, which on a busy machine slows a solve tenfold.
        if "OMP_WAIT_POLICY" not in os.environ:
            os.environ.setdefault("GOMP_SPINCOUNT", "2000")
        self.threads = working_threads(world)
        self._node_ranks = world.node.size
        self._compiler = find_compiler()
        self._compilers = Pool(usable_cores(world))
        self._functions: dict[str, Future[Any]] = {}

    def describe(self) -> dict[str, str | None]:
        return {"device": processor_name(), "compiler": self._compiler.version, "cupy": None}

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available // self._node_ranks

    def allocate(self, count: int) -> Array:
        spare = super().allocate(count + _CACHE_LINE)
        start = -spare.ctypes.data % _CACHE_LINE
        return spare[start : start + count]

    def allocate_visible(self, count: int) -> NDArray[np.uint8]:
        return self.allocate(count)

    def zero(self, buffer: Array) -> None:
        buffer.fill(0)

    def copy(self, to: Array, source: Array) -> None:
        ctypes.memmove(to.ctypes.data, source.ctypes.data, source.nbytes)

    def mark(self) -> Task:
        return lambda: None

    def routine(self, name: str, constants: dict[str, int | str], arguments: dict[str, Any]) -> Ingredients:
        """Compiled once for all its callers: the hopping term is three quarters of a kernel's compilation."""
        signature, packed = kernels.pack_arguments(arguments)
        text = kernels.assemble(kernels.read(f"{name}.cu"), tuple(constants.items()), signature, "")
        closure = np.array([0, kernels.address(np.frombuffer(packed, np.uint8))], np.uintp).view(_Closure)
        closure.compiling, closure.owners = self._function(name, text), (arguments, packed)
        return {"CALLS_ROUTINE": True}, {"routine": closure}

    def _site_launch(
        self,
        name: str,
        text: str,
        arguments: bytearray,
        tiles: int,
        owners: Mapping[str, Any],
        staging_warps: int,
    ) -> Launch:
        threads = max(1, min(self.threads, tiles // _TILES_PER_THREAD))
        return _CpuLaunch(self._function(name, text), arguments, threads, owners)

    def _scalar_launch(
        self, name: str, text: str, arguments: bytearray, systems: int, terms: int, owners: Mapping[str, Any]
    ) -> Launch:
        return _CpuLaunch(self._function(name, text), arguments, systems, owners)

    def _function(self, name: str, text: str) -> "Future[Any]":
        if text not in self._functions:
            self._functions[text] = self._compilers.submit(self._load, name, text)
        return self._functions[text]

    def _load(self, name: str, text: str) -> Any:
        library = ctypes.CDLL(str(self._compiler.build(text)))
        if not pause_openmp_at_fork(library) and self.threads > 1:
            lose_at_fork(self, "the OpenMP library of a GCC before 9")
        function = library[name]
        function.argtypes, function.restype = (ctypes.c_char_p, ctypes.c_int), None
        return function


def processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
