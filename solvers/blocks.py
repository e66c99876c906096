"""The algebra of block methods, which mix the right-hand sides of a stack.

A stack of k vectors is a tall matrix with k columns. The small matrices that act on it are NumPy arrays on
the host, so none of these functions can stand within a `fused` one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from solvers.spaces import Vector, finest


def gram(a: Vector, b: Vector) -> NDArray[Any]:
    """a^dagger b, whose entry [i, j] is inner(a_i, b_j). One kernel computes all of it."""
    return np.asarray(b.overlaps(_columns(a)))


def mix(stack: Vector, matrix: ArrayLike, start: Vector | None = None) -> Vector:
    """start + stack times matrix, in one kernel. Vector j is start_j + sum_i stack_i matrix[i, j]."""
    columns, weights = _columns(stack), np.asarray(matrix)
    if weights.ndim != 2 or len(weights) != stack.count or not weights.size:
        raise ValueError(f"a stack of {stack.count} vectors cannot take a matrix of shape {weights.shape}")
    count = weights.shape[1]
    if start is not None and start.count != count:
        raise ValueError(f"the matrix makes {count} vectors, and they are to be added to {start.count}")
    like = start or (stack if count == stack.count else stack.space.zeros(count, stack.storage))
    return like.combined(list(weights), columns, added=start is not None)


def split(stack: Vector) -> list[Vector]:
    """The vectors of a stack, each as a copy of its own."""
    return [stack.space.stack([column]) for column in _columns(stack)]


def join(vectors: Sequence[Vector]) -> Vector:
    """One stack of all these vectors and stacks, in the finest storage among them."""
    storage = finest(*(each.storage for each in vectors))
    return vectors[0].space.stack([column for each in vectors for column in _columns(each.at(storage))])


def _columns(stack: Vector) -> list[Vector]:
    if stack.is_symbol:
        raise TypeError("gram, mix, split and join cannot be within a fused function or fixed steps")
    return stack.space.split(stack)
