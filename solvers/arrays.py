"""The methods on NumPy arrays, with any matrix or SciPy LinearOperator."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from solvers.algebra import WORKING_EXPONENT
from solvers.array_space import ArraySpace, ArrayVector, Matrix
from solvers.checks import InputError
from solvers.registry import METHODS
from solvers.request import Request
from solvers.result import NotConverged, Report
from solvers.solver import Progress, Solver


@dataclass(frozen=True, kw_only=True)
class ArraySolution(Report):
    x: NDArray[Any] = field(repr=False)
    """Shaped like b, or with shifts one row for each."""
    applications: tuple[int, ...] = ()


def solve(
    A: Any,
    b: ArrayLike,
    *,
    solver: str | Solver = "cg",
    guess: ArrayLike | None = None,
    shifts: Iterable[float] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> ArraySolution:
    """Solve A x = b, or (A + shift) x = b for each shift. The rows of a matrix b are solved together.

    A is a matrix or a LinearOperator, and for CG Hermitian and positive. `settings` are the solver's options;
    with shifts, `tol` may be a list. Raises NotConverged on failure.
    """
    request = Request.checked(METHODS, solver, shifts, settings)
    b = np.asarray(b)
    if not 1 <= b.ndim <= 2 - (shifts is not None) or not b.size or tuple(A.shape) != (b.shape[-1],) * 2:
        raise InputError(f"an operator of shape {A.shape} does not fit a source of shape {b.shape}")
    if guess is not None and np.shape(guess) != b.shape:
        raise InputError(f"the guess has the shape {np.shape(guess)}, and the source {b.shape}")
    least = np.complex128 if np.iscomplexobj(np.asarray(guess)) else np.float64
    space = ArraySpace(b.shape[-1], np.result_type(A.dtype, b.dtype, least))
    # A power of two brings any b into the range of single precision without changing a bit.
    largest = np.abs(np.atleast_2d(b)).max(axis=1, keepdims=True)
    exponents = np.frexp(largest)[1] - WORKING_EXPONENT

    def scaled(name: str, values: ArrayLike, by: NDArray[Any]) -> NDArray[Any]:
        if not np.isfinite(values).all():
            raise InputError(f"the {name} has entries that are not finite")
        rows = np.ascontiguousarray(np.atleast_2d(values), space.dtype)
        return np.ldexp(rows.view(np.float64), by).view(space.dtype)

    request.require_no_shifts_with(guess)
    source = ArrayVector(space, scaled("source", b, -exponents))
    start = None if guess is None else ArrayVector(space, scaled("guess", guess, -exponents) * (largest > 0))
    inverse = request.solver.bind(Matrix(A, space, hermitian=request.solver.needs_hermitian))
    space.applications.clear()
    vectors, report = request.run(inverse, source, [] if start is None else [start], progress)
    rows = space.stack(vectors).values
    rows = np.ascontiguousarray(rows if space.dtype.kind == "c" else rows.real)
    x = np.ldexp(rows.view(np.float64), exponents).view(space.dtype)
    solution = ArraySolution(
        **report.summary(),
        x=x.reshape(b.shape) if shifts is None else x,
        applications=(space.applications[0],),
    )
    if not solution.converged:
        raise NotConverged(solution)
    return solution
