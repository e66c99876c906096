"""The algebra in which methods are written: vectors, scalars, `A @ v`, and the functions here.

A vector is a stack of one or more right-hand sides, so a scalar is an array with one number for each.
Inside a `fused` function or a recurrence both are symbols, which are compiled into kernels. Such code
cannot branch on a scalar with `if`; it chooses with `where`.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from solvers.spaces import Scalar, Vector

WORKING_EXPONENT = 16
"""Sources are scaled to about 2 to this power, so that a float holds the square of 1e-17 |b|."""

P = ParamSpec("P")
T = TypeVar("T")


def fused(function: Callable[P, T]) -> Callable[P, T]:
    """Compile a function of vectors and scalars into as few kernels as it allows.

    It is traced once for each set of its other arguments, such as operators and integers, which must be
    hashable. It returns a vector, a scalar, or a tuple of those.
    """

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> T:
        if named:
            (bound := inspect.signature(function).bind(*arguments, **named)).apply_defaults()
            arguments = bound.args
        if (vector := next((each for each in arguments if isinstance(each, Vector)), None)) is None:
            raise TypeError("this needs a vector of the solvers, such as A.space.noise(0), and not an array")
        return vector.run(function, arguments)

    return call


def fused_if_fixed(method: Callable[[Any, Vector], Vector]) -> Callable[[Any, Vector], Vector]:
    """For the `@` of an operator that is made of others, any of which may run to a tolerance."""
    compiled = fused(method)

    @wraps(method)
    def apply(operator: Any, v: Vector) -> Vector:
        return (compiled if operator.is_fixed else method)(operator, v)

    return apply


def dot(a: Vector, b: Vector) -> Scalar:
    """The real part of (a, b), summed in double."""
    return a.dot(b)


def inner(a: Vector, b: Vector) -> Scalar:
    """(a, b), which is linear in b."""
    return a.inner(b)


def overlaps(basis: Sequence[Vector], v: Vector) -> Sequence[Scalar]:
    """inner(u, v) for each u of a basis, in one sweep. Single vectors serve every source of a stack."""
    return v.overlaps(basis) if basis else []


def combination(weights: Sequence[Scalar], basis: Sequence[Vector], start: Vector | None = None) -> Vector:
    """start + sum_k weight_k basis_k, in one sweep."""
    if start is None:
        return basis[0].combined(weights, basis, added=False)
    return start.combined(weights, basis, added=True) if basis else start


def orthogonalised(
    v: Vector, basis: Sequence[Vector], scales: Sequence[Scalar] | None = None
) -> tuple[Vector, list[Scalar]]:
    """One step of Gram-Schmidt: v - sum_k weight_k basis_k, and those weights.

    The basis is orthogonal, and `scales` has 1 / |basis_k|^2 unless all of those are 1.
    """
    return v.orthogonalised(basis, [1.0] * len(basis) if scales is None else scales) if basis else (v, [])


def where(condition: Scalar, yes: Scalar, no: Scalar) -> Scalar:
    if hasattr(condition, "select"):
        return condition.select(yes, no)
    return (
        1.0 * np.asarray(np.where(condition, yes, no))[()]
    )  # NumPy's floats, like a kernel's, may be divided by zero


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return where(a > b, a, b)


def ratio(numerator: Scalar, denominator: Scalar) -> Scalar:
    """A quotient whose denominator ought to be positive, or 0 where it is not."""
    if isinstance(denominator, np.ndarray) and np.iscomplexobj(denominator):  # which has no sign
        return quotient(numerator, denominator)
    with np.errstate(all="ignore"):
        return where(denominator > 0, numerator / denominator, 0.0)


def quotient(numerator: Scalar, denominator: Scalar) -> Scalar:
    """Of complex numbers, or 0 where the denominator is."""
    conjugate = denominator.conjugate()
    return ratio(numerator * conjugate, (denominator * conjugate).real)
