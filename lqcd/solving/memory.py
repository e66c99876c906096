"""The memory that a solve needs on each rank's device, from running it on a backend that only counts."""

from contextvars import Context
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from lqcd.device.rehearsal import Rehearsal
from lqcd.geometry.lattice import Lattice
from lqcd.multigrid.solver import Multigrid
from lqcd.solving.even_odd import Binding, first_operator
from lqcd.wilson.couplings import Couplings
from lqcd.wilson.room import rehearse_coefficients
from lqcd.wilson.stencil import Stencil
from solvers.deflation import DeflatedCG
from solvers.lanczos import Eigenpairs, vectors_needed
from solvers.polynomial import Polynomial
from solvers.request import Request
from solvers.solver import Solver
from solvers.spaces import Operator

AnySolver = TypeVar("AnySolver", bound=Solver)


@dataclass(frozen=True)
class Footprint:
    """The memory of a solve on one rank's device, in bytes."""

    operator: int
    """What the operator holds once it is built."""
    prepared: int
    """What it and the solver hold after the solver's set-up."""
    setup_peak: int
    solving: int
    """The most that a solve adds to `prepared`."""
    solver: Solver
    """The solver, with the options that it chose for this lattice."""

    @property
    def peak(self) -> int:
        return max(self.setup_peak, self.prepared + self.solving)


@dataclass(frozen=True)
class Job:
    """All that the memory of a solve depends on."""

    lattice: Lattice
    couplings: Couplings
    backend: str
    request: Request
    system: str
    sources: int = 1
    has_guess: bool = False
    exactly_unitary: bool = True

    def __hash__(self) -> int:
        return hash((self.lattice, self.system, self.sources))  # a plug-in's options need not be hashable

    def footprint(self) -> Footprint:
        solver = replace(self.request.solver.unprepared(), tol=Solver.tol, maxiter=Solver.maxiter)
        shifts = rehearsed_shifts(len(self.request.shifts or ()))
        job = replace(self, request=Request(solver, shifts, (solver.tol,) * len(shifts or [0])))
        return Context().run(_rehearse, job)  # in an empty context, no meter counts its kernels as work


def rehearsed_shifts(count: int) -> tuple[float, ...] | None:
    """Those that take the most memory. Multigrid gets the first, and leaves all the others to CG."""
    return (0.0, *[1e6] * (count - 1)) if count else None


@lru_cache(maxsize=256)
def _rehearse(job: Job) -> Footprint:
    coefficients = rehearse_coefficients(job.lattice, job.couplings, job.backend, job.exactly_unitary)
    stencil, counter = Stencil(coefficients, job.couplings), coefficients.domain.backend
    assert isinstance(counter, Rehearsal)
    operator, A = counter.held, first_operator(stencil, job.request.solver)
    solver = job.request.solver.fitted(A)
    binding = Binding(stencil, abridged(solver, A))
    binding.inverses(job.system)
    prepared, setup_peak = counter.held, counter.peak
    counter.peak = prepared
    b, guess = (
        [stencil.space.empty(job.sources) for _ in range(n * (1 + (job.system == "full")))]
        for n in (1, job.has_guess)
    )
    binding.solve(
        job.system, replace(job.request, solver=binding.solver), b, [guess] if guess else [], None, attempts=1
    )
    stencil.space.release()
    return Footprint(operator, prepared, setup_peak, counter.peak - prepared, solver)


def abridged(solver: AnySolver, A: Operator) -> AnySolver:
    """A solver that takes the same memory in a few steps, since nothing converges in a rehearsal."""
    changes: dict[str, Any] = {name: abridged(inner, A) for name, inner in solver.nested.items()}
    if isinstance(solver, Polynomial):
        changes["maxiter"] = 3
    elif isinstance(solver, Multigrid):
        changes |= {"filter": min(solver.filter, 3), "rounds": min(solver.rounds, 1)}
        changes["maxiter"] = solver.restart
    elif isinstance(solver, DeflatedCG):
        basis = [
            A.at("single") @ A.space.zeros(1, "single") for _ in range(vectors_needed(A, solver.vectors))
        ]
        ones = np.ones(solver.vectors)
        solver = solver.with_modes(Eigenpairs(ones, basis[: solver.vectors], ones, 1.0, converged=True))
    return replace(solver, **changes)
