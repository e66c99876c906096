"""Solving with an operator: from the caller's arrays to vectors and back, around the methods of `solvers`.

`seconds` runs from the source in the caller's memory to the solution there. It leaves out only what a
second solve of the same kind would not repeat: the solver's set-up, compiling, and capturing graphs.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.fusion.traffic import metered
from lqcd.multigrid.solver import Multigrid
from lqcd.solving.arrays import PARITIES, UserArrays
from lqcd.solving.even_odd import SYSTEMS, Parts
from lqcd.solving.preparing import METHODS, Preparation
from lqcd.solving.scaling import scale_factors
from lqcd.wilson.dirac import WilsonOperator
from lqcd.wilson.spinors import SpinorSpace
from lqcd.wilson.user_arrays import as_spinors, in_kind
from solvers import checks
from solvers.algebra import ratio
from solvers.request import Request
from solvers.result import NotConverged, Report
from solvers.solver import Progress, Solver
from solvers.spaces import Scalar

_OVERLAPPING_BATCH = 4
"""A multigrid solve is so short that its copies count. Batches of this size let most of them be hidden."""


@dataclass(frozen=True, kw_only=True)
class Solution(Report):
    x: Array = field(repr=False)
    """Shaped like the source, and with shifts after an axis for them."""
    seconds: float
    setup_seconds: float
    solver_setup_seconds: float = 0.0
    """The part of `setup_seconds` that went into near-null vectors, coarse operators or eigenvectors."""
    applications: tuple[int, ...] = ()
    """How often the even-odd operator of each level was applied to a source, the fine level first."""
    work: float = 0.0
    """The bytes that the solve's kernels moved, over those of one application of that operator in double."""


def solve(
    operator: WilsonOperator,
    source: Array,
    *,
    system: str = "qpqm",
    solver: str | Solver = "cg",
    guess: Array = None,
    shifts: Iterable[float] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Solution:
    """Solve (Q Q^dagger + shift) x = b on the odd sites, or with system="full", M x = b on all of them.

    `source` is a NumPy or CuPy array of `operator.shape`, or a stack of such, and x is of the same kind.
    `solver` is a name or an object, and `settings` are its options; with shifts, `tol` may give one tolerance
    for each. Raises NotConverged unless every true residual, recomputed in double, meets its tolerance.
    """
    request = Request.checked(METHODS, solver, shifts, settings)
    sources = as_spinors(source, operator.shape, may_stack=True)
    guesses = None if guess is None else as_spinors(guess, operator.shape, may_stack=True)
    stacked = np.ndim(source) > len(operator.shape)
    _check_system(operator, system, request, stacked)
    request.require_no_shifts_with(guess)
    if guesses is not None and guesses.shape != sources.shape:
        raise InputError(f"the guess must have the source's shape, {list(np.shape(source))}")
    space = operator.space
    with space.lock:
        start = time.perf_counter()
        ready = Preparation(operator, request, system, len(sources), guess is not None)
        planned, compiled, applied = time.perf_counter(), space.setup_seconds, space.applications.copy()
        rows = len(request.shifts or sources)
        arrays, reports = UserArrays(space, sources, rows, system), []
        size = ready.batch_size
        if arrays.is_staged and isinstance(request.solver, Multigrid) and size >= 2 * _OVERLAPPING_BATCH:
            size = _OVERLAPPING_BATCH
        with metered() as meter:
            for first in range(0, len(sources), size):
                parts = [
                    arrays.batch(first, size),
                    None if guesses is None else guesses[first : first + size],
                ]
                reports.append(
                    _solve_batch(space, ready, system, request, parts, arrays, first, size, progress)
                )
        x = in_kind(
            arrays.solutions().reshape((*[rows] * bool(request.shifts or stacked), *operator.shape)), sources
        )
        space.backend.synchronise()
        compiled, applied = space.setup_seconds - compiled, space.applications - applied
    solution = Solution(
        outcomes=tuple(outcome for report in reports for outcome in report.outcomes),
        iterations=sum(report.iterations for report in reports),
        history=reports[0].history,
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        x=x,
        seconds=time.perf_counter() - planned - compiled,
        setup_seconds=planned - start + compiled,
        solver_setup_seconds=ready.solver_seconds,
        applications=tuple(applied[level] for level in range(max(applied, default=0) + 1)),
        work=meter.bytes / operator.application_bytes,
    )
    if not solution.converged:
        raise NotConverged(solution)
    return solution


def attempt(operator: WilsonOperator, source: Array, **settings: Any) -> Solution:
    """`solve` for callers that report a failure themselves."""
    try:
        return solve(operator, source, **settings)
    except NotConverged as failure:
        if not isinstance(failure.solution, Solution):  # of a plug-in's own solve
            raise
        return failure.solution


def _check_system(operator: WilsonOperator, system: str, request: Request, stacked: bool) -> None:
    checks.choice("system", system, SYSTEMS)
    if request.shifts is not None and (system == "full" or stacked):
        raise InputError("shifts apply only to the system qpqm with a single source")
    if system == "full" and operator.couplings.rho:
        raise InputError("rho applies only to the system qpqm: the full operator does not contain it")


def _solve_batch(
    space: SpinorSpace,
    ready: Preparation,
    system: str,
    request: Request,
    arrays: list[Array],
    result: UserArrays,
    first: int,
    size: int,
    progress: Progress | None,
) -> Report:
    sources, guesses = arrays
    # Zeros fill up the last batch, so that it has the kernels of the others and gives the same bits.
    zeros = [np.zeros_like(sources[0])] * (size - len(sources)) if size > len(sources) else []
    b, factors = _load(space, [*sources, *zeros], system)
    for source, factor in zip(sources, factors, strict=False):
        if factor == 0 and any(space.domain.lattice.world.gather(bool(source.any()))):
            raise InputError(
                "a source lies on the even sites alone, which the system qpqm leaves out: "
                "solve the system full"
            )
    start = [] if guesses is None else [_load(space, [*guesses, *zeros], system, factors)[0]]
    count = len(sources)
    del sources, source, zeros, arrays[0]  # which may be a copy on the device
    if first == 0:  # not sooner, or clearing it would slow the loading
        result.begin()
    solutions, report = ready.binding.solve(system, request, b, start, progress)
    undoing = ratio(1.0, factors)
    for row, solution in enumerate(solutions, first):
        result.save(solution, row, count, undoing)
    outcomes = report.outcomes[: len(request.shifts or ()) or count]
    return replace(Report(**report.summary()), outcomes=outcomes)


def _load(space: SpinorSpace, spinors: Array, system: str, factors: Scalar = None) -> tuple[Parts, Scalar]:
    """Load and scale the sources, or else guesses, which take the `factors` of their sources."""
    parts: list[Any] = [space.load(spinors, parity) for parity in PARITIES[system]]
    own = scale_factors(parts, "source" if factors is None else "guess")
    factors = own if factors is None else factors
    return [factors * parts.pop(0) for _ in PARITIES[system]], factors
