"""Checking the arrays that users hand to the measurement tools."""

from types import ModuleType
from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice


def as_array(what: str, given: Any) -> Array:
    """A CuPy array as it is, and anything else as a NumPy array."""
    array = given if hasattr(given, "__cuda_array_interface__") else np.asarray(given)
    if array.dtype.kind not in "iufc":
        raise InputError(f"{what} must hold numbers, not {array.dtype}")
    return array


def module_of(array: Array) -> ModuleType:
    if isinstance(array, np.ndarray):
        return np
    import cupy

    return cupy


def as_stack(spinors: Array, lattice: Lattice) -> Array:
    """A spinor with any axes before it, such as sources and flavours, as [n, t, z, y, x, spin, colour]."""
    shape = (*lattice.shape, 4, 3)
    if spinors.shape[-6:] != shape or not spinors.size:
        raise InputError(
            f"a spinor must have the shape {list(shape)}, or be a stack, not {list(spinors.shape)}"
        )
    return spinors.reshape(-1, *shape)
