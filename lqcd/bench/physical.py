"""Timing multigrid on thermalised fields that are not tiled, and where its time goes."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lqcd.bench.cases import HEAVIER_MU, PhysicalCase
from lqcd.bench.measure import describe_timing, device_seconds, time_solves
from lqcd.device.backend import Backend
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.fusion.traffic import metered
from lqcd.gauge.heatbath import generate
from lqcd.geometry.lattice import Lattice
from lqcd.measure.sources import noise
from lqcd.multigrid.coarse.operator import CoarseSchur
from lqcd.multigrid.inverse import MultigridInverse
from lqcd.multigrid.preconditioner import Preconditioner
from lqcd.solving.preparing import prepare
from lqcd.solving.solve import attempt
from lqcd.wilson.dirac import Dirac
from solvers.algebra import fused
from solvers.spaces import Operator, Vector

Row = dict[str, Any]

_REPEATS = 16


def thermalised(
    case: PhysicalCase, seed: int, backend: Backend, sweep_done: Callable[[], object]
) -> GaugeField:
    lattice = Lattice((case.extent, case.extent, case.extent, 2 * case.extent))
    field = generate(lattice, backend, beta=case.beta, sweeps=case.sweeps, seed=seed, progress=sweep_done)
    return GaugeField.adopt(backend.to_host(field.links), lattice)  # on the host, as if it came from a file


def time_multigrid(case: PhysicalCase, gauge: GaugeField, backend: Backend) -> Iterator[Row]:
    """One solve with its set-up and its levels, and then the solves that differ from it in one way."""
    name = "{} {}^3x{}".format(case.name, *gauge.lattice.dims[2:])
    operator = Dirac(gauge, backend=backend, **case.couplings)
    source = noise(operator)
    attempt(operator, source, system="full", solver="mg", filter=3, rounds=1, maxiter=1)  # compiles
    del operator
    gc.collect()  # an operator and its compiled code refer to each other
    backend.release_cached_memory()

    operator, start = Dirac(gauge, backend=backend, **case.couplings), time.perf_counter()
    solver = prepare(operator, "mg")
    cycle = _cycle_of(solver.bind(operator.schur))
    backend.synchronise()
    setup_seconds = time.perf_counter() - start

    def timed(variant: str, operator: Dirac, source: Any, repeats: int = 3, **changes: Any) -> Row:
        solution, times = time_solves(
            operator, source, {"system": "full", "solver": solver, **changes}, repeats
        )
        return describe_timing(name + variant, gauge, solution, times) | {
            "applications": list(solution.applications)
        }

    first = timed("", operator, source)
    first |= {"setup_seconds": setup_seconds, "device_gigabytes": _device_gigabytes(backend)}
    first["refresh_seconds"] = statistics.median(
        device_seconds(backend, partial(_as_on_a_new_field, cycle)) for _ in range(3)
    )
    first["levels"] = list(_levels(cycle, first["applications"]))
    yield first | {"baseline": case.quda if backend.name == "gpu" else None}
    del cycle
    if case.is_thorough:
        yield timed(", 12 sources", operator, np.stack([noise(operator, seed) for seed in range(12)]), 2)
    operator.space.release()
    yield timed(", dense=0", operator, source, solver=replace(solver, dense=0))  # type: ignore[call-arg]
    operator = operator.with_mu(HEAVIER_MU)
    yield timed(f", mu {HEAVIER_MU}", operator, source)
    if case.is_thorough and backend.name == "gpu":
        looped = GaugeField.adopt(gauge.links, replace(gauge.lattice, looped=(0, 1, 2, 3)))
        for transport in ("ipc", "nccl"):
            with suppress(InputError):  # NCCL need not be installed
                operator = Dirac(looped, backend=backend, transport=transport, **case.couplings)
                yield timed(f", halos by {transport}", operator, source, solver="mg")


def _cycle_of(inverse: object) -> Preconditioner:
    assert isinstance(inverse, MultigridInverse)
    return inverse.M


def _as_on_a_new_field(cycle: Preconditioner) -> None:
    cycle.hierarchy.adopt(cycle.hierarchy.stacks, are_similar=True)
    cycle.follow()


def _device_gigabytes(backend: Backend) -> float | None:
    """All that is taken on the card. CuPy's pool keeps what it was given, so this is the peak so far."""
    if backend.name != "gpu":
        return None
    free, total = backend.xp.cuda.runtime.memGetInfo()
    return (total - free) / 1e9


@fused
def _repeated(A: Operator, v: Vector) -> Vector:
    for _ in range(_REPEATS):
        v = A @ v
    return v


def _levels(cycle: Preconditioner, applications: list[int]) -> Iterator[Row]:
    """Each level's even-odd operator, timed by itself. On the last level that stands in for its inverse."""
    hierarchy = cycle.hierarchy
    operators = [cycle.fine.at("half"), *map(CoarseSchur, cycle.parts.coarse.operators)]
    lattices = [hierarchy.domain.lattice, *(level.lattice for level in hierarchy.levels)]
    for A, lattice, count in zip(operators, lattices, applications, strict=True):
        work = partial(_repeated, A, A.space.noise(0).at("half"))
        with metered() as meter:
            work()
        seconds = min(device_seconds(hierarchy.domain.backend, work) for _ in range(3))
        yield {
            "lattice": list(lattice.dims),
            "applications": count,
            "seconds": count * seconds / _REPEATS,
            "gigabytes_per_second": meter.bytes / seconds / 1e9,
        }
