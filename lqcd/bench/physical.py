"""Timing multigrid on a thermalised field that is not tiled, and where its time goes."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lqcd.bench.cases import PHYSICAL, QUDA_MULTIGRID
from lqcd.bench.measure import describe_timing, device_seconds, time_solves
from lqcd.bench.traffic import schur_bytes
from lqcd.device.backend import Backend
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.heatbath import generate
from lqcd.geometry.lattice import Lattice
from lqcd.measure.sources import noise
from lqcd.solving.preparing import prepare
from lqcd.solving.solve import attempt
from lqcd.wilson.dirac import Dirac
from solvers.algebra import fused
from solvers.spaces import Operator, Vector

_REPEATS = 16


def thermalised(extent: int, seed: int, backend: Backend, sweep_done: Callable[[], object]) -> GaugeField:
    lattice = Lattice((extent, extent, extent, 2 * extent))
    return generate(lattice, backend, beta=6.0, sweeps=500, seed=seed, progress=sweep_done)


def time_multigrid(
    gauge: GaugeField, backend: Backend, couplings: dict[str, Any] = PHYSICAL
) -> Iterator[dict[str, Any]]:
    """One solve with its set-up and its levels; 12 sources and two other masses from that; and with halos."""
    name = "multigrid {}^3x{}".format(*gauge.lattice.dims[2:])
    first = Dirac(gauge, backend=backend, **couplings)
    source = noise(first)
    attempt(first, source, system="full", solver="mg", maxiter=1)  # compiles
    del first
    operator = Dirac(gauge, backend=backend, **couplings)
    start = time.perf_counter()
    solver = prepare(operator, "mg")
    setup_seconds, settings = time.perf_counter() - start, {"system": "full", "solver": solver}
    solution, times = time_solves(operator, source, settings, 5)
    result = describe_timing(name, gauge, solution, times) | {"setup_seconds": setup_seconds}
    cycles = operator.last_setup[1].inverses("full")[0].M
    cycles.hierarchy.adopt(cycles.hierarchy.vectors)
    result["refresh_seconds"] = device_seconds(backend, cycles.follow)
    result["levels"] = list(_levels(operator, cycles, solution.applications))
    is_quda_s = backend.name == "gpu" and (gauge.lattice.dims, couplings) == ((32, 32, 32, 64), PHYSICAL)
    yield result | {"baseline": QUDA_MULTIGRID if is_quda_s else None}
    stack = np.stack([noise(operator, seed) for seed in range(12)])
    yield describe_timing(f"{name}, 12 sources", gauge, *time_solves(operator, stack, settings, 2))
    for mu in (0.0005, 0.004):
        yield describe_timing(
            f"{name}, mu {mu}", gauge, *time_solves(operator.with_mu(mu), source, settings, 3)
        )
    del operator, solver, settings, cycles, stack
    looped = GaugeField.adopt(gauge.links, replace(gauge.lattice, looped=(0, 1, 2, 3)))
    for transport in ("ipc", "nccl") if backend.name == "gpu" else ():
        with suppress(InputError):  # NCCL need not be installed
            with_halos = Dirac(looped, backend=backend, transport=transport, **couplings)
            timing = time_solves(with_halos, source, {"system": "full", "solver": "mg"}, 3)
            yield describe_timing(f"{name}, halos by {transport}", gauge, *timing)


@fused
def _repeated(A: Operator, v: Vector) -> Vector:
    for _ in range(_REPEATS):
        v = A @ v
    return v


def _levels(operator: Dirac, cycles: Any, applications: tuple[int, ...]) -> Iterator[dict[str, Any]]:
    """Each level's even-odd operator, timed by itself, and the bytes of its matrices and vectors."""
    levels = [(cycles.fine.at("half"), operator.lattice, schur_bytes(operator, "half"))]
    levels += [(A, A.level.lattice, sum(hop.octets.nbytes for hop in A.hops)) for A in cycles.operators]
    if cycles.dense:
        levels[-1] = cycles.dense, levels[-1][1], cycles.dense.nbytes
    for (A, lattice, size), count in zip(levels, applications, strict=True):
        work = partial(_repeated, A, A.space.noise(0).at("half"))
        seconds = min(device_seconds(A.space.backend, work) for _ in range(3)) / _REPEATS
        yield {
            "lattice": list(lattice.dims),
            "applications": count,
            "seconds": count * seconds,
            "gigabytes_per_second": size / seconds / 1e9,
        }
