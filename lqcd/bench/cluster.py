"""Checking and timing the ranks at hand: their transports, their network, and how CG scales on them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from lqcd.bench.cases import COMMON, LIGHT
from lqcd.bench.measure import device_seconds
from lqcd.device.backend import Backend, Together
from lqcd.device.transport import TRANSPORTS, choose_transport, mpi_offers_device_memory
from lqcd.device.transport.base import PHASES, Transport
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField, tiled
from lqcd.geometry.lattice import Extents, Lattice, choose_grid
from lqcd.geometry.world import ALONE, World
from lqcd.io import load_gauge
from lqcd.measure.sources import noise
from lqcd.problems import provenance
from lqcd.problems.problem import BUILT_IN_GAUGE
from lqcd.records import read_document
from lqcd.solving.solve import attempt
from lqcd.wilson.dirac import Dirac
from solvers.system import PERIOD

FORMAT = 1
TILE = (8, 8, 8, 16)
"""The extents of the built-in field."""

_AGREEMENT = 1e-7  # the largest relative distance from one rank's solution that counts as right
_MESSAGE_BYTES = (256, 1 << 22)
_REPEATS = 32


class _Link(Struct):
    latency_microseconds: Annotated[float, Meta(gt=0, lt=1e9)]
    gigabytes_per_second: Annotated[float, Meta(gt=0, lt=1e9)]


class _SavedCluster(Struct):
    ranks_per_node: Annotated[int, Meta(gt=0)]
    within_node: _Link | None
    between_nodes: _Link | None


def read_cluster(path: Path) -> dict[str, Any]:
    return read_document(path, "saved result of lqcd-cluster", FORMAT, _SavedCluster)


def survey(
    world: World, backend: Backend, block: Extents, starting: Callable[[str], object]
) -> dict[str, Any]:
    """`block` is each rank's lattice in weak scaling, and the whole lattice in strong scaling."""
    starting("transports")
    transports = list(_check_transports(world, backend))
    starting("network")
    near, far = ([r for r in range(1, world.size) if (world.nodes[r] == 0) == same] for same in (True, False))
    result = {
        "format": FORMAT,
        "code": provenance.code(),
        "environment": provenance.environment(backend, world, None),
        "ranks_per_node": 1 + len(near),
        "transports": transports,
        "within_node": _on_ranks(world, [0, near[0]], partial(_link, backend)) if near else None,
        "between_nodes": _on_ranks(world, [0, far[0]], partial(_link, backend)) if far else None,
    }
    by_node = sorted(range(world.size), key=world.nodes.__getitem__)
    counts = sorted({2**k for k in range(world.size.bit_length())} | {world.size})
    starting("weak scaling")
    weak = [_on_ranks(world, by_node[:count], partial(_scaling, backend, block, "weak")) for count in counts]
    starting("strong scaling")
    strong = [
        _on_ranks(world, by_node[:count], partial(_scaling, backend, block, "strong")) for count in counts[1:]
    ]
    alone = weak[0]  # on one rank, weak and strong scaling are the same
    for kind, rows in (("weak", weak), ("strong", [alone, *strong])):
        result[kind] = [row | {"efficiency": _cost(alone) / _cost(row)} for row in rows if row]
    return result


def _cost(row: dict[str, Any]) -> float:
    """The time for one site and one iteration, summed over the ranks."""
    return row["ranks"] * row["microseconds_per_iteration"] / math.prod(row["lattice"])


def iteration_microseconds(operator: Dirac, **settings: Any) -> float:
    """The time of one CG iteration, from the difference between a long and a short solve."""
    backend = operator.space.domain.backend
    source, more = backend.to_device(noise(operator)), PERIOD * (15 if backend.asynchronous else 3)
    short, long = (
        min(attempt(operator, source, maxiter=limit, **settings).seconds for _ in range(3))
        for limit in (PERIOD, PERIOD + more)
    )
    return 1e6 * max(operator.lattice.world.gather(long - short)) / more


def built_in_on(lattice: Lattice) -> GaugeField:
    return tiled(_built_in(), lattice)


@cache
def _built_in() -> GaugeField:
    return load_gauge(BUILT_IN_GAUGE, comm=ALONE)


