"""What comes before a solve: the solver's set-up, and finding how many sources fit in memory at once."""

import time
from dataclasses import replace
from typing import Any

from lqcd.multigrid.solver import Multigrid
from lqcd.solving.even_odd import Binding
from lqcd.solving.memory import Job
from lqcd.wilson.dirac import WilsonOperator
from lqcd.wilson.room import free_bytes, require_memory
from solvers import registry
from solvers.cg.solver import CG
from solvers.request import Request
from solvers.solver import SetupProgress, Solver, silent

METHODS = registry.METHODS.plus(mg=Multigrid)

_USABLE_SHARE = 0.95  # of the free memory: an allocator's blocks do not fit together exactly
_AMPLE_VECTORS = 4096  # with room for so many for each source, nothing needs counting


def prepare(
    operator: WilsonOperator, solver: str | Solver, progress: SetupProgress = silent, **settings: Any
) -> Solver:
    """Do a solver's set-up now, and return it with that. It then serves other masses and fields too.

    `progress(activity, fraction)` is called now and then.
    """
    request = Request.checked(METHODS, solver, None, settings)
    if type(request.solver) is CG:
        return request.solver
    with operator.space.lock:
        system = "qpqm" if request.solver.needs_hermitian else "full"
        prepared = Preparation(operator, request, system, 1, False, progress).binding.solver
    return replace(prepared, tol=request.solver.tol, maxiter=request.solver.maxiter)


def require_room_for(job: Job, backend: Any, held: int = 0, beside: int = 0) -> None:
    """`held` is the part of the job's memory that is taken already, and `beside` what else must fit."""

    def needed(solver: Solver) -> int:
        return replace(job, request=replace(job.request, solver=solver)).footprint().peak - held + beside

    free, solver = free_bytes(job.lattice, backend), job.request.solver
    if needed(solver) > free:
        smaller = (
            each for each in job.footprint().solver.smaller() if needed(replace(solver, **each)) <= free
        )
        fitting = ", ".join(f"{name}={value}" for name, value in next(smaller, {}).items())
        require_memory(
            needed(solver), job.lattice, backend, f"; it would fit with {fitting}" if fitting else ""
        )


class Preparation:
    """An operator keeps the last set-up, so a second solve by the same method does not repeat it."""

    def __init__(
        self,
        operator: WilsonOperator,
        request: Request,
        system: str,
        sources: int,
        has_guess: bool,
        progress: SetupProgress = silent,
    ) -> None:
        self._stencil = stencil = operator.schur.stencil
        self._backend, solver = stencil.domain.backend, _without_limits(request.solver)
        exact = stencil.coefficients.links("double").reals == 12
        self._job = Job(
            operator.lattice, stencil.couplings, self._backend.name, request, system, 1, has_guess, exact
        )
        is_plain_cg = type(solver) is CG
        if is_plain_cg:
            self.binding, self.solver_seconds = Binding(stencil, solver), 0.0
        else:
            start = time.perf_counter()
            self.binding = self._bind(operator, solver, progress)
            self.binding.inverses(system)
            self._backend.synchronise()
            self.solver_seconds = time.perf_counter() - start
        kept, shifts = stencil.space.workspace, len(request.shifts or ())
        has_fields = is_plain_cg and kept is not None and kept.latest_shape == (sources, shifts)
        del kept
        self.batch_size = (
            sources if has_fields or self._is_ample(sources + shifts) else self._batch_size(sources)
        )

    def _bind(self, operator: WilsonOperator, solver: Solver, progress: SetupProgress) -> Binding:
        if operator.last_setup is None or solver not in (
            operator.last_setup[0],
            operator.last_setup[1].solver,
        ):
            operator.last_setup = None
            self._stencil.space.release()
            if solver == solver.unprepared() and not self._is_ample(1):
                require_room_for(self._job, self._backend, self._job.footprint().operator)
            operator.last_setup = solver, Binding(self._stencil, solver, progress)
        return operator.last_setup[1]

    def _is_ample(self, count: int) -> bool:
        vector = self._stencil.space.source_bytes("double")
        return _AMPLE_VECTORS * count * vector < free_bytes(self._job.lattice, self._backend)

    def _batch_size(self, sources: int) -> int:
        """All the sources, or the fewest equal batches that fit."""
        self._stencil.space.workspace = None
        free = free_bytes(self._job.lattice, self._backend)
        for size in sorted({-(-sources // batches) for batches in range(1, sources + 1)}, reverse=True):
            needed = replace(self._job, sources=size).footprint().solving
            if needed <= _USABLE_SHARE * free:
                return size
        require_memory(needed, self._job.lattice, self._backend)
        return 1


def _without_limits(solver: Solver) -> Solver:
    return replace(solver, tol=Solver.tol, maxiter=Solver.maxiter)
