"""Solving with an operator: from the caller's arrays to fields and back, around the methods of `solvers`.

`seconds` runs from the source in the caller's memory to the solution there. It leaves out only what a
second solve of the same kind would not repeat: compiling, allocating fields and capturing graphs.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.fields.transfer import zeros_in_background
from lqcd.solving.memory import free_bytes, require_memory
from lqcd.solving.source_batch import SourceBatch
from lqcd.wilson.dirac import WilsonOperator, as_spinors, in_kind, workspace_of
from solvers.cg.request import Request
from solvers.cg.run import Progress
from solvers.result import NotConverged, Report

SYSTEMS = ("qpqm", "full")


@dataclass(frozen=True, kw_only=True)
class Solution(Report):
    x: Array = field(repr=False)
    """Shaped like the source, and with shifts after an axis for them."""
    seconds: float
    setup_seconds: float


def solve(
    operator: WilsonOperator,
    source: Array,
    *,
    system: str = "qpqm",
    shifts: Iterable[float] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Solution:
    """Solve (Q Q^dagger + shift) x = b on the odd sites, or with system="full", M x = b on all of them.

    `source` is a NumPy or CuPy array of `operator.shape`, or a stack of such, and x is of the same kind.
    `settings` are the fields of `solvers.CG`; with shifts, `tol` may give one tolerance for each.
    Raises NotConverged unless every true residual, recomputed in double, meets its tolerance.
    """
    with operator._stencil.domain.lock:
        solution = attempt(operator, source, system=system, shifts=shifts, progress=progress, **settings)
    if not solution.converged:
        raise NotConverged(solution)
    return solution


def attempt(
    operator: WilsonOperator,
    source: Array,
    *,
    system: str = "qpqm",
    shifts: Iterable[float] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Solution:
    """`solve` for callers that report a failure themselves."""
    start = time.perf_counter()
    request = Request.checked(shifts, settings)
    sources = as_spinors(operator, source, batched=True)
    stacked = np.ndim(source) > len(operator.shape)
    _check_system(operator, system, request, stacked)
    count = len(request.shifts or ())
    planning = time.perf_counter()
    size = _batch_size(operator, request, len(sources), count, system == "full")
    setup_seconds = time.perf_counter() - planning

    shape = (count or len(sources), *sources.shape[1:])
    backend = operator._stencil.domain.backend
    on_device = backend.asynchronous and not isinstance(sources, np.ndarray)
    reports = []
    for first in range(0, len(sources), size):
        workspace = workspace_of(operator, size, count)
        setup_seconds -= workspace.setup_seconds
        batch = SourceBatch(workspace, sources[first : first + size], system == "full")
        if first == 0:  # not sooner, or clearing it would slow the loading
            result = (
                _ready(backend.xp.zeros(shape, np.complex128)) if on_device else zeros_in_background(shape)
            )
        reports.append(batch.solve(request, progress))
        batch.save(request, result()[first:])
        setup_seconds += workspace.setup_seconds
    x = in_kind(result().reshape((*shape[: bool(count or stacked)], *operator.shape)), sources)
    backend.synchronise()

    return Solution(
        outcomes=tuple(outcome for report in reports for outcome in report.outcomes),
        iterations=sum(report.iterations for report in reports),
        history=reports[0].history,
        x=x,
        seconds=time.perf_counter() - start - setup_seconds,
        setup_seconds=setup_seconds,
    )


def _ready(array: Array) -> Callable[[], Array]:
    return lambda: array


def _check_system(operator: WilsonOperator, system: str, request: Request, stacked: bool) -> None:
    if system not in SYSTEMS:
        raise InputError(f"system must be one of {', '.join(SYSTEMS)}, not {system!r}")
    if request.shifts is not None and (system == "full" or stacked):
        raise InputError("shifts apply only to the system qpqm with a single source")
    if system == "full" and operator._stencil.couplings.rho:
        raise InputError("rho applies only to the system qpqm: the full operator does not contain it")


def _batch_size(operator: WilsonOperator, request: Request, sources: int, shifts: int, is_full: bool) -> int:
    """The sources to solve together: all, or the fewest equal batches that fit in memory."""
    kept = operator._workspace
    if kept is not None and (kept.batch.sources, kept.shifts) == (sources, shifts):
        return sources
    operator._workspace = kept = None
    backend = operator._stencil.domain.backend
    free = free_bytes(operator.lattice, backend)
    for batches in range(1, sources + 1):
        size = -(-sources // batches)
        needed = operator._footprint.working_set(request.options, size, shifts, is_full)
        if needed <= 0.95 * free:
            return size
    require_memory(needed, operator.lattice, backend)
    return 1
