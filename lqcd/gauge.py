"""A gauge field that cannot change, so that nothing derived from it can go stale."""

import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.fingerprint import fingerprint
from lqcd.lattice import Lattice, show

Links = NDArray[np.complex128]

_SITES_IN_CACHE = 1024


@dataclass(frozen=True, eq=False, init=False)
class GaugeField:
    """The links of this rank's block of a lattice.

    `links` is a NumPy or CuPy array [t, z, y, x, mu, 3, 3], with mu in the order x, y, z, t. It is
    copied, as complex128, and need not be unitary. Without `lattice` it is the whole field.
    Under MPI the plaquette, link trace and fingerprint are collective: every rank must ask for them.
    """

    links: Any
    lattice: Lattice

    def __init__(self, links: Any, lattice: Lattice | None = None) -> None:
        cupy = sys.modules.get("cupy")
        arrays = cupy if cupy is not None and isinstance(links, cupy.ndarray) else np
        links = arrays.asarray(links)
        if links.shape[4:] != (4, 3, 3):
            raise InputError(f"links must have the shape [t, z, y, x, 4, 3, 3], not {list(links.shape)}")
        if links.dtype.kind not in "iufc":
            raise InputError(f"links must be numbers, not {links.dtype}")
        if lattice is None:
            lattice = Lattice.split(links.shape[3::-1])
        if links.shape[:4] != lattice.shape:
            raise InputError(
                f"links must have the shape {[*lattice.shape, 4, 3, 3]} of this rank's block, "
                f"not {list(links.shape)}"
            )
        links = links.astype(np.complex128, order="C")
        if not all(lattice.world.gather(all(arrays.isfinite(part).all() for part in links))):
            raise InputError("the links contain NaN or infinity")
        self._own(links, lattice)

    @classmethod
    def adopt(cls, links: Any, lattice: Lattice) -> "GaugeField":
        """For lqcd's own use: take over a complex128 array, with no copy and no check."""
        field = cls.__new__(cls)
        field._own(links, lattice)
        return field

    def _own(self, links: Any, lattice: Lattice) -> None:
        if isinstance(links, np.ndarray):
            links.flags.writeable = False
        vars(self).update(links=links, lattice=lattice)

    def __repr__(self) -> str:
        return f"<GaugeField {show(self.lattice.dims)} on the grid {show(self.lattice.grid)}>"

    @cached_property
    def plaquette(self) -> float:
        """The mean of Re tr P / 3 over all plaquettes, which is 1 for unit links."""
        return self.lattice.world.sum(_plaquette_sum(self)) / (18 * self.lattice.volume)

    @cached_property
    def link_trace(self) -> float:
        """The mean of Re tr U / 3 over all links."""
        local = sum(float(part.real.diagonal(0, -2, -1).sum()) for part in self.links)
        return self.lattice.world.sum(local) / (12 * self.lattice.volume)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the links, the same on every process grid."""
        return fingerprint(time_slices(self), self.lattice)


def time_slices(gauge: GaugeField) -> Iterator[Links]:
    """This rank's links as NumPy arrays [z, y, x, mu, 3, 3]."""
    return map(_on_host, gauge.links)


def _on_host(links: Any) -> Links:
    return links if isinstance(links, np.ndarray) else links.get()


def _plaquette_sum(gauge: GaugeField) -> float:
    *sides, last = (_layer_beyond(gauge, mu) for mu in range(4))
    slices = map(_sites_last, itertools.chain(time_slices(gauge), last))
    sums = []
    for t, (now, later) in enumerate(itertools.pairwise(slices)):
        faces = [_sites_last(side[t]) for side in sides]
        for mu, nu in itertools.combinations(range(4), 2):
            across = _step(now[nu], faces[mu][nu], mu)
            back = later[mu] if nu == 3 else _step(now[mu], faces[nu][mu], nu)
            sums.append(_overlap(now[mu], across, now[nu], back))
    return float(np.sum(sums))


def _layer_beyond(gauge: GaugeField, mu: int) -> Links:
    """The sites one step past this rank's block in direction mu."""
    lattice = gauge.lattice
    layer = _on_host(gauge.links[(*[slice(None)] * (3 - mu), slice(1))])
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
    for start in range(0, math.prod(factors[0].shape[2:]), _SITES_IN_CACHE):
        a, b, c, d = (factor[:, :, start : start + _SITES_IN_CACHE] for factor in flat)
        total += float(np.vdot(_product(c, d), _product(a, b)).real)
    return total


def _product(left: Links, right: Links) -> Links:
    product = left[:, 0, None] * right[0]
    for k in (1, 2):
        product += left[:, k, None] * right[k]
    return product
