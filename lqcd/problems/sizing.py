"""The memory that a `Problem` needs on each rank, from the header of its gauge file alone."""

import math
from dataclasses import dataclass, replace
from typing import Any

import psutil

from lqcd.device import gpu_problem
from lqcd.device.backend import Backend
from lqcd.errors import InputError
from lqcd.fields.domain import require_even_extents
from lqcd.geometry.lattice import MAX_EXTENT, Lattice, check_grid, choose_grid, show
from lqcd.geometry.world import World
from lqcd.io import open_gauge
from lqcd.problems.problem import Problem
from lqcd.solving.memory import GAUGE_SITE_BYTES, Footprint, require_memory
from lqcd.wilson.coefficients import Couplings

_SPINOR_SITE_BYTES = 192


@dataclass(frozen=True)
class Size:
    lattice: Lattice
    device: int
    """Bytes of the operator and the solver, with all the sources in one batch."""
    device_least: int
    """The same with one source at a time."""
    host: int
    """Bytes of the gauge field, the sources and the solutions."""


def size_of(problem: Problem, on_gpu: bool, ranks: int) -> Size:
    header = open_gauge(problem.gauge_path)
    dims = tuple(extent * problem.tile for extent in header.dims)
    require_even_extents(dims)
    if max(dims) > MAX_EXTENT:
        raise InputError(
            f"the lattice {show(dims)} does not fit in memory: the largest extent is {MAX_EXTENT}"
        )
    grid = problem.grid_extents or choose_grid(dims, ranks)
    check_grid(dims, grid)
    lattice, flavours = Lattice(dims, grid), 1 + problem.doublet
    twist = problem.two_kappa_mubar or problem.two_kappa_mu or 0.0
    couplings = Couplings(
        problem.kappa, problem.csw, problem.theta_t, flavours, twist, problem.two_kappa_epsbar or 0.0
    )
    footprint = Footprint(lattice, couplings, compressed=on_gpu, exactly_unitary=header.bits == 64)
    sources, shifts = 12 * flavours if problem.source == "point" else 1, len(problem.shifts or ())
    device, least = (
        max(
            footprint.total(problem.solver, count, shifts, problem.system == "full"),
            on_gpu * footprint.building(),
        )
        for count in (sources, 1)
    )
    spinors = flavours * (sources + (shifts or sources)) + on_gpu / 2  # a GPU stages one parity on the host
    return Size(
        lattice, device, least, int(lattice.local_volume * (GAUGE_SITE_BYTES + spinors * _SPINOR_SITE_BYTES))
    )


def require_room(problem: Problem, backend: Backend, world: World) -> None:
    on_gpu = backend.name == "gpu"
    size = size_of(problem, on_gpu, world.size)
    lattice = Lattice.split(size.lattice.dims, world, size.lattice.grid)
    require_memory(size.device_least + (0 if on_gpu else size.host), lattice, backend)
    if size.host > (free := min(world.gather(psutil.virtual_memory().available // world.node.size))):
        raise InputError(
            f"the lattice {show(lattice.dims)} does not fit in memory: each rank needs "
            f"{size.host / 1e9:.2f} GB on the host, and {free / 1e9:.2f} GB are free"
        )


def dry_run(problem: Problem, ranks: int = 1) -> dict[str, Any]:
    """The resolved inputs and the memory per rank. The grid and the backend need not be those at hand."""
    backend = problem.backend if problem.backend != "auto" else "cpu" if gpu_problem() else "gpu"
    size = size_of(problem, backend == "gpu", ranks)
    return {
        "inputs": replace(problem, backend=backend, grid=show(size.lattice.grid)).inputs(),
        "lattice": list(size.lattice.dims),
        "local_lattice": list(size.lattice.local_dims),
        "ranks": math.prod(size.lattice.grid),
        "device_bytes_per_rank": size.device,
        "host_bytes_per_rank": size.host,
    }
