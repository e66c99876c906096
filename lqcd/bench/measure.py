"""Timing the benchmark problems."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

import numpy as np

from lqcd.bench.baseline import time_scipy
from lqcd.bench.cases import LIGHT, QUDA, Case
from lqcd.bench.results import FORMAT
from lqcd.bench.traffic import solve_bytes
from lqcd.device.backend import Backend, Task, Together
from lqcd.fields.gauge import GaugeField
from lqcd.geometry.world import ALONE
from lqcd.io import load_gauge
from lqcd.measure.sources import gaussian, noise
from lqcd.problems import provenance
from lqcd.problems.problem import BUILT_IN_GAUGE
from lqcd.reference import Reference
from lqcd.solving.solve import Solution, attempt
from lqcd.wilson.dirac import Dirac, Doublet, WilsonOperator
from solvers import CG
from solvers.system import PERIOD

_COPY_BYTES = 1 << 30


def run_cases(
    cases: Sequence[Case], backend: Backend, starting: Callable[[Case], object]
) -> list[dict[str, Any]]:
    field = lru_cache(maxsize=1)(lambda tile: load_gauge(BUILT_IN_GAUGE, tile=tile, comm=ALONE))
    scipy = lru_cache(maxsize=1)(lambda: _scipy_baseline(field(1)))
    results = []
    for case in cases:
        starting(case)
        result = measure(case, field(case.tile), backend)
        baseline = None
        if backend.name == "gpu" and case.quda is not None:
            baseline = {"name": "QUDA", "iterations": case.quda[0], "seconds": case.quda[1]}
        elif backend.name == "cpu" and (case.couplings, case.tile, case.sources) == (LIGHT, 1, 1):
            baseline = scipy()
        results.append(result | {"baseline": baseline})
    return results


def describe_run(results: Iterable[dict[str, Any]], backend: Backend) -> dict[str, Any]:
    rated = []
    for result in results:
        baseline = result.get("baseline")
        speedup = baseline["seconds"] / result["seconds"] if baseline and result["converged"] else None
        rated.append(result | {"baseline": baseline, "speedup": speedup})
    return {
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "code": provenance.code(),
        "environment": provenance.environment(backend, ALONE, None),
        "quda": QUDA if backend.name == "gpu" else None,
        "copy_gigabytes_per_second": _copy_rate(backend) if backend.name == "gpu" else None,
        "results": rated,
    }


def measure(case: Case, gauge: GaugeField, backend: Backend) -> dict[str, Any]:
    operator = _operator(case, gauge, backend)
    source = (
        np.stack([noise(operator, seed) for seed in range(case.sources)])
        if case.sources > 1
        else noise(operator)
    )
    solution, times = time_solves(operator, source, case.settings, case.repeats)
    result = describe_timing(case.name, gauge, solution, times)
    options = CG(**{name: value for name, value in case.settings.items() if name != "shifts"})
    return result | {
        "gigabytes_per_second": solve_bytes(operator, options, solution) / result["seconds"] / 1e9
    }


def time_solves(
    operator: WilsonOperator, source: Any, settings: Mapping[str, Any], repeats: int
) -> tuple[Solution, list[float]]:
    """After a short one to warm up."""
    attempt(operator, source, **{**settings, "maxiter": PERIOD})
    solutions = [replace(attempt(operator, source, **settings), x=None) for _ in range(repeats)]
    return solutions[-1], [solution.seconds for solution in solutions]


def describe_timing(name: str, gauge: GaugeField, solution: Solution, times: list[float]) -> dict[str, Any]:
    seconds = statistics.median(times)
    return {
        "name": name,
        "lattice": list(gauge.lattice.dims),
        "converged": solution.converged,
        "stop_reason": solution.stop_reason,
        "true_residual": solution.true_residual,
        "iterations": solution.iterations,
        "seconds": seconds,
        "all_seconds": times,
        "microseconds_per_iteration": 1e6 * seconds / solution.iterations,
        "nanoseconds_per_site_iteration": 1e9 * seconds / solution.iterations / gauge.lattice.volume,
        "gigabytes_per_second": None,
    }


def _operator(case: Case, gauge: GaugeField, backend: Backend) -> WilsonOperator:
    if case.links_32:
        gauge = GaugeField(gauge.links.astype(np.complex64))
    if case.looped:
        gauge = GaugeField.adopt(gauge.links, replace(gauge.lattice, looped=case.looped))
    kind = Doublet if "mubar" in case.couplings else Dirac
    return kind(gauge, backend=backend, transport=case.transport, **case.couplings)


def _scipy_baseline(gauge: GaugeField) -> dict[str, Any]:
    reference = Reference(gauge.links, LIGHT["kappa"], LIGHT["csw"], 2 * LIGHT["kappa"] * LIGHT["mu"])
    return time_scipy(reference, gaussian(gauge.lattice, (), 0), CG.tol)


def _copy_rate(backend: Backend, copies: int = 20) -> float:
    """Bytes read and written, which is the ceiling for the solver's kernels."""
    source, target = (backend.allocate(_COPY_BYTES) for _ in range(2))
    copy = partial(backend.copy, target, source)
    copy()
    return 2 * copies * _COPY_BYTES / device_seconds(backend, Together([copy] * copies)) / 1e9


def device_seconds(backend: Backend, work: Task) -> float:
    backend.synchronise()
    start = time.perf_counter()
    work()
    backend.synchronise()
    return time.perf_counter() - start
