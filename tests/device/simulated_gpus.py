"""Run under mpiexec by test_transports.py: CPU ranks that stand in for GPUs, and fall behind at random.

The transports' own code and kernels run. Shared files take the place of mapped device memory, and MPI that of
NCCL. Rank 0 prints what each scenario found, as JSON.
"""

import ctypes
import itertools
import json
import random
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from mpi4py import MPI

from lqcd.bench import cluster
from lqcd.device import transport
from lqcd.device.backend import run
from lqcd.device.cpu import Cpu
from lqcd.device.transport import by_mpi, by_signals, choose_transport
from lqcd.device.transport.base import HALOS, Unavailable
from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice
from lqcd.geometry.world import World

GAUGE_FACE_BYTES = 32**3 * 576  # 18 MiB: the links on a face of 32^4 sites
SPINOR_FACE_BYTES = 32**3 // 2 * 96  # projected, of one parity, in double
LONGEST_DELAY = 0.05
ONE_THREAD = """
struct { int x; } const threadIdx{0}, blockDim{1};
inline void __syncthreads() {}
inline void __threadfence_system() { __sync_synchronize(); }
"""

_mapped_for_good = []  # kernels know it only by its addresses


class SimulatedGpu(Cpu):
    name = "gpu"
    delays = None

    def scalar_kernel(self, body, *rest):
        return super().scalar_kernel(ONE_THREAD + body, *rest)

    def copy(self, to, source):
        if self.delays and self.delays.random() < 0.1:
            time.sleep(LONGEST_DELAY * self.delays.random())
        super().copy(to, source)


