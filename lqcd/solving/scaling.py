"""Bringing sources into the range of single precision, by powers of two, which change no digit."""

import math
from collections.abc import Sequence

import numpy as np

from lqcd.errors import InputError
from solvers.algebra import WORKING_EXPONENT, dot, fused
from solvers.spaces import Scalar, Vector

_PROBE = 2.0**600  # one of |b| times this, |b| and |b| over this has a square that a double can hold


@fused
def _squares(v: Vector) -> tuple[Scalar, ...]:
    shrunk, grown = (1 / _PROBE) * v, _PROBE * v
    return dot(shrunk, shrunk), dot(v, v), dot(grown, grown)


def scale_factors(parts: Sequence[Vector], what: str = "source") -> Scalar:
    """The factor that scales each source, given its parities. That of a zero source is 0."""
    with np.errstate(over="ignore"):
        squares = np.sum([_squares(part) for part in parts], axis=0)
    if not np.isfinite(squares[0]).all():
        raise InputError(f"the {what} contains NaN or infinity")
    return np.array([_factor(*each) for each in squares.T])


def _factor(shrunk: float, plain: float, grown: float) -> float:
    norm2, probe = (
        (shrunk, 1 / _PROBE) if plain > 1e280 else (grown, _PROBE) if plain < 1e-280 else (plain, 1.0)
    )
    exponent = math.frexp(math.sqrt(norm2))[1] - round(math.log2(probe))
    return 2.0 ** max(-1000, min(1000, WORKING_EXPONENT - exponent)) if norm2 else 0.0
