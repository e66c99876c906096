"""Sources that do not depend on how the lattice is split."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.geometry.lattice import AXES, Lattice
from lqcd.wilson.dirac import WilsonOperator
from solvers import checks

_LARGEST_SEED = 2**64 - 1
ORIGIN = (0, 0, 0, 0)
SLICE_NOISES = {
    "z2": np.array([1, -1, 1, -1]),
    "z4": np.array([1 + 1j, -1 + 1j, 1 - 1j, -1 - 1j]) / math.sqrt(2),
}
"""The entry that each value of two random bits stands for."""


def noise(operator: WilsonOperator, seed: int = 0) -> NDArray[np.complex128]:
    """This rank's part of Gaussian noise on all sites, with a mean |entry|^2 of 1."""
    return gaussian(operator.lattice, operator.shape[:-6], seed)


def point_sources(operator: WilsonOperator, site: Sequence[int] = ORIGIN) -> NDArray[np.complex128]:
    """A stack of unit sources at the site (x, y, z, t), by flavour, spin and colour."""
    return unit_sources(operator.lattice, operator.shape[:-6], site)


def slice_noise(
    operator: WilsonOperator, time: int = 0, *, kind: str = "z4", seed: int = 0
) -> NDArray[np.complex128]:
    """This rank's part of noise on one time slice: +-1 for "z2", and (+-1 +- i) / sqrt(2) for "z4"."""
    return slice_source(operator.lattice, operator.shape[:-6], time, kind, seed)


def gaussian(lattice: Lattice, flavours: Sequence[int], seed: int) -> NDArray[np.complex128]:
    checks.integer("seed", seed, 0, _LARGEST_SEED)
    field = np.empty((math.prod(flavours), *lattice.shape, 4, 3), np.complex128)
    times, planes, *rows = lattice.block
    lx, ly, _, _ = lattice.dims

    def fill(t: int) -> None:
        for flavour, z in np.ndindex(len(field), field.shape[2]):
            # Each xy plane has its own stream. NumPy keeps RandomState's numbers the same in every version.
            counter = [0, planes.start + z, times.start + t, flavour]
            stream = np.random.RandomState(np.random.Philox(key=seed, counter=counter))
            plane = stream.standard_normal((ly, lx, 4, 6)).view(np.complex128)
            np.multiply(plane[tuple(rows)], math.sqrt(0.5), out=field[flavour, t, z])

    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, range(field.shape[1])))
    return field.reshape(*flavours, *field.shape[1:])


def slice_source(
    lattice: Lattice, flavours: Sequence[int], time: int, kind: str, seed: int
) -> NDArray[np.complex128]:
    entries = SLICE_NOISES[checks.choice("the kind of noise", kind, SLICE_NOISES)]
    checks.integer("the source's time", time, 0, lattice.dims[3] - 1)
    checks.integer("seed", seed, 0, _LARGEST_SEED)
    field = np.zeros((math.prod(flavours), *lattice.shape, 4, 3), np.complex128)
    times, planes, *rows = lattice.block
    lx, ly, _, _ = lattice.dims
    if times.start <= time < times.stop:
        for flavour, z in np.ndindex(len(field), field.shape[2]):
            # Each xy plane has its own stream, whose counter is far from those that `gaussian` uses.
            stream = np.random.Philox(key=seed, counter=[2**62, planes.start + z, time, flavour])
            plane = entries[stream.random_raw((ly, lx, 4, 3)) % 4]
            field[flavour, time - times.start, z] = plane[tuple(rows)]
    return field.reshape(*flavours, *field.shape[1:])


def unit_sources(
    lattice: Lattice, flavours: Sequence[int], site: Sequence[int] = ORIGIN
) -> NDArray[np.complex128]:
    if np.shape(site) != (4,):
        raise InputError(f"the source's site must be four integers x, y, z, t, not {site!r}")
    x, y, z, t = local = [
        checks.integer(f"the source's {axis}", coordinate, 0, extent - 1) - first
        for axis, coordinate, extent, first in zip(AXES, site, lattice.dims, lattice.origin, strict=True)
    ]
    count = 12 * math.prod(flavours)
    sources = np.zeros((count, *flavours, *lattice.shape, 4, 3), np.complex128)
    if all(0 <= place < extent for place, extent in zip(local, lattice.local_dims, strict=True)):
        sources[..., t, z, y, x, :, :] = np.eye(count).reshape(count, *flavours, 4, 3)
    return sources
