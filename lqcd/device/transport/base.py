"""What every transport offers: halo exchanges with the neighbours, and gathers from all ranks."""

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
"""Exchanges alternate between two sets of buffers, so that a rank can fill one while its neighbour still
reads the other. Each transport must keep a rank from getting two exchanges ahead of that neighbour."""

_LARGEST_PARCEL = 1 << 22  # bytes; `pass_on` sends a larger array in several, to keep its buffers small


class Unavailable(Exception):
    """A transport does not work here. It is raised on every rank alike."""


def raise_on_all_ranks(world: World, problem: str | None) -> None:
    """Raise Unavailable on every rank if any of them has a problem."""
    if problem := next(filter(None, world.gather(problem)), None):
        raise Unavailable(problem)


class Exchange:
    """The send and receive buffers, indexed [phase][halo], with None for a halo that is not exchanged."""

    def __init__(self) -> None:
        self.phase = 0
        self.outgoing: list[list[Array]] = [[None for _ in HALOS] for _ in PHASES]
        self.incoming: list[list[Array]] = [[None for _ in HALOS] for _ in PHASES]
        self.deliveries: list[Task] = []
        """For each phase, the task after which the neighbours' faces are in the incoming buffers."""

    def complete(self) -> None:
        self.deliveries[self.phase]()
        self.phase ^= 1


@dataclass(frozen=True)
class Gather:
    """An all-gather. Each rank writes its `share`, and gets all ranks' in `shares`, in rank order."""

    share: Array
    shares: Array
    start: Sequence[Task]
    """These run after the kernel that writes the share."""
    meanwhile: Sequence[Task] = ()
    """These are optional. Run once the device has other work, they let the messages travel during it."""
    finish: Sequence[Task] = ()
    """These run before the kernel that reads the shares."""


@dataclass(frozen=True)
class WithHalos(Launch):
    """A hop on a split lattice. The faces travel while the interior is computed, and the boundary follows."""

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
    """One transport serves every multigrid level on the grid of `lattice`. Its methods are collective."""

    needs_host = False
    """Whether Python has a part in each exchange, so that a CUDA graph cannot contain one."""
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
        """The buffers for these halos, whose sizes are in bytes. Equal sizes give the same buffers."""
        if (key := tuple(sizes.items())) not in self._exchanges:
            self._exchanges[key] = self._new_exchange(sizes)
        return self._exchanges[key]

    @abstractmethod
    def _new_exchange(self, sizes: Mapping[int, int]) -> Exchange: ...

    @abstractmethod
    def gather(self, size: int) -> Gather:
        """An all-gather to which each rank gives `size` bytes, which must be a multiple of 8."""

    def recordable(self, tasks: Sequence[Task]) -> Sequence[Task]:
        """The tasks, made safe to replay as a graph whichever phase each exchange has reached by then."""
        return tasks

    def deliver(self, exchange: Exchange) -> None:
        """Exchange the faces that the main queue has packed, before that queue's next work."""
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