def memory_at(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class SimulatedNccl:
    """Like NCCL it has no tags: the messages between two ranks match in the order of their calls."""

    NCCL_UINT8 = None

    def __init__(self, state):
        self.state, self.comm, self.requests = state, MPI.COMM_WORLD.Dup(), []

    def get_unique_id(self):
        if self.state == "missing":
            raise AttributeError

    def NcclCommunicator(self, *_):
        return self

    def send(self, address, size, _type, rank, _stream):
        self.requests.append(self.comm.Isend(memory_at(address, size), rank))

    def recv(self, address, size, _type, rank, _stream):
        self.requests.append(self.comm.Irecv(memory_at(address, size), rank))

    def groupStart(self):
        self.requests = []

    def groupEnd(self):
        MPI.Request.Waitall(self.requests)
        if self.state == "cannot connect" and self.comm.rank == 1:
            raise RuntimeError("unhandled cuda error")

    def allGather(self, share, shares, size, _type, _stream):
        self.comm.Allgather(memory_at(share, size), memory_at(shares, size * self.comm.size))

    def abort(self):
        self.state = "aborted"


@dataclass
class Cluster:
    folder: Path
    grid: tuple = (1, 1, 1, 4)
    nodes: int = 1
    amd: bool = False
    nccl: str = "works"
    ipc: str = "works"
    mpi_takes_device_memory: bool | None = None
    mpi_was_asked = False

    def install(self):
        """Returns a lattice and a backend."""
        world = World(MPI.COMM_WORLD.Dup())
        vars(world)["node"] = World(world.comm.Split(world.rank * self.nodes // world.size))
        cuda = SimpleNamespace(
            nccl=SimulatedNccl(self.nccl),
            runtime=SimpleNamespace(is_hip=self.amd),
            get_current_stream=lambda: SimpleNamespace(ptr=0),
        )
        sys.modules |= {"cupy": SimpleNamespace(cuda=cuda), "cupy.cuda": cuda}
        by_mpi.map_memory = by_signals.map_memory = self.map_memory
        by_signals._MOST_POLLS = 1000 if self.ipc == "writes stay invisible" else 2**31 - 1
        transport.mpi_takes_device_memory = self.ask_mpi
        return Lattice.split((8, 8, 8, 16), world, self.grid), SimulatedGpu(world)

    def ask_mpi(self):
        self.mpi_was_asked = True
        return self.mpi_takes_device_memory

    def map_memory(self, world, size, ranks):
        if self.ipc == "cannot map":
            raise Unavailable("invalid argument")
        number, mode = len(_mapped_for_good), "c" if self.ipc == "writes stay invisible" else "r+"
        with (own := self.folder / f"{number}-{world.rank}").open("wb") as file:
            file.truncate(size)
        reachable = set(world.node.gather(world.rank)) & {*ranks, world.rank}
        mapped = {rank: np.memmap(self.folder / f"{number}-{rank}", mode=mode) for rank in reachable}
        world.barrier()
        own.unlink()
        _mapped_for_good.append(mapped)
        return mapped


def message(size, rank, number):
    """No word of it is like the same word of another message, or like another word of its own."""
    words = np.arange(size // 8, dtype=np.uint64) + np.uint64(rank << 56 | number << 32)
    return words.view(np.uint8)


def wrong_gauge_faces(path):
    lattice, rank = path.lattice, path.lattice.world.rank
    steps = list(itertools.product(lattice.split_directions, (1, 1, -1)))
    sent = [message(GAUGE_FACE_BYTES, rank, number) for number in range(len(steps))]
    arrived = [path.pass_on(face, mu, step) for face, (mu, step) in zip(sent, steps, strict=True)]
    return sum(
        not np.array_equal(arrived[number], message(GAUGE_FACE_BYTES, lattice.neighbour(mu, -step), number))
        for number, (mu, step) in enumerate(steps)
    )


def wrong_halos(path):
    """Of hops that follow each other with no sum between them, which would hold the ranks together."""
    lattice, backend, wrong = path.lattice, path.backend, 0
    halos = [halo for halo in HALOS if halo // 2 in lattice.split_directions]
    exchange, arrived = (
        path.exchange(dict.fromkeys(halos, SPINOR_FACE_BYTES)),
        backend.allocate(SPINOR_FACE_BYTES),
    )
    for hop in range(6):
        phase = exchange.phase
        for halo in halos:
            face = message(SPINOR_FACE_BYTES, lattice.world.rank, 8 * hop + halo)
            backend.copy(exchange.outgoing[phase][halo], face)
        path.deliver(exchange)
        for halo in halos:
            backend.copy(arrived, exchange.incoming[phase][halo])
            source = lattice.neighbour(halo // 2, -1 if halo % 2 else 1)
            wrong += not np.array_equal(arrived, message(SPINOR_FACE_BYTES, source, 8 * hop + halo))
    return wrong


def wrong_shares(path):
    """Of sums, and of a coarse level that is gathered on every rank."""
    world, backend, wrong = path.lattice.world, path.backend, 0
    small, large = path.gather(16), path.gather(1 << 20)
    for number, gather in enumerate([small, small, small, large, small, large, large, large]):
        backend.copy(gather.share, message(gather.share.size, world.rank, number))
        run([*gather.start, *gather.meanwhile, *gather.finish])
        backend.copy(arrived := backend.allocate(gather.shares.size), gather.shares)
        expected = [message(gather.share.size, rank, number) for rank in range(world.size)]
        wrong += not np.array_equal(arrived, np.concatenate(expected))
    return wrong


def deliver(machine, name):
    lattice, backend = machine.install()
    path = choose_transport(lattice, backend, name)
    backend.delays = random.Random(lattice.world.rank)
    wrong = [lattice.world.sum(count(path)) for count in (wrong_gauge_faces, wrong_halos, wrong_shares)]
    return {"class": type(path).__name__, "wrong": wrong}


def choose(machine, name):
    lattice, backend = machine.install()
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            path = choose_transport(lattice, backend, name)
        except InputError as error:
            return {"error": str(error)}
    return {
        "name": path.name,
        "class": type(path).__name__,
        "warning": "".join(str(each.message) for each in warned),
        "mpi_was_asked": machine.mpi_was_asked,
        "nccl": sys.modules["cupy"].cuda.nccl.state,
    }


def survey(machine, name):
    """The verdict of lqcd-cluster on one transport."""
    lattice, backend = machine.install()
    cluster.TRANSPORTS = ("auto", name)
    cluster.attempt = lambda *_, **__: SimpleNamespace(x=np.ones(lattice.dims[::-1]))
    cluster.Dirac = cluster.noise = cluster.built_in_on = lambda *_, **__: None
    return next(cluster._check_transports(lattice.world, backend))


if __name__ == "__main__":
    found = [
        globals()[action](Cluster(Path(sys.argv[1]), **machine), name)
        for action, name, machine in json.loads(sys.argv[2])
    ]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
