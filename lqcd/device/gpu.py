"""The kernels on a GPU, through CuPy. Everything is enqueued on CuPy's current stream."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from lqcd.device.backend import Array, Backend, Launch, Sender, SideQueue, Task, prepare, run
from lqcd.device.driver import EarlyLaunch, PrioritisedGraph
from lqcd.device.forking import Pool
from lqcd.device.kernels import TILE, Address, address
from lqcd.geometry.cores import usable_cores
from lqcd.geometry.world import World

_BLOCK = 128  # the launch bound in platform_gpu.h
_SCALAR_BLOCK = 1024


class _GpuLaunch(Launch):
    def __init__(
        self,
        gpu: "Gpu",
        kernel: "Future[Any]",
        blocks: int,
        threads: int,
        arguments: bytearray,
        owners: object,
    ) -> None:
        self._gpu, self._compiling, self._owners = gpu, kernel, owners
        self._blocks, self._threads, self._arguments = blocks, threads, arguments
        self._for_cupy = (blocks,), (threads,), (np.frombuffer(arguments, f"V{len(arguments)}"),)
        self._kernel: Any = None
        self._early: EarlyLaunch | None = None
        self.is_ready = kernel.done()

    def prepare(self) -> None:
        self._kernel = self._compiling.result()
        if self._gpu.launches_early:
            self._early = EarlyLaunch(self._kernel.ptr, self._blocks, self._threads, self._arguments)

    def __call__(self) -> None:
        if self._kernel is None:
            self.prepare()
        if self._early is not None:
            self._early(cupy.cuda.get_current_stream().ptr)
        else:
            self._kernel(*self._for_cupy)
        if self._gpu.debug:
            runtime.deviceSynchronize()


class _SideStream(SideQueue):
    def __init__(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=True, priority=-1)
        self._event = cupy.cuda.Event(disable_timing=True)

    def fork(self) -> None:
        self._event.record()
        self._stream.wait_event(self._event)

    def run(self, task: Task) -> None:
        with self._stream:
            task()

    def wait(self) -> None:
        self._stream.synchronize()

    def join(self) -> None:
        self._event.record(self._stream)
        cupy.cuda.get_current_stream().wait_event(self._event)


class Gpu(Backend):
    name = "gpu"
    xp = cupy
    asynchronous = True
    compresses_links = True
    stages_batches = True
    team = TILE
    _has_recorded = False

    def __init__(self, world: World, device: int, debug: bool = False) -> None:
        super().__init__(debug)
        self.device = cupy.cuda.Device(device)
        self._stack_bytes = 0 if runtime.is_hip else runtime.deviceGetLimit(runtime.cudaLimitStackSize)
        self._properties = runtime.getDeviceProperties(device)
        self.launches_early = (
            not runtime.is_hip and self._properties["major"] >= 9 and runtime.driverGetVersion() >= 12030
        )
        self.has_tensor_cores = not runtime.is_hip and self._properties["major"] >= 8
        self.has_graphs = not runtime.is_hip  # CuPy can neither capture nor upload one there
        self.cache_bytes = 0.4 * self._properties["l2CacheSize"]  # the vectors need the rest
        self.block: int | None = None
        """Threads in a block, if not those that suit the lattice. It changes no result."""
        self.sharers = world.node.gather(self.device.pci_bus_id).count(self.device.pci_bus_id)
        self._compilers = Pool(usable_cores(world))
        self._kernels: dict[str, Future[Any]] = {}
        self._of_thread = threading.local()

    def describe(self) -> dict[str, str | None]:
        compiler = "hipRTC" if runtime.is_hip else "NVRTC {}.{}".format(*cupy.cuda.nvrtc.getVersion())
        return {"device": self._properties["name"].decode(), "compiler": compiler, "cupy": cupy.__version__}

    def free_bytes(self) -> int:
        return runtime.memGetInfo()[0] // self.sharers + cupy.get_default_memory_pool().free_bytes()

    def allocate_visible(self, count: int) -> NDArray[np.uint8]:
        with self.device:
            buffer = np.frombuffer(cupy.cuda.alloc_pinned_memory(count), np.uint8, count)
        if self.debug:
            buffer.fill(0xFF)
        return buffer

    def zero(self, buffer: Array) -> None:
        buffer.data.memset_async(0, buffer.nbytes)

    def copy(self, to: Array, source: Array) -> None:
        stream = cupy.cuda.get_current_stream().ptr
        runtime.memcpyAsync(address(to), address(source), source.nbytes, runtime.memcpyDefault, stream)

    def copy_beside(self, to: Array, source: Array) -> None:
        with self.device:
            if not hasattr(self._of_thread, "stream"):
                self._of_thread.stream = cupy.cuda.Stream(non_blocking=True)
            with self._of_thread.stream as stream:
                self.copy(to, source)
                stream.synchronize()

    def copier(self, to: Array, source: Array) -> Task:
        """A kernel. A copy engine is slower to start, and may be busy with a large copy beside the solve."""
        sized = to if isinstance(source, Address) else source
        return self.site_kernel("copy_words", {"to": to, "from": source}, sized.nbytes // 4)

    def send_table(self, table: NDArray[Any]) -> Array:
        senders, size = vars(self._of_thread).setdefault("senders", {}), 2 ** table.nbytes.bit_length()
        if size not in senders:
            senders[size] = Sender(self, self.allocate(size))
        return senders[size](table)

    def mark(self) -> Task:
        event = cupy.cuda.Event(disable_timing=True)
        event.record()
        return event.synchronize

    def release_cached_memory(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def release_stacks(self) -> None:
        """Not once there are graphs: those do not make the stacks grow again, and would fault."""
        if not (runtime.is_hip or Gpu._has_recorded):
            runtime.deviceSetLimit(runtime.cudaLimitStackSize, self._stack_bytes)

    def synchronise(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def side_queue(self) -> SideQueue:
        return _SideStream()

    def record(self, tasks: Sequence[Task]) -> Task | None:
        prepare(tasks)
        Gpu._has_recorded = True
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            self.is_recording = True
            try:
                run(tasks)
            finally:
                self.is_recording = False
            graph = stream.end_capture()
        if self.keeps_priorities:
            prioritised = PrioritisedGraph(graph.graph)
            return lambda: prioritised(cupy.cuda.get_current_stream().ptr)
        graph.upload()
        return graph.launch

    def _site_launch(
        self, name: str, text: str, arguments: bytearray, tiles: int, owners: object, staging_warps: int
    ) -> Launch:
        # Single warps spread a small lattice over all the multiprocessors.
        small = tiles * TILE < 2 * _BLOCK * self._properties["multiProcessorCount"]
        threads = TILE * staging_warps or self.block or (self._properties["warpSize"] if small else _BLOCK)
        blocks = -(-tiles * TILE // threads)
        return _GpuLaunch(self, self._kernel(name, text), blocks, threads, arguments, owners)

    def _scalar_launch(
        self, name: str, text: str, arguments: bytearray, systems: int, terms: int, owners: object
    ) -> Launch:
        threads = min(_SCALAR_BLOCK, max(1, -(-terms // (4 * TILE))) * TILE)
        return _GpuLaunch(self, self._kernel(name, text), systems, threads, arguments, owners)

    def _kernel(self, name: str, text: str) -> "Future[Any]":
        if text not in self._kernels:
            self._kernels[text] = self._compilers.submit(self._compile, name, text)
        return self._kernels[text]

    def _compile(self, name: str, text: str) -> Any:
        with cupy.cuda.Device(self.device.id):
            return cupy.RawKernel(text, name, options=("-std=c++17",)).kernel
