"""The methods on NumPy arrays, with any SciPy LinearOperator.

The operator is applied in double. A lower precision is modelled by rounding each vector as it is stored.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from solvers.cg.request import Request
from solvers.cg.run import Progress
from solvers.result import NotConverged, Report
from solvers.system import LOG_LENGTH, LOGS, PERIOD, Method, Snapshot, Status

_NUMBERS_PER_SCALE = 24  # as in a spinor


@dataclass(frozen=True)
class _Vector:
    values: NDArray[Any]

    __array_ufunc__ = None  # a NumPy scalar times this is then this class's business

    def __add__(self, other: "_Vector") -> "_Vector":
        return _Vector(self.values + other.values)

    def __sub__(self, other: "_Vector") -> "_Vector":
        return _Vector(self.values - other.values)

    def __rmul__(self, factor: float) -> "_Vector":
        return _Vector(factor * self.values)

    def dot(self, other: "_Vector") -> np.float64:
        return np.vdot(self.values, other.values).real


@dataclass(frozen=True)
class _Shifted:
    operator: Any
    shift: float

    def __matmul__(self, vector: _Vector) -> _Vector:
        return _Vector(self.operator @ vector.values + self.shift * vector.values)


class _Ring(list[float]):
    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(int(index) % len(self), float(value))


def _rounded(values: NDArray[Any], storage: str) -> NDArray[Any]:
    if storage == "double":
        return values
    reals = values.view(np.float64)
    if storage == "single":
        return reals.astype(np.float32).astype(np.float64).view(values.dtype)
    largest = np.maximum.reduceat(np.abs(reals), np.arange(0, reals.size, _NUMBERS_PER_SCALE))
    unit = np.repeat(np.maximum(largest, 1e-300) / 32767, _NUMBERS_PER_SCALE)[: reals.size]
    return (np.rint(reals / unit) * unit).view(values.dtype)


class _State:
    def __init__(self, method: Method, storage: str, b: NDArray[Any], solutions: NDArray[Any]) -> None:
        vars(self).update(
            dict.fromkeys(("status", *method.scalars), np.float64(0)),
            **dict.fromkeys(method.vectors, _Vector(np.zeros_like(b))),
            **{name: _Ring([0.0] * LOG_LENGTH) for name in LOGS},
            b=_Vector(b),
            _storage=storage,
            _solutions=solutions,
            _directions=np.zeros((method.shift_count, b.size), b.dtype),
        )

    def __getattr__(self, name: str) -> Any:
        if name != "x":
            raise AttributeError(f"the state has no {name!r}: declare it in the Recurrence")
        return _Vector(self._solutions[0].copy())

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "x":
            self._solutions[0] = value.values
        elif isinstance(getattr(self, name), _Vector):
            vars(self)[name] = _Vector(_rounded(value.values, self._storage))
        else:
            vars(self)[name] = np.float64(value)

    def fan_out(
        self, r: _Vector, zetas: Sequence[float], betas: Sequence[float], alphas: Sequence[float]
    ) -> None:
        for x, p, zeta, beta, alpha in zip(
            self._solutions, self._directions, zetas, betas, alphas, strict=True
        ):
            if alpha != 0:
                p[:] = _rounded(zeta * r.values + beta * p, self._storage)
                x += alpha * p


@dataclass(frozen=True)
class _ArraySystem:
    operator: Any
    b: NDArray[Any]
    solutions: NDArray[Any]

    def cycles(
        self,
        method: Method,
        storage: str,
        start: Sequence[Mapping[str, float]],
        shift: float,
        solution: int | None,
    ) -> Iterator[Sequence[Snapshot]]:
        A = _Shifted(self.operator, shift)
        s = _State(method, storage, self.b, self.solutions[solution:])
        for name, value in start[0].items():
            setattr(s, name, value)
        while True:
            with np.errstate(all="ignore"):  # `where` computes the branch that it does not take too
                for _ in range(PERIOD):
                    if s.status == Status.ITERATING:
                        method.step(A, s)
                if s.status == Status.UPDATE_DUE:
                    method.update(A, A, s)
            yield [vars(s)]


@dataclass(frozen=True, kw_only=True)
class ArraySolution(Report):
    x: NDArray[Any] = field(repr=False)
    """With shifts, one row for each."""


def solve(
    A: Any,
    b: ArrayLike,
    *,
    shifts: Iterable[float] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> ArraySolution:
    """Solve A x = b, or (A + shift) x = b for each shift. A is a Hermitian positive matrix or LinearOperator.

    `settings` are the fields of `CG`; with shifts, `tol` may be a list. Raises NotConverged on failure.
    """
    request = Request.checked(shifts, settings)
    b = np.asarray(b)
    if b.ndim != 1 or tuple(A.shape) != (b.size, b.size):
        raise ValueError(f"an operator of shape {A.shape} does not fit a source of shape {b.shape}")
    if not np.isfinite(b).all():
        raise ValueError("the source has entries that are not finite")
    b = np.ascontiguousarray(b, np.result_type(A.dtype, b.dtype, np.float64))
    # A power of two brings any b into the range of single precision without changing a bit.
    exponent = int(np.frexp(np.abs(b).max())[1]) - 16
    scaled = np.ldexp(b.view(np.float64), -exponent).view(b.dtype)
    system = _ArraySystem(A, scaled, np.zeros((len(request.places), b.size), b.dtype))
    report = request.run(system, progress)
    x = np.ldexp(system.solutions[request.places].view(np.float64), exponent).view(b.dtype)
    solution = ArraySolution(**vars(report), x=x[0] if shifts is None else x)
    if not solution.converged:
        raise NotConverged(solution)
    return solution
