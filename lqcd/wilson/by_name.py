"""Applying an operator that is given by its name to a user's array."""

from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.fields.domain import EVEN, ODD
from lqcd.wilson.operators import Normal, Schur, gamma_5
from lqcd.wilson.user_arrays import in_kind
from solvers.algebra import fused
from solvers.spaces import Vector

FULL_KINDS = ("full", "full_dagger")


def apply_by_name(S: Schur, kind: str, spinors: Array) -> Array:
    """`kind` is full, schur or normal, and the first two may end in _dagger."""
    space = S.space
    with space.lock:
        even = space.load(spinors, EVEN) if kind in FULL_KINDS else None
        parts = _applied(S, kind, space.load(spinors, ODD), even)
        result = (np if isinstance(spinors, np.ndarray) else space.backend.xp).zeros(
            spinors.shape, np.complex128
        )
        for parity, part in zip((ODD, EVEN), parts, strict=False):
            space.save(part, result, parity)
    return in_kind(result, spinors)


@fused
def _applied(S: Schur, kind: str, odd: Vector, even: Any) -> tuple[Vector, ...]:
    """The odd sites of the result, and then its even sites unless they are zero."""
    side = S.negated_mu if kind.endswith("_dagger") else S
    parts: tuple[Vector, ...]
    if kind == "full":
        parts = S.full(even, odd)[::-1]
    elif kind == "full_dagger":
        parts = tuple(map(gamma_5, side.full(gamma_5(even), gamma_5(odd))))[::-1]
    else:
        parts = ((Normal(S) if kind == "normal" else side.q) @ odd,)
    return tuple(part.at("double") for part in parts)
