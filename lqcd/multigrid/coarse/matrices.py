"""Arithmetic on stacks of small dense matrices, and fetching those of neighbouring sites."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.device.backend import Array
from lqcd.fields.sites import Sites
from lqcd.geometry.lattice import Lattice

BySite = Callable[[NDArray[Any]], Array]
"""It makes a new array on the device, with an entry for each site of a list on the host."""


def adjoint(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2).conj()


def between_gamma_5(matrices: Array) -> Array:
    """Make each M into gamma_5 M gamma_5, in place. gamma_5 is -1 on the second half of the components."""
    half = matrices.shape[-1] // 2
    matrices[..., :half, half:] *= -1
    matrices[..., half:, :half] *= -1
    return matrices


def gamma_5_adjoint(matrices: Array) -> Array:
    return between_gamma_5(adjoint(matrices))


def inverted(xp: Any, matrices: Array) -> Array:
    """A singular matrix gives NaN, as it does on a GPU, and the solve that meets those goes over to CG."""
    try:
        return xp.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        return xp.full_like(matrices, np.nan)


def at_neighbours(values: BySite, sites: Sites, lattice: Lattice, mu: int, step: int) -> BySite:
    """The values a step of +1 or -1 along mu, whichever rank has those. Its first call is collective."""
    xp, axis = sites.backend.xp, 3 - mu
    numbers = np.arange(lattice.local_volume).reshape(lattice.shape)
    neighbours = np.roll(numbers, -step, axis).ravel()
    if mu not in lattice.split_directions:
        return lambda own: values(neighbours[own])
    sent, asking = (numbers.take(end, axis).ravel() for end in (0, -1)[::step])
    places = np.full(lattice.local_volume, -1)
    places[asking] = np.arange(len(asking))
    remote = cache(lambda: sites.pass_on(values(sent), mu, -step))

    def fetch(own: NDArray[Any]) -> Array:
        result, (on_face,) = values(neighbours[own]), np.nonzero(places[own] >= 0)
        result[xp.asarray(on_face)] = remote()[xp.asarray(places[own][on_face])]
        return result

    return fetch
