"""The transports in which the host waits for the device and then calls MPI.

With `ipc` on several nodes, a face for a rank on the same node is written straight into that rank's
memory, and an empty MPI message says that it is there.
"""

import atexit
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from lqcd.device.backend import Backend
from lqcd.device.transport.base import PHASES, Exchange, Gather, Transport
from lqcd.device.transport.mapping import map_memory


class MpiTransport(Transport):
    needs_host = True

    def _new_exchange(self, sizes: Mapping[int, int]) -> Exchange:
        world, backend, total = self.lattice.world, self.backend, len(PHASES) * sum(sizes.values())
        mapped = map_memory(world, total, self.lattice.neighbours) if self.name == "ipc" else {}
        allocate = backend.allocate if self.name == "cuda-aware" else backend.allocate_visible
        exchange, nothing = self._buffers(sizes, allocate, mapped), np.empty(0, np.uint8)
        if world.comm is None:
            exchange.incoming = exchange.outgoing
        for outgoing, incoming in zip(exchange.outgoing, exchange.incoming, strict=True):
            requests = []
            for halo in sizes if world.comm is not None else ():
                to, source = self._partners(halo)
                # A face in mapped memory is overwritten two exchanges later, so its reader must have reached
                # the exchange in between. The reader's own face shows that, or else a synchronous send does.
                must_wait = to in mapped and halo ^ 1 not in sizes
                send = world.comm.Ssend_init if must_wait else world.comm.Send_init
                requests += [
                    world.comm.Recv_init(nothing if source in mapped else incoming[halo], source, halo),
                    send(nothing if to in mapped else outgoing[halo], to, halo),
                ]
            for request in requests:
                atexit.register(request.Free)  # MPICH complains of requests that outlive the program
            exchange.deliveries.append(partial(self._send, requests))
        return exchange

    def _send(self, requests: list[Any]) -> None:
        self.queue.wait()
        if requests:
            requests[0].Startall(requests)
            requests[0].Waitall(requests)

    def gather(self, size: int) -> Gather:
        comm, shares = self.lattice.world.comm, self.backend.allocate_visible(size * self.ranks)
        if comm is None:
            return Gather(shares[:size], shares, ())
        share = self.backend.allocate_visible(size)
        message = _Allgather(self.backend, partial(comm.Iallgather, share, shares))
        return Gather(share, shares, [message.mark], [message.send], [message.wait])


class _Allgather:
    def __init__(self, backend: Backend, begin: Any) -> None:
        self._backend, self._begin = backend, begin
        self._request: Any = None

    def mark(self) -> None:
        self._await_share, self._request = self._backend.mark(), None

    def send(self) -> None:
        if self._request is None:
            self._await_share()
            self._request = self._begin()

    def wait(self) -> None:
        self.send()
        self._request.Wait()
