"""The transport between nodes: NCCL, or RCCL on AMD, which sends and receives in kernels of its own."""

import ctypes
from collections.abc import Mapping
from functools import partial

from lqcd.device.backend import Backend, run
from lqcd.device.kernels import address
from lqcd.device.transport.base import (
    HALOS,
    PHASES,
    Exchange,
    Gather,
    Transport,
    Unavailable,
    raise_on_all_ranks,
)
from lqcd.geometry.lattice import Lattice


class NcclTransport(Transport):
    def __init__(self, name: str, lattice: Lattice, backend: Backend) -> None:
        import cupy

        super().__init__(name, lattice, backend)
        world, problem, unique_id = lattice.world, None, None
        self._current_stream = cupy.cuda.get_current_stream
        try:
            from cupy.cuda import nccl

            unique_id = nccl.get_unique_id()
        except (ImportError, AttributeError, RuntimeError):
            problem = (
                "CuPy finds no NCCL; install lqcd with its cuda12 or cuda13 extra, or on AMD install RCCL"
            )
        raise_on_all_ranks(world, problem or ("two ranks share a GPU" if backend.sharers > 1 else None))
        try:
            self._nccl = nccl
            self._comm = nccl.NcclCommunicator(world.size, world.broadcast(unique_id), world.rank)
            # Destroying it at exit would wait for ever for the graphs that still refer to it.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._comm))
        except RuntimeError as error:
            problem = str(error)
        raise_on_all_ranks(world, problem)
        self._connect()
        backend.keeps_priorities = True

    def _connect(self) -> None:
        """NCCL connects two ranks at their first message, which can fail if each sees only its own GPU."""
        halos, problem = [halo for halo in HALOS if halo // 2 in self.lattice.split_directions], None
        exchange, gather = self.exchange(dict.fromkeys(halos, 8)), self.gather(8)
        for first_message in (partial(self.deliver, exchange), partial(run, gather.start)):
            try:
                first_message()
            except RuntimeError as error:
                problem = str(error)
            try:
                raise_on_all_ranks(self.lattice.world, problem)
            except Unavailable:
                self._comm.abort()  # this ends the kernels that wait for a rank that failed
                raise
        self.backend.synchronise()  # before the gather's buffers are freed

    def _new_exchange(self, sizes: Mapping[int, int]) -> Exchange:
        exchange, messages = Exchange(), []
        for halo, size in sizes.items():
            sent, received = self.backend.allocate(size), self.backend.allocate(size)
            for phase in PHASES:  # packing, sending and reading are in queue order, so one buffer will do
                exchange.outgoing[phase][halo], exchange.incoming[phase][halo] = sent, received
            to, source = self._partners(halo)
            messages += [
                partial(self._comm.send, address(sent), size, self._nccl.NCCL_UINT8, to),
                partial(self._comm.recv, address(received), size, self._nccl.NCCL_UINT8, source),
            ]

        def send_and_receive() -> None:
            stream = self._current_stream().ptr
            self._nccl.groupStart()
            for message in messages:
                message(stream)
            self._nccl.groupEnd()

        exchange.deliveries = [partial(self.queue.run, send_and_receive) for _ in PHASES]
        return exchange

    def gather(self, size: int) -> Gather:
        share, shares = self.backend.allocate(size), self.backend.allocate(size * self.ranks)
        collect = partial(self._comm.allGather, address(share), address(shares), size, self._nccl.NCCL_UINT8)
        return Gather(share, shares, [lambda: collect(self._current_stream().ptr)])
