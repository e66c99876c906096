"""The plaquette and the link trace of links that arrive one time slice at a time, as from a file."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lqcd.geometry.lattice import Lattice

Links = NDArray[np.complex128]

_SITES_AT_ONCE = 8192  # NumPy copies shorter rows through a buffer, and longer ones leave the cache


class LinkMeans(NamedTuple):
    plaquette: float
    link_trace: float


def link_means(slices: Iterable[Links], lattice: Lattice) -> LinkMeans:
    """From this rank's slices [z, y, x, mu, 3, 3], of which it holds three at a time. Collective."""
    plaquettes, traces = [], []
    for now, later in itertools.pairwise(_closed_in_time(map(_sites_last, slices), lattice)):
        traces.append(np.trace(now.real, axis1=1, axis2=2).sum())
        faces = [_from_next_rank(now.take([0], axis=-1 - mu), mu, lattice) for mu in range(3)]
        for mu, nu in itertools.combinations(range(4), 2):
            across = _step(now[nu], faces[mu][nu], mu)
            back = later[mu] if nu == 3 else _step(now[mu], faces[nu][mu], nu)
            plaquettes.append(_overlap(now[mu], across, now[nu], back))
    plaquette, trace = lattice.world.sum(np.array([np.sum(plaquettes), np.sum(traces)])).tolist()
    return LinkMeans(plaquette / (18 * lattice.volume), trace / (12 * lattice.volume))


def _closed_in_time(slices: Iterator[Links], lattice: Lattice) -> Iterator[Links]:
    """The slices, and then the one that follows this rank's block."""
    yield (first := next(slices))
    yield from slices
    yield _from_next_rank(first, 3, lattice)


def _from_next_rank(layer: Links, mu: int, lattice: Lattice) -> Links:
    if lattice.grid[mu] == 1:
        return layer
    return lattice.world.exchange(layer, lattice.neighbour(mu, -1), lattice.neighbour(mu, +1))


def _sites_last(links: Links) -> Links:
    """[mu, 3, 3, z, y, x], in which NumPy's inner loops run over sites and not over three colours."""
    moved = np.empty((4, 3, 3, *links.shape[:3]), np.complex128)
    for z, plane in enumerate(links):  # a plane fits the cache
        moved[:, :, :, z] = plane.transpose(2, 3, 4, 0, 1)
    return moved


def _step(matrices: Links, face: Links, mu: int) -> Links:
    """The matrices [3, 3, z, y, x] one step on in the spatial direction mu."""
    _, rest = np.split(matrices, [1], axis=-1 - mu)
    return np.concatenate([rest, face], axis=-1 - mu)


def _overlap(*factors: Links) -> float:
    """The sum over sites of Re tr (a b) (c d)^dagger."""
    flat = [factor.reshape(3, 3, -1) for factor in factors]
    total = 0.0
    for start in range(0, math.prod(factors[0].shape[2:]), _SITES_AT_ONCE):
        a, b, c, d = (factor[:, :, start : start + _SITES_AT_ONCE] for factor in flat)
        total += float(np.vdot(_product(c, d), _product(a, b)).real)
    return total


def _product(left: Links, right: Links) -> Links:
    product = left[:, 0, None] * right[0]
    for k in (1, 2):
        product += left[:, k, None] * right[k]
    return product
