"""The memory that a `Problem` needs on each rank, from the header of its gauge file alone."""

import math
from dataclasses import dataclass, replace
from typing import Any

import psutil

from lqcd.device import gpu_problem
from lqcd.device.backend import Backend
from lqcd.errors import InputError
from lqcd.fields.domain import GAUGE_SITE_BYTES, require_even_extents
from lqcd.geometry.lattice import AXES, Lattice, check_grid, checked_extents, choose_grid, show
from lqcd.geometry.world import World
from lqcd.io import open_gauge
from lqcd.io.spinors import count_spinors
from lqcd.problems.problem import Problem
from lqcd.problems.settings import GENERATED_SOURCES
from lqcd.solving.memory import Job
from lqcd.solving.preparing import METHODS, require_room_for
from solvers import checks
from solvers.plugins import blaming
from solvers.request import Request

_SPINOR_SITE_BYTES = 192


@dataclass(frozen=True)
class Size:
    job: Job
    """The work of the device, with all the sources in one batch."""
    host: int
    """The bytes that the gauge field, the sources and the solutions take on the host."""


def size_of(problem: Problem, backend: str, ranks: int) -> Size:
    header = open_gauge(problem.gauge_path, lattice=problem.file_extents)
    dims = tuple(extent * problem.tile for extent in header.dims)
    require_even_extents(dims)
    checked_extents(dims, "the tiled lattice does not fit in memory: its extents")
    grid = problem.grid_extents or choose_grid(dims, ranks)
    check_grid(dims, grid)
    lattice, flavours = Lattice(dims, grid), 1 + problem.doublet
    is_file = problem.source not in GENERATED_SOURCES
    sources = max(1, count_spinors(problem.source) // flavours) if is_file else 1
    sources = 12 * flavours if problem.source == "point" else sources
    _check_source(problem, dims, sources)
    request = Request.checked(METHODS, problem.method, problem.shifts, {})
    has_guess = problem.guess is not None and count_spinors(problem.guess) > 0
    job = Job(
        lattice, problem.couplings, backend, request, problem.system, sources, has_guess, header.bits == 64
    )
    solutions = len(problem.shifts or ()) or sources * (len(problem.masses) or 1)
    spinors = flavours * (sources + solutions * (1 + has_guess))
    spinors_and_staging = spinors + (backend == "gpu") / 2  # a GPU stages one parity on the host
    return Size(
        job, int(lattice.local_volume * (GAUGE_SITE_BYTES + spinors_and_staging * _SPINOR_SITE_BYTES))
    )


def _check_source(problem: Problem, dims: tuple[int, ...], sources: int) -> None:
    """Refuse a source that does not fit the lattice or the shifts, without building it."""
    for axis, coordinate, extent in zip(AXES, problem.source_site or (), dims, strict=False):
        checks.integer(f"the {axis} of --source-site", coordinate, 0, extent - 1)
    checks.integer("--source-time", problem.source_time or 0, 0, dims[3] - 1)
    if problem.shifts and sources > 1:
        raise InputError(f"--shifts takes a single source, and {problem.source} holds {sources}")


def require_room(problem: Problem, backend: Backend, world: World) -> None:
    size = size_of(problem, backend.name, world.size)
    lattice = Lattice.split(size.job.lattice.dims, world, size.job.lattice.grid)
    if size.host > (free := min(world.gather(psutil.virtual_memory().available // world.node.size))):
        raise InputError(
            f"the lattice {show(lattice.dims)} does not fit in memory: each rank needs "
            f"{size.host / 1e9:.2f} GB on the host, and {free / 1e9:.2f} GB are free"
        )
    job = replace(size.job, lattice=lattice, sources=1)
    require_room_for(job, backend, beside=size.host * (backend.name == "cpu"))


def dry_run(problem: Problem, ranks: int = 1) -> dict[str, Any]:
    """The resolved inputs and the memory per rank. The grid and the backend need not be those at hand."""
    backend = problem.backend if problem.backend != "auto" else "cpu" if gpu_problem() else "gpu"
    size = size_of(problem, backend, ranks)
    with blaming(METHODS.plugin_files(size.job.request.solver)):
        lattice, footprint = size.job.lattice, size.job.footprint()
    return {
        "inputs": replace(
            problem.solved_by(footprint.solver), backend=backend, grid=show(lattice.grid)
        ).inputs(),
        "lattice": list(lattice.dims),
        "local_lattice": list(lattice.local_dims),
        "ranks": math.prod(lattice.grid),
        "device_bytes_per_rank": footprint.peak,
        "host_bytes_per_rank": size.host,
    }
