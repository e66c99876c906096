"""Solving with an operator: from the caller's arrays to fields and back, around the methods of `solvers`.

`seconds` runs from the source in the caller's memory to the solution there. It leaves out only what a
second solve of the same kind would not repeat: compiling, allocating fields and capturing graphs.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lqcd.backends.base import Array
from lqcd.dirac import Operator, as_spinors, in_kind, workspace_of
from lqcd.errors import InputError, as_input_error
from lqcd.fusion.trace import EVEN, ODD, Hop, TracedState
from lqcd.memory import free_bytes, require_memory
from lqcd.operators import even_part, full, schur
from lqcd.transfer import zeros_in_background
from lqcd.workspace import Workspace
from solvers.cg import Progress, run_cg
from solvers.request import Request
from solvers.result import Indefinite, NotConverged, Report

SYSTEMS = ("qpqm", "full")

_PROBE = 2.0**600  # one of |b| times this, |b| and |b| over this has a square that a double can hold
_WORKING_NORM_EXPONENT = 16  # residuals down to 1e-17 |b| then have squares that a float can hold
_FULL_ATTEMPTS = 3

_QPQM_FIELDS = {"source": {ODD: "b"}, "solution": {ODD: "x"}}
_FULL_FIELDS = {"source": {EVEN: "b_even", ODD: "b_odd"}, "solution": {EVEN: "x_even", ODD: "x_odd"}}
_FULL_NAMES = {name: name for name in ("b", "x", "b_even", "b_odd", "x_even", "x_odd")}


@dataclass(frozen=True, kw_only=True)
class Solution(Report):
    x: Array = field(repr=False)
    """Shaped like the source, and with shifts after an axis for them."""
    seconds: float
    setup_seconds: float


def solve(
    operator: Operator,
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
    solution = attempt(operator, source, system=system, shifts=shifts, progress=progress, **settings)
    if not solution.converged:
        raise NotConverged(solution)
    return solution


def attempt(
    operator: Operator,
    source: Array,
    *,
    system: str = "qpqm",
    shifts: Iterable[float] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Solution:
    """`solve` for callers that report a failure themselves."""
    start = time.perf_counter()
    request = as_input_error(Request.checked, shifts, settings)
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
    result = _ready(backend.xp.zeros(shape, np.complex128)) if on_device else zeros_in_background(shape)
    reports = []
    for first in range(0, len(sources), size):
        batch = _Batch(workspace_of(operator, size, count), sources[first : first + size], system == "full")
        setup_seconds -= batch.workspace.setup_seconds
        reports.append(batch.solve(request, progress))
        batch.save(request, result()[first:])
        setup_seconds += batch.workspace.setup_seconds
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


def _check_system(operator: Operator, system: str, request: Request, stacked: bool) -> None:
    if system not in SYSTEMS:
        raise InputError(f"system must be one of {', '.join(SYSTEMS)}, not {system!r}")
    if request.shifts is not None and (system == "full" or stacked):
        raise InputError("shifts apply only to the system qpqm with a single source")
    if system == "full" and operator._stencil.couplings.rho:
        raise InputError("rho applies only to the system qpqm: the full operator does not contain it")


def _batch_size(operator: Operator, request: Request, sources: int, shifts: int, is_full: bool) -> int:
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


def _measure(s: TracedState) -> None:
    shrunk, grown = (1 / _PROBE) * s.v, _PROBE * s.v
    s.shrunk_norm2, s.norm2, s.grown_norm2 = shrunk.dot(shrunk), s.v.dot(s.v), grown.dot(grown)


def _rescale(s: TracedState) -> None:
    s.v = s.factor * s.v


def _reduce_to_odd(s: TracedState) -> None:
    """b = gamma_5 (b_odd + H B^-1 b_even), scaled like Q. x is zero."""
    s.b = s.x.trace.hop(Hop("bare", ODD, exact=True, schur=True), even_part(s.x, s.b_even), s.b_odd)
    s.norm2 = s.b.dot(s.b)


def _reconstruct(s: TracedState) -> None:
    """The solution of M x = b from that of the odd system, and the norm of its residual."""
    s.x_odd = schur(s.x, dagger=True)
    s.x_even = even_part(s.x_odd, s.b_even)
    even = s.b_even - full(s.x_even, s.x_odd, EVEN)
    s.norm2 = even.dot(even)
    odd = s.b_odd - full(s.x_odd, s.x_even, ODD)
    s.norm2 += odd.dot(odd)


class _Batch:
    """Sources that are solved together. Each is scaled by a power of two, which changes no digit."""

    def __init__(self, workspace: Workspace, sources: Array, is_full: bool) -> None:
        self.workspace, self._sources, self._is_full = workspace, sources, is_full
        self._names = _FULL_FIELDS if is_full else _QPQM_FIELDS
        self._factors: list[float] = []

    def solve(self, request: Request, progress: Progress | None) -> Report:
        workspace = self.workspace
        norms = self._load()
        workspace.backend.zero(workspace.solutions.buffer)
        try:
            if self._is_full:
                return self._solve_full(request, norms, progress)
            return request.run(workspace, progress, len(self._sources))
        except Indefinite as error:
            raise InputError(str(error)) from None

    def save(self, request: Request, result: Array) -> None:
        workspace, flavours = self.workspace, self.workspace.batch.flavours
        places = request.places if request.shifts else range(len(self._sources))
        for row, place in enumerate(places):
            factor = 1 / self._factors[0 if request.shifts else place]
            for parity, name in self._names["solution"].items():
                held = workspace.solutions if request.shifts else workspace.field(name)
                for flavour in range(flavours):
                    workspace.transfer.save(
                        held, place * flavours + flavour, factor, result[row, flavour], parity
                    )

    def _load(self) -> list[float]:
        """Returns the norms of the scaled sources."""
        workspace, names = self.workspace, self._names["source"]
        columns = [spinor for source in self._sources for spinor in source]
        for parity, name in names.items():
            if len(columns) < workspace.batch.columns:
                workspace.backend.zero(workspace.field(name).buffer)
            for column, spinor in enumerate(columns):
                workspace.transfer.load(spinor, parity, workspace.field(name), column)
        parts = [workspace.run(_measure, {"v": name})[: len(self._sources)] for name in names.values()]
        scalings = [_scaling(source) for source in zip(*parts, strict=True)]
        self._factors = [factor for factor, _ in scalings]
        for name in names.values():
            workspace.run(_rescale, {"v": name}, [{"factor": factor} for factor in self._factors])
        return [norm for _, norm in scalings]

    def _solve_full(self, request: Request, norms: Sequence[float], progress: Progress | None) -> Report:
        """The two systems have the same residual but for rounding, so a second attempt is rare."""
        workspace, options = self.workspace, request.options
        scale = workspace.stencil.couplings.scale
        odd_norms = [
            math.sqrt(state["norm2"]) / scale for state in workspace.run(_reduce_to_odd, _FULL_NAMES)
        ]
        aims = [options.tol * norm / (odd or 1.0) for norm, odd in zip(norms, odd_norms, strict=False)]
        total: Report | None = None
        for retry in range(_FULL_ATTEMPTS):
            spent = max(outcome.iterations for outcome in total.outcomes) if total else 0
            limited = replace(options, maxiter=max(1, options.maxiter - spent))
            report = run_cg(workspace, limited, [aim / 2**retry for aim in aims], progress)
            total = total.followed_by(report) if total else report
            ends = zip(workspace.run(_reconstruct, _FULL_NAMES), norms, strict=False)
            residuals = [math.sqrt(state["norm2"]) / (norm or 1.0) for state, norm in ends]
            if not report.converged or max(residuals) <= options.tol:
                break
        assert total is not None
        outcomes = (
            outcome.judged(residual, options.tol)
            for outcome, residual in zip(total.outcomes, residuals, strict=True)
        )
        return replace(total, outcomes=tuple(outcomes))


def _scaling(parts: Sequence[Any]) -> tuple[float, float]:
    """The factor for a source, and its norm afterwards, from the measurements of its parities."""
    shrunk, plain, grown = (
        sum(part[name] for part in parts) for name in ("shrunk_norm2", "norm2", "grown_norm2")
    )
    if not math.isfinite(shrunk):
        raise InputError("the source contains NaN or infinity")
    norm2, probe = (
        (shrunk, 1 / _PROBE) if plain > 1e280 else (grown, _PROBE) if plain < 1e-280 else (plain, 1.0)
    )
    exponent = math.frexp(math.sqrt(norm2))[1] - round(math.log2(probe))
    factor = 2.0 ** max(-1000, min(1000, _WORKING_NORM_EXPONENT - exponent))
    return factor, math.sqrt(norm2) * (factor / probe) if norm2 else 0.0
