"""NumPy arrays as a space, and any matrix or SciPy LinearOperator on it.

Arithmetic is in double. A lower storage is modelled by rounding what is stored and what an operator returns.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solvers.spaces import Operator, Scalar, Space, Vector, finest
from solvers.system import LOG_LENGTH, LOGS, PERIOD, Method, Snapshot, Status, System

_NUMBERS_PER_SCALE = 24  # as in a spinor


def _rounded(values: NDArray[Any], storage: str) -> NDArray[Any]:
    if storage == "double":
        return values
    reals = np.ascontiguousarray(values).view(np.float64)
    if storage == "single":
        return reals.astype(np.float32).astype(np.float64).view(values.dtype)
    length = reals.shape[-1]
    largest = np.maximum.reduceat(np.abs(reals), np.arange(0, length, _NUMBERS_PER_SCALE), axis=-1)
    unit = np.repeat(np.maximum(largest, 1e-300) / 32767, _NUMBERS_PER_SCALE, axis=-1)[..., :length]
    return (np.rint(reals / unit) * unit).view(values.dtype)


@dataclass(frozen=True, eq=False)
class ArrayVector(Vector):
    space: "ArraySpace"
    values: NDArray[Any]
    """[right-hand side, entry]"""
    storage: str = "double"

    def __post_init__(self) -> None:
        vars(self)["count"] = len(self.values)

    def __add__(self, other: "ArrayVector", /) -> "ArrayVector":
        return ArrayVector(self.space, self.values + other.values, finest(self.storage, other.storage))

    def __sub__(self, other: "ArrayVector", /) -> "ArrayVector":
        return ArrayVector(self.space, self.values - other.values, finest(self.storage, other.storage))

    def __rmul__(self, factor: Scalar, /) -> "ArrayVector":
        return replace(self, values=np.reshape(factor, (-1, 1)) * self.values)

    def at(self, storage: str) -> "ArrayVector":
        return ArrayVector(self.space, _rounded(self.values, storage), storage)

    def dot(self, other: "ArrayVector", /) -> Scalar:
        return self.inner(other).real

    def inner(self, other: "ArrayVector", /) -> Scalar:
        return np.array(list(map(np.vdot, *np.broadcast_arrays(self.values, other.values))))


class ArraySpace(Space):
    def __init__(self, dimension: int, dtype: np.dtype[Any]) -> None:
        super().__init__()
        self.dimension, self.dtype = dimension, dtype

    def zeros(self, count: int = 1, storage: str = "double") -> ArrayVector:
        return ArrayVector(self, np.zeros((count, self.dimension), self.dtype), storage)

    def noise(self, seed: int, count: int = 1) -> ArrayVector:
        reals = np.random.default_rng(seed).normal(size=(count, self.dimension * self.dtype.itemsize // 8))
        return ArrayVector(self, reals.view(self.dtype))

    def split(self, stack: Any) -> list[Vector]:
        return [replace(stack, values=row[None]) for row in stack.values]

    def stack(self, vectors: Sequence[Any]) -> ArrayVector:
        return ArrayVector(self, np.concatenate([v.values for v in vectors]), vectors[0].storage)

    def rotate(self, basis: list[Vector], weights: NDArray[Any]) -> None:
        whole = self.stack(basis)
        basis[:] = self.split(replace(whole, values=weights.T @ whole.values))

    def system(self, A: Operator, b: Any, guess: Any, shifts: int) -> System:
        x = self.zeros(b.count) if guess is None else guess
        rows = np.repeat(x.values[:, None], shifts or 1, axis=1)
        return _ArraySystem(A, b, rows.astype(np.result_type(rows, b.values)))


@dataclass(frozen=True, eq=False)
class Matrix(Operator):
    matrix: Any
    domain: ArraySpace
    storage: str = "double"
    hermitian: bool = True
    """Whether it is Hermitian is taken on trust: a method that needs it breaks down if it is not so."""

    @property
    def space(self) -> Space:
        return self.domain

    def __matmul__(self, v: Any, /) -> Vector:
        self.space.applications[0] += v.count
        images = np.array([self.matrix @ row for row in v.values]).reshape(v.values.shape)
        return ArrayVector(self.domain, images).at(self.storage)

    def at(self, storage: str) -> "Matrix":
        return replace(self, storage=storage)


@dataclass(frozen=True)
class _Shifted:
    A: Operator
    shift: float

    def __matmul__(self, v: Vector) -> Vector:
        return self.A @ v + self.shift * v


class _Ring(list[float]):
    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(int(index) % len(self), np.asarray(value).item())


class _State:
    """The state of one right-hand side. `solutions` has a row for each shift, and is changed in place."""

    def __init__(self, method: Method, storage: str, b: Any, solutions: NDArray[Any]) -> None:
        vars(self).update(
            dict.fromkeys(("status", *method.scalars), np.float64(0)),
            **dict.fromkeys(method.vectors, b.space.zeros()),
            **{name: _Ring([0.0] * LOG_LENGTH) for name in LOGS},
            b=b,
            _storage=storage,
            _solutions=solutions,
            _directions=np.zeros((method.shift_count, solutions.shape[1]), solutions.dtype),
        )

    def __getattr__(self, name: str) -> Any:
        if name != "x":
            raise AttributeError(f"the state has no {name!r}: declare it in the Recurrence")
        return ArrayVector(self.b.space, self._solutions[:1].copy())

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "x":
            self._solutions[:1] = value.values
        elif isinstance(getattr(self, name), Vector):
            vars(self)[name] = value.at(self._storage)
        else:
            vars(self)[name] = np.float64(np.asarray(value).item())

    def update_shifted(
        self, r: Any, zetas: Sequence[Any], betas: Sequence[Any], alphas: Sequence[Any]
    ) -> None:
        for x, p, zeta, beta, alpha in zip(
            self._solutions, self._directions, zetas, betas, alphas, strict=True
        ):
            if alpha != 0:
                p[:] = _rounded(zeta * r.values[0] + beta * p, self._storage)
                x += alpha * p


@dataclass(frozen=True)
class _ArraySystem:
    A: Operator
    b: ArrayVector
    rows: NDArray[Any]
    """[right-hand side, shift, entry]"""

    def cycles(
        self,
        method: Method,
        storage: str,
        start: Sequence[Mapping[str, float]],
        shift: float,
        solution: int | None,
    ) -> Iterator[Sequence[Snapshot]]:
        A, sources = _Shifted(self.A.at("double"), shift), self.b.space.split(self.b)
        states = [_State(method, storage, b, x[solution:]) for b, x in zip(sources, self.rows, strict=True)]
        for s, scalars in zip(states, start, strict=True):
            for name, value in scalars.items():
                setattr(s, name, value)
        while True:
            with np.errstate(all="ignore"):  # `where` computes the branch that it does not take too
                for s in states:
                    for _ in range(PERIOD):
                        if s.status == Status.ITERATING:
                            method.step(A, s)
                    if s.status == Status.UPDATE_DUE:
                        method.update(A, A, s)
            yield [vars(s) for s in states]

    def solutions(self) -> list[Vector]:
        return [ArrayVector(self.b.space, x) for x in self.rows.swapaxes(0, 1)]
