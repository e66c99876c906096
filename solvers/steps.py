"""What a recurrence may use: vectors, real scalars, `A @ v`, and the functions here.

A recurrence is called with plain arrays and numbers, or once with symbols that are then compiled into
fused kernels. So it cannot branch on a scalar with `if`; it chooses with `where`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

Scalar = Any
"""A real number or a symbol for one: + - * /, comparisons, and & | on their results."""

State = Any
"""The vectors and scalars that outlive an iteration, as attributes. Assigning a vector stores it."""


class Vector(Protocol):
    def __add__(self, other: Self, /) -> Self: ...
    def __sub__(self, other: Self, /) -> Self: ...
    def __rmul__(self, factor: Scalar, /) -> Self: ...
    def dot(self, other: Self, /) -> Scalar: ...


class Operator(Protocol):
    def __matmul__(self, vector: Any, /) -> Any: ...


def dot(a: Vector, b: Vector) -> Scalar:
    """The real part of (a, b), summed in double."""
    return a.dot(b)


def where(condition: Scalar, yes: Scalar, no: Scalar) -> Scalar:
    if hasattr(condition, "select"):
        return condition.select(yes, no)
    return np.float64(yes if condition else no)  # which, like a kernel, may be divided by zero


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return where(a > b, a, b)


def ratio(numerator: Scalar, denominator: Scalar) -> Scalar:
    """A quotient whose denominator ought to be positive, or 0 where it is not. alpha = 0 means breakdown."""
    return where(denominator > 0, numerator / denominator, 0.0)


class Step(NamedTuple):
    """What one iteration tells the convergence control."""

    alpha: Scalar
    beta: Scalar
    rr: Scalar
    """The latest |r|^2. The next iteration finds it in `s.rr`."""


def keep_direction(A: Operator, s: State, residual: Vector, keep: Scalar) -> None:
    """Continue from the true residual with the old direction, made orthogonal to it.

    `keep` corrects the last beta from the iterated residual to the true one, or is 0 for a restart.
    """
    s.p = s.p - s.r
    s.r = residual
    overlap = ratio(dot(s.r, s.p), dot(residual, residual))
    s.p = s.r + keep * (s.p - overlap * s.r)


@dataclass(frozen=True)
class Recurrence:
    """A variant of CG. A module of this package that defines `RECURRENCE` is offered under its file name.

    The state has the vectors x, r and p, the scalars rr and since_update, and whatever is declared here.
    All of it starts at zero, and `resume` runs before the first step.
    """

    step: Callable[[Operator, State], Step]
    resume: Callable[[Operator, State, Vector, Scalar], None] = keep_direction
    vectors: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()
    error_growth: float = 1.0
    """How much faster than in classic CG its residual drifts from the true one."""
