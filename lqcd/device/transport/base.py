"""What every transport offers: exchanges with the neighbours, and gathers from all ranks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lqcd.device.backend import Array, Backend, Launch, SideQueue, Task, prepare, run
from lqcd.geometry.lattice import Lattice
from lqcd.geometry.world import World

HALOS = range(8)
"""Halo 2 mu comes from the next rank along mu, and halo 2 mu + 1 from the one before."""

PHASES = range(2)
"""Exchanges alternate between two sets of buffers, so a fast rank never overwrites what a slow one reads."""

_LARGEST_PARCEL = 1 << 22  # bytes of an array that travel at once, which bounds the buffers kept for those


class Unavailable(Exception):
    """A transport does not work here. It is raised on every rank alike."""


def give_up_together(world: World, problem: str | None) -> None:
    """Raise Unavailable if any rank has a problem."""
    if problem := next(filter(None, world.gather(problem)), None):
        raise Unavailable(problem)


class Exchange:
    """Buffers for halos, as [phase][halo], with None where there is no halo."""

    def __init__(self) -> None:
        self.phase = 0
        self.outgoing: list[list[Array]] = [[None for _ in HALOS] for _ in PHASES]
        self.incoming: list[list[Array]] = [[None for _ in HALOS] for _ in PHASES]
        self.deliveries: list[Task] = []
        """For each phase, what makes the queue's next work find the packed buffers delivered."""

    def complete(self) -> None:
        self.deliveries[self.phase]()
        self.phase ^= 1


@dataclass(frozen=True)
class Gather:
    """Brings every rank's `share` to each rank's `shares`, in rank order."""

    share: Array
    shares: Array
    start: Sequence[Task]
    """Follows the kernel that writes the share."""
    meanwhile: Sequence[Task] = ()
    """Speeds it up, if called once the device has other work."""
    finish: Sequence[Task] = ()
    """Precedes the kernel that reads the shares."""


@dataclass(frozen=True)
class WithHalos(Launch):
    """While the interior runs, the faces are sent beside it, and the boundary follows."""

    transport: "Transport"
    exchange: Exchange
    packs: Sequence[Launch]
    interior: Sequence[Launch]
    boundaries: Sequence[Launch]
    meanwhile: Sequence[Task] = ()

    def prepare(self) -> None:
        prepare([*self.packs, *self.interior, *self.boundaries])

    def __call__(self) -> None:
        phase, queue = self.exchange.phase, self.transport.queue
        if self.transport.needs_host:  # the interior first: after a global sum the device may be idle
            queue.fork()
            run(self.interior)
            queue.run(self.packs[phase])
            run(self.meanwhile)
            self.exchange.complete()
        else:  # the messages first: once the interior fills the device, their kernel finds no room
            self.packs[phase]()
            queue.fork()
            self.exchange.complete()
            run(self.interior)
        queue.run(self.boundaries[phase])
        queue.join()


class Transport(ABC):
    """It serves every level on the grid of `lattice`. All its methods are collective."""

    needs_host = False
    """Whether the host has a part in each exchange, so that no graph can hold one."""
    overlaps = True
    """Whether messages take so long that it pays to run a hop's interior and its boundary apart."""
    gathers_beside = False
    """Whether a gather may run on another queue while halos are exchanged."""

    def __init__(self, name: str, lattice: Lattice, backend: Backend) -> None:
        self.name, self.lattice, self.backend = name, lattice, backend
        self.ranks = math.prod(lattice.grid)
        self.queue = backend.side_queue() if self.overlaps else SideQueue()
        self._exchanges: dict[object, Exchange] = {}

    def exchange(self, sizes: Mapping[int, int]) -> Exchange:
        """For halos of so many bytes."""
        if (key := tuple(sizes.items())) not in self._exchanges:
            self._exchanges[key] = self._new_exchange(sizes)
        return self._exchanges[key]

    @abstractmethod
    def _new_exchange(self, sizes: Mapping[int, int]) -> Exchange: ...

    @abstractmethod
    def gather(self, size: int) -> Gather:
        """For shares of so many bytes, a multiple of 8."""

    def recordable(self, tasks: Sequence[Task]) -> Sequence[Task]:
        """With what they need in order to be replayed, whichever phases the exchanges are in by then."""
        return tasks

    def deliver(self, exchange: Exchange) -> None:
        """What the main queue has packed, for its next work."""
        self.queue.fork()
        exchange.complete()
        self.queue.join()

    def pass_on(self, layers: Array, mu: int, step: int) -> Array:
        """Send an array to the rank one step along mu, and return that of the rank on the other side."""
        backend, halo = self.backend, 2 * mu + (step > 0)
        sent = backend.to_device(layers).reshape(-1).view(np.uint8)
        received, size = backend.allocate(sent.size), min(_LARGEST_PARCEL, 1 << (sent.size - 1).bit_length())
        exchange = self.exchange({halo: size})
        for first in range(0, sent.size, size):
            phase, parcel = exchange.phase, sent[first : first + size]
            backend.copy(exchange.outgoing[phase][halo][: parcel.size], parcel)
            self.deliver(exchange)
            backend.copy(received[first : first + size], exchange.incoming[phase][halo][: parcel.size])
        return received.view(layers.dtype).reshape(layers.shape)

    def _partners(self, halo: int) -> tuple[int, int]:
        """The rank that gets this rank's face, and the one whose face it gets."""
        mu, step = halo // 2, 1 if halo % 2 else -1
        return self.lattice.neighbour(mu, step), self.lattice.neighbour(mu, -step)

    def _buffers(
        self, sizes: Mapping[int, int], allocate: Callable[[int], Array], mapped: Mapping[int, Array]
    ) -> Exchange:
        """A face for a rank whose memory is `mapped` is packed straight into that."""
        exchange, start, own = Exchange(), 0, self.lattice.world.rank
        for phase in PHASES:
            for halo, size in sizes.items():
                to, source = self._partners(halo)
                span, start = slice(start, start + size), start + size
                exchange.outgoing[phase][halo] = mapped[to][span] if to in mapped else allocate(size)
                exchange.incoming[phase][halo] = mapped[own][span] if source in mapped else allocate(size)
        return exchange
