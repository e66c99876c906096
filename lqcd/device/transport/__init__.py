"""Choosing how halos and sums travel between ranks.

host        kernels write and read pinned host memory, which MPI carries
cuda-aware  MPI is handed device memory
ipc         kernels write into the memory of the other ranks on their node; between nodes, as host
nccl        NCCL carries device memory
"""

import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Backend, run
from lqcd.device.transport.base import HALOS, PHASES, Transport, Unavailable
from lqcd.device.transport.by_mpi import MpiTransport
from lqcd.device.transport.by_nccl import NcclTransport
from lqcd.device.transport.by_signals import SignalTransport
from lqcd.device.transport.support import gpu_is_amd, mpi_takes_device_memory
from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice
from lqcd.geometry.world import World

TRANSPORTS = ("auto", "host", "ipc", "cuda-aware", "nccl")

_PROBE_BYTES = 1 << 16


@cache
def choose_transport(lattice: Lattice, backend: Backend, wanted: str) -> Transport | None:
    """A transport that has passed a comparison with `host`, or None if the lattice is not split. Collective.

    It is never freed, since other ranks may have mapped its buffers.
    """
    if wanted not in TRANSPORTS:
        raise InputError(f"transport must be one of {', '.join(TRANSPORTS)}, not {wanted!r}")
    if not lattice.split_directions:
        if wanted != "auto":
            raise InputError("transport applies only to a lattice that is split over several ranks")
        return None
    if backend.name == "cpu" and wanted not in ("auto", "host"):
        raise InputError(f"the transport {wanted} needs the GPU backend")
    host, problems = MpiTransport("host", lattice, backend), []
    if backend.name == "cpu" or wanted == "host":
        return host
    for name in _candidates(lattice, backend) if wanted == "auto" else [wanted]:
        try:
            chosen = _checked(_build(name, lattice, backend), host)
            break
        except Unavailable as error:
            problems.append(f"the transport {name} does not work here: {error}")
    else:
        if wanted != "auto":
            raise InputError(problems[0])
        chosen = host
    if problems and lattice.world.is_root:
        path = "host memory" if chosen is host else chosen.name
        warnings.warn(f"halos go through {path}, since {'; '.join(problems)}", stacklevel=2)
    return chosen


def _candidates(lattice: Lattice, backend: Backend) -> Iterator[str]:
    """What `auto` tries, best first. MPI is asked about device memory only once NCCL has failed."""
    world = lattice.world
    if max(world.gather(backend.sharers)) > 1:  # a kernel that waits would hold up the rank that it waits for
        return
    if _kernels_can_signal(world):
        yield from ("ipc", "nccl")
        return
    yield "nccl"
    yield "cuda-aware" if mpi_offers_device_memory(world) else "ipc"


def _kernels_can_signal(world: World) -> bool:
    """HIP shows a running kernel another GPU's writes only in fine-grained memory, which CuPy lacks."""
    return world.is_one_node and not gpu_is_amd()


def mpi_offers_device_memory(world: World) -> bool | None:
    """Rank 0's `mpi_takes_device_memory`, so that all ranks decide alike. Collective."""
    return world.broadcast(world.comm is not None and mpi_takes_device_memory())


def _build(name: str, lattice: Lattice, backend: Backend) -> Transport:
    if name == "nccl":
        return NcclTransport(name, lattice, backend)
    if name == "ipc" and _kernels_can_signal(lattice.world):
        return SignalTransport(name, lattice, backend)
    if name == "cuda-aware" and mpi_offers_device_memory(lattice.world) is False:
        raise Unavailable("it needs an MPI library that takes device memory, and this one does not")
    return MpiTransport(name, lattice, backend)


def _checked(transport: Transport, host: Transport) -> Transport:
    pairs = zip(_test_messages(transport), _test_messages(host), strict=True)
    if not all(transport.lattice.world.gather(all(np.array_equal(*pair) for pair in pairs))):
        raise Unavailable("it delivered other bytes than the path through host memory")
    return transport


def _test_messages(transport: Transport) -> list[Any]:
    """Send random data, and return what arrives. Each buffer is used twice, so that stale data shows."""
    lattice, backend = transport.lattice, transport.backend
    sizes = {halo: _PROBE_BYTES for halo in HALOS if halo // 2 in lattice.split_directions}
    exchange, gather = transport.exchange(sizes), transport.gather(64)
    random, arrived = np.random.default_rng(lattice.world.rank), []

    def copy(to: Array, source: Array) -> Array:
        backend.site_kernel("copy_words", {"to": to, "from": source}, source.size // 4)()
        return to

    def fill(buffer: Array) -> None:
        copy(buffer, backend.xp.asarray(random.integers(256, size=buffer.size, dtype=np.uint8)))

    for _ in range(2 * len(PHASES)):
        phase = exchange.phase
        for buffer in (*(exchange.outgoing[phase][halo] for halo in sizes), gather.share):
            fill(buffer)
        transport.deliver(exchange)
        run([*gather.start, *gather.finish])
        for buffer in (*(exchange.incoming[phase][halo] for halo in sizes), gather.shares):
            arrived.append(backend.to_host(copy(backend.allocate(buffer.size), buffer)))
    return arrived
