"""How halos travel between ranks. Every transport moves the same bytes, so they all give the same bits.

host        kernels write and read pinned host memory, which MPI carries
cuda-aware  MPI is handed device memory
ipc         within a node the packing kernel writes into the neighbour's device memory, and MPI carries
            only the news that it has; between nodes, as host
"""

import atexit
import ctypes
import itertools
import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Backend
from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice

TRANSPORTS = ("auto", "host", "ipc", "cuda-aware")

HALOS = range(8)
"""Halo 2 mu comes from the next rank along mu, and halo 2 mu + 1 from the one before."""

PHASES = range(2)
"""Exchanges alternate between two sets of buffers, so a fast rank never overwrites what a slow one reads."""

# For each kind of GPU: MVAPICH's switch, and the functions by which MPICH and Open MPI answer.
_DEVICE_MEMORY = {
    "cuda": ("MV2_USE_CUDA", ("MPIX_Query_cuda_support",)),
    "hip": ("MV2_USE_ROCM", ("MPIX_Query_hip_support", "MPIX_Query_rocm_support")),
}

_PROBE_BYTES = 1 << 16
_IPC_GRANULE = 1 << 21  # smaller allocations would share a block, and with it a handle


class _Unavailable(Exception):
    """Raised on every rank alike."""


class Exchange:
    """The buffers and messages for halos of given sizes. Building one is collective."""

    def __init__(self, lattice: Lattice, backend: Backend, transport: str, sizes: Mapping[int, int]) -> None:
        self.phase = 0
        self.outgoing: list[list[Array]] = [[None for _ in HALOS] for _ in PHASES]
        self.incoming: list[list[Array]] = [[None for _ in HALOS] for _ in PHASES]
        self._requests: list[list[Any]] = [[] for _ in PHASES]
        comm = lattice.world.comm
        mapped = _map_neighbours(lattice, len(PHASES) * sum(sizes.values())) if transport == "ipc" else {}
        allocate = backend.allocate if transport == "cuda-aware" else backend.allocate_visible
        start = 0
        for phase in PHASES:
            for halo, size in sizes.items():
                to, source = _partners(lattice, halo)
                span, start = slice(start, start + size), start + size
                outgoing = mapped[to][span] if to in mapped else allocate(size)
                incoming = mapped[lattice.world.rank][span] if source in mapped else allocate(size)
                self.outgoing[phase][halo] = outgoing
                self.incoming[phase][halo] = outgoing if comm is None else incoming
                if comm is not None:
                    nothing = np.empty(0, np.uint8)
                    self._requests[phase] += [
                        comm.Recv_init(nothing if source in mapped else incoming, source, halo),
                        comm.Send_init(nothing if to in mapped else outgoing, to, halo),
                    ]
        for request in itertools.chain(*self._requests):
            atexit.register(request.Free)  # MPICH complains of requests that outlive the program

    def complete(self) -> None:
        """Deliver what has been packed into the present phase's buffers, and move on to the other phase."""
        if requests := self._requests[self.phase]:
            requests[0].Startall(requests)
            requests[0].Waitall(requests)
        self.phase ^= 1


def _partners(lattice: Lattice, halo: int) -> tuple[int, int]:
    """The rank that gets this rank's face, and the one whose face it gets."""
    mu, step = halo // 2, 1 if halo % 2 else -1
    return lattice.neighbour(mu, step), lattice.neighbour(mu, -step)