def _on_ranks(world: World, ranks: Sequence[int], work: Callable[[World], Any]) -> Any:
    """Run `work` on some ranks, which include rank 0, and give its result to all ranks."""
    part = world.among(ranks)
    return world.broadcast(part and work(part))


def _smallest_lattice(world: World) -> Lattice:
    for tile in itertools.count(1):
        with suppress(InputError):
            dims = tuple(tile * extent for extent in TILE)
            grid = choose_grid(dims, world.size)
            break
    return Lattice.split(dims, world, grid)


def _check_transports(world: World, backend: Backend) -> Iterator[dict[str, Any]]:
    def solution(lattice: Lattice, transport: str) -> Any:
        operator = Dirac(built_in_on(lattice), backend=backend, transport=transport, **COMMON, mu=0.2)
        return attempt(operator, noise(operator), system="full").x

    lattice = _smallest_lattice(world)
    alone = solution(Lattice(lattice.dims), "auto")[lattice.block]
    for name in TRANSPORTS[1:]:
        try:
            if name == "cuda-aware" and backend.name == "gpu" and not mpi_offers_device_memory(world):
                # An MPI that cannot read device memory crashes on it, which would end the whole survey.
                raise InputError("this MPI library does not say that it takes device memory")
            choose_transport(lattice, backend, name)
        except InputError as error:
            yield {"name": name, "verdict": "unavailable", "problem": str(error)}
            continue
        squares = world.sum(np.array([np.vdot(v, v).real for v in (solution(lattice, name) - alone, alone)]))
        distance = math.sqrt(squares[0] / squares[1])
        yield {"name": name, "verdict": "right" if distance < _AGREEMENT else "wrong", "distance": distance}


def _link(backend: Backend, pair: World) -> dict[str, Any]:
    transport = choose_transport(Lattice.split(TILE, pair), backend, "auto")
    assert transport is not None
    small, large = (_message_seconds(transport, size) for size in _MESSAGE_BYTES)
    return {
        "transport": transport.name,
        "latency_microseconds": 1e6 * small,
        "gigabytes_per_second": _MESSAGE_BYTES[1] / large / 1e9,
    }


def _message_seconds(transport: Transport, size: int) -> float:
    """The time to send `size` bytes of device memory both ways at once, in a graph if a solve uses one."""
    backend, halo = transport.backend, 2 * transport.lattice.split_directions[0]
    exchange, message = transport.exchange({halo: size}), backend.allocate(size)

    def send() -> None:
        backend.copy(exchange.outgoing[exchange.phase][halo], message)
        transport.deliver(exchange)

    sends = Together([send] * len(PHASES) * _REPEATS)
    send()  # a transport may connect at its first message
    graph = backend.record([sends]) if backend.has_graphs and not transport.needs_host else None
    times = []
    for _ in range(3):
        backend.synchronise()
        transport.lattice.world.barrier()
        times.append(device_seconds(backend, graph or sends))
    return min(times) / len(sends.tasks)


def weak_grid(block: Extents, ranks: int) -> Extents:
    """The grid that makes the whole lattice nearest to a cube, if each rank has `block`."""
    grid = [1, 1, 1, 1]
    for factor in range(2, ranks + 1):
        while ranks // math.prod(grid) % factor == 0:
            grid[min((3, 2, 1, 0), key=lambda mu: grid[mu] * block[mu])] *= factor
    return tuple(grid)


def _scaling(backend: Backend, block: Extents, kind: str, world: World) -> dict[str, Any] | None:
    """One row of the scaling table, or None if no grid of these ranks divides the lattice."""
    grid = weak_grid(block, world.size) if kind == "weak" else None
    try:
        lattice = Lattice.split(np.multiply(block, grid or 1).tolist(), world, grid)
    except InputError:
        return None
    operator = Dirac(built_in_on(lattice), backend=backend, **LIGHT)
    return {
        "ranks": world.size,
        "lattice": list(lattice.dims),
        "grid": list(lattice.grid),
        "transport": operator.transport,
        "microseconds_per_iteration": iteration_microseconds(operator),
    }
