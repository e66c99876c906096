"""The gamma matrices of docs/conventions.md, by name."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lqcd.errors import InputError
from solvers import checks

_PAULI: dict[str, Any] = {"x": [[0, 1], [1, 0]], "y": [[0, -1j], [1j, 0]], "z": [[1, 0], [0, -1]]}
_BY_LETTER = {axis: np.kron(_PAULI["y"], pauli) for axis, pauli in _PAULI.items()} | {
    "t": -np.kron(_PAULI["x"], np.eye(2)),
    "5": np.kron(_PAULI["z"], np.eye(2)),
    "1": np.eye(4),
}
_BY_LETTER["C"] = _BY_LETTER["t"] @ _BY_LETTER["y"]


def gamma(name: str) -> NDArray[np.complex128]:
    """A product of gamma matrices as a 4x4 NumPy array, with a letter for each factor: "5", "xy" or "C5".

    The letters are x, y, z, t, 5 and 1, and C for the charge conjugation matrix gamma_t gamma_y.
    """
    return spin_matrix("a gamma matrix", name).astype(np.complex128)


def spin_matrix(what: str, given: str | ArrayLike) -> NDArray[Any]:
    """From a name as for `gamma`, or from a matrix."""
    if isinstance(given, str):
        letters = (checks.choice(f"each letter of {what}", letter, _BY_LETTER) for letter in given or [""])
        return reduce(np.matmul, (_BY_LETTER[letter] for letter in letters))
    if (matrix := np.asarray(given)).shape != (4, 4) or matrix.dtype.kind not in "iufc":
        raise InputError(f'{what} must be a 4x4 matrix, or a name such as "5t"')
    return matrix