def _map_neighbours(lattice: Lattice, size: int) -> dict[int, Array]:
    """Device memory for incoming halos: this rank's, and that of each neighbour on its node."""
    import cupy
    from cupy.cuda import runtime

    def view(memory: Any) -> Array:
        return cupy.ndarray(size, np.uint8, cupy.cuda.MemoryPointer(memory, 0))

    world, problem, handle = lattice.world, None, None
    own = cupy.cuda.Memory(-(-size // _IPC_GRANULE) * _IPC_GRANULE)
    mapped = {world.rank: view(own)}
    try:
        handle = runtime.ipcGetMemHandle(own.ptr)
    except RuntimeError as error:
        problem = str(error)
    handles = dict(world.node.gather((world.rank, handle)))
    neighbours = {lattice.neighbour(mu, step) for mu in lattice.split_directions for step in (-1, 1)}
    try:
        for rank in neighbours & handles.keys() - {world.rank} if all(handles.values()) else ():
            pointer = runtime.ipcOpenMemHandle(handles[rank])
            mapped[rank] = view(cupy.cuda.UnownedMemory(pointer, size, None, runtime.getDevice()))
    except RuntimeError as error:
        problem = str(error)
    if problem := next(filter(None, world.gather(problem)), None):
        raise _Unavailable(problem)
    return mapped


def mpi_takes_device_memory() -> bool | None:
    """What the MPI library says of itself, or None if it does not say."""
    from mpi4py import MPI

    cupy = sys.modules.get("cupy")
    switch, queries = _DEVICE_MEMORY["hip" if cupy is not None and cupy.cuda.runtime.is_hip else "cuda"]
    if setting := os.environ.get("MPICH_GPU_SUPPORT_ENABLED") or os.environ.get(switch):
        return setting == "1"
    library = ctypes.CDLL(MPI.__file__)
    answers = [getattr(library, name)() for name in queries if hasattr(library, name)]
    return any(answers) if answers else None


def choose_transport(lattice: Lattice, backend: Backend, wanted: str) -> str | None:
    """A transport that has just been seen to deliver what the host path delivers. Collective."""
    if wanted not in TRANSPORTS:
        raise InputError(f"transport must be one of {', '.join(TRANSPORTS)}, not {wanted!r}")
    if not lattice.split_directions:
        if wanted != "auto":
            raise InputError("transport applies only to a lattice that is split over several ranks")
        return None
    if backend.name == "cpu" and wanted not in ("auto", "host"):
        raise InputError(f"the transport {wanted} needs the GPU backend")
    if backend.name == "cpu" or wanted == "host":
        return "host"
    world = lattice.world
    aware = world.broadcast(world.comm is not None and mpi_takes_device_memory())
    if wanted == "cuda-aware" and aware is False:
        raise InputError(
            "the transport cuda-aware needs an MPI library that takes device memory, and this one does not"
        )
    chosen = wanted if wanted != "auto" else "cuda-aware" if aware and world.node.size < world.size else "ipc"
    try:
        _compare_with_host(lattice, backend, chosen)
    except _Unavailable as error:
        if wanted != "auto":
            raise InputError(f"the transport {chosen} does not work here: {error}") from None
        if world.is_root:
            warnings.warn(
                f"halos go through host memory, since {chosen} does not work here: {error}", stacklevel=2
            )
        return "host"
    return chosen


_probes: list[Exchange] = []  # neighbours keep these mapped, so they must not be freed


def _compare_with_host(lattice: Lattice, backend: Backend, transport: str) -> None:
    same = np.array_equal(_deliveries(lattice, backend, transport), _deliveries(lattice, backend, "host"))
    if not all(lattice.world.gather(same)):
        raise _Unavailable("it delivered other bytes than the path through host memory")


def _deliveries(lattice: Lattice, backend: Backend, transport: str) -> list[Any]:
    """What arrives of random faces. Each buffer is used twice, so that stale data shows."""
    sizes = {halo: _PROBE_BYTES for halo in HALOS if halo // 2 in lattice.split_directions}
    _probes.append(exchange := Exchange(lattice, backend, transport, sizes))
    random, arrived = np.random.default_rng(lattice.world.rank), []

    def copy(to: Array, source: Array) -> None:
        backend.site_kernel("copy_words", {"to": to, "from": source}, _PROBE_BYTES // 4)()
        backend.synchronise()

    for phase in (*PHASES, *PHASES):
        for halo in sizes:
            copy(
                exchange.outgoing[phase][halo],
                backend.xp.asarray(random.integers(256, size=_PROBE_BYTES, dtype=np.uint8)),
            )
        exchange.complete()
        for halo in sizes:
            copy(received := backend.allocate(_PROBE_BYTES), exchange.incoming[phase][halo])
            arrived.append(backend.to_host(received))
    return arrived
