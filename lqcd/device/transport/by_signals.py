"""The transport within a node: kernels write into the other ranks' memory, and signal through it too."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lqcd.device import kernels
from lqcd.device.backend import Array, Backend, Task
from lqcd.device.transport.base import PHASES, Exchange, Gather, Transport, raise_on_all_ranks
from lqcd.device.transport.mapping import IPC_BLOCK_BYTES, map_memory
from lqcd.geometry.lattice import Lattice

_FLAG_BYTES = 128  # each flag has a cache line to itself
_MOST_POLLS = 1 << 26  # at start-up, a kernel gives up after reading a flag this many times


class SignalTransport(Transport):
    overlaps = False
    gathers_beside = True

    def __init__(self, name: str, lattice: Lattice, backend: Backend) -> None:
        super().__init__(name, lattice, backend)
        self._global_barrier = self._barrier_arguments(range(self.ranks))
        self._require_flags_to_arrive()
        self._neighbour_barrier = backend.scalar_kernel(
            kernels.read("barrier.cu"), self._barrier_arguments(lattice.neighbours), 1, 1
        )
        self._neighbour_barrier.prepare()
        self._mailboxes: dict[int, Array] = {}

    def _require_flags_to_arrive(self) -> None:
        backend, world = self.backend, self.lattice.world
        timed_out = backend.to_device(np.zeros(1, np.int32))
        arguments = self._global_barrier | {"most_polls": _MOST_POLLS, "timed_out": timed_out}
        trial = backend.scalar_kernel(kernels.read("first_barriers.cu"), arguments, 1, 1)
        trial.prepare()
        world.barrier()
        trial()
        problem = "the GPUs do not see each other's signals" if backend.to_host(timed_out)[0] else None
        raise_on_all_ranks(world, problem)

    def _barrier_arguments(self, peers: Iterable[int]) -> dict[str, Any]:
        """The flags that barrier.h needs for a barrier with these ranks."""
        world, peers = self.lattice.world, sorted(peers)
        flags = map_memory(world, _FLAG_BYTES * (self.ranks + 1), peers)
        return {
            "peers": len(peers),
            "flags_there": self._addresses(flags[peer][_FLAG_BYTES * world.rank :] for peer in peers),
            "flags_here": self._addresses(flags[world.rank][_FLAG_BYTES * peer :] for peer in peers),
            "barriers_passed": flags[world.rank][_FLAG_BYTES * self.ranks :],
        }

    def _addresses(self, buffers: Iterable[Array]) -> Array:
        return self.backend.to_device(np.array([kernels.address(buffer) for buffer in buffers], np.uint64))

    def _new_exchange(self, sizes: Mapping[int, int]) -> Exchange:
        mapped = map_memory(self.lattice.world, len(PHASES) * sum(sizes.values()), self.lattice.neighbours)
        exchange = self._buffers(sizes, self.backend.allocate, mapped)
        exchange.deliveries = [self._neighbour_barrier for _ in PHASES]
        return exchange

    def gather(self, size: int) -> Gather:
        backend, world, everyone = self.backend, self.lattice.world, range(self.ranks)
        room = max(IPC_BLOCK_BYTES, 1 << (len(PHASES) * size * self.ranks - 1).bit_length())
        if room not in self._mailboxes:
            mapped = map_memory(world, room, everyone)
            self._mailboxes[room] = self._addresses(mapped[rank] for rank in everyone)
        share, shares = backend.allocate(size), backend.allocate(size * self.ranks)
        arguments = {"share": share, "shares": shares, "words": size // 8, "rank": world.rank}
        arguments |= {"mailboxes": self._mailboxes[room], "phase_words": room // 8 // len(PHASES)}
        text = kernels.read("gather_shares.cu")
        return Gather(
            share, shares, [backend.scalar_kernel(text, arguments | self._global_barrier, 1, size // 8)]
        )

    def recordable(self, tasks: Sequence[Task]) -> Sequence[Task]:
        return [self._neighbour_barrier, *tasks, self._neighbour_barrier]
