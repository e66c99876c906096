"""Sources that do not depend on how the lattice is split."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice
from lqcd.wilson.dirac import WilsonOperator


def noise(operator: WilsonOperator, seed: int = 0) -> NDArray[np.complex128]:
    """This rank's part of Gaussian noise on all sites, with a mean |entry|^2 of 1."""
    return gaussian(operator.lattice, operator.shape[:-6], seed)


def point_sources(operator: WilsonOperator) -> NDArray[np.complex128]:
    """A stack of unit sources at the origin, by flavour, spin and colour."""
    return unit_sources(operator.lattice, operator.shape[:-6])


def gaussian(lattice: Lattice, flavours: Sequence[int], seed: int) -> NDArray[np.complex128]:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
        raise InputError(f"seed must be an integer from 0 to 2^64 - 1, not {seed!r}")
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


def unit_sources(lattice: Lattice, flavours: Sequence[int]) -> NDArray[np.complex128]:
    count = 12 * math.prod(flavours)
    sources = np.zeros((count, *flavours, *lattice.shape, 4, 3), np.complex128)
    if not any(lattice.origin):
        sources[..., 0, 0, 0, 0, :, :] = np.eye(count).reshape(count, *flavours, 4, 3)
    return sources
