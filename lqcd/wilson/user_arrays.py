"""Users' spinors: NumPy or CuPy arrays [t, z, y, x, spin, colour], perhaps after a flavour and a stack."""

from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.errors import InputError


def as_spinors(array: Any, shape: tuple[int, ...], may_stack: bool = False) -> Array:
    """A checked view with the axes [source, flavour, t, z, y, x, spin, colour]."""
    array = array if hasattr(array, "__cuda_array_interface__") else np.asarray(array)
    if array.dtype.kind not in "iufc":
        raise InputError(f"a spinor must hold numbers, not {array.dtype}")
    stacked = may_stack and array.ndim == len(shape) + 1 and len(array) > 0
    if array.shape[stacked:] != shape:
        raise InputError(f"a spinor must have the shape {list(shape)}, not {list(array.shape)}")
    array = array if stacked else array[None]
    return array if len(shape) == 7 else array[:, None]


def in_kind(result: Array, like: Array) -> Array:
    """The result as a CuPy array, if that is what the caller gave."""
    if isinstance(result, np.ndarray) and not isinstance(like, np.ndarray):
        import cupy

        return cupy.asarray(result)
    return result
