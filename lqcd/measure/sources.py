"""Sources that do not depend on how the lattice is split."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.gauge.links import GaugeAlgebra, Stream
from lqcd.geometry.lattice import AXES, Lattice
from lqcd.wilson.dirac import WilsonOperator
from solvers import checks

_LARGEST_SEED = 2**64 - 1
_COMPONENTS = slice(None), slice(None)  # all spins and colours
ORIGIN = (0, 0, 0, 0)
SLICE_NOISES = {
    "z2": np.array([1, -1, 1, -1]),
    "z4": np.array([1 + 1j, -1 + 1j, 1 - 1j, -1 - 1j]) / math.sqrt(2),
}
"""The entry that each value of two random bits stands for."""


def array_module(operator: WilsonOperator) -> ModuleType:
    """CuPy for an operator on a GPU, and otherwise NumPy. Its arrays never leave the operator's device."""
    return operator.space.domain.backend.xp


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


def diluted_noise(
    operator: WilsonOperator,
    *,
    spin: bool = False,
    colour: bool = False,
    spacing: Sequence[int] = (1, 1, 1, 1),
    time: int | None = None,
    kind: str = "z4",
    seed: int = 0,
) -> Iterator[Array]:
    """One field of "z2" or "z4" noise, cut into pieces that add up to it, on the operator's device.

    Sites that lie a multiple of `spacing` (x, y, z, t) apart form a set, and there is one stack for each set.
    A stack has a piece for each flavour, and for each spin and each colour if those are diluted.
    With `time`, the noise lies on that time slice alone.
    """
    lattice, xp = operator.lattice, array_module(operator)
    checks.choice("the kind of noise", kind, SLICE_NOISES)
    checks.integer("seed", seed, 0, _LARGEST_SEED)
    steps = _per_axis("the spacing", "the spacing in", spacing, 1, lattice.dims)
    if time is not None:
        checks.integer("the source's time", time, 0, lattice.dims[3] - 1)
        steps[3] = lattice.dims[3]
    spins, colours = (np.eye(n) if diluted else np.ones((1, n)) for n, diluted in ((4, spin), (3, colour)))
    components = np.kron(np.eye(operator.flavours), np.kron(spins, colours))
    masks = xp.asarray(components.reshape(-1, *operator.shape[:-6], 1, 1, 1, 1, 4, 3))

    def stacks() -> Iterator[Array]:
        fields = GaugeAlgebra(lattice, operator.space.domain.backend)
        pieces = sign_noise(fields, operator.shape, kind, seed)
        for first in np.ndindex(*steps[::-1]):
            if time in (None, first[0]):
                rows = zip(first, lattice.origin[::-1], steps[::-1], strict=True)
                sites = (
                    ...,
                    *(slice((n - start) % step, None, step) for n, start, step in rows),
                    *_COMPONENTS,
                )
                stack = xp.zeros((len(masks), *operator.shape), np.complex128)
                stack[sites] = masks * pieces[sites]
                yield stack

    return stacks()


def sign_noise(fields: GaugeAlgebra, shape: tuple[int, ...], kind: str, seed: int) -> Array:
    """The noise "z2" or "z4" on all sites, made on the device from the signs of Gaussian numbers."""
    xp, field = fields.backend.xp, fields.noise(shape, Stream(seed, 0, 0))
    parts = field.view(np.float64)
    xp.copysign(1.0 if kind == "z2" else math.sqrt(0.5), parts, out=parts)
    if kind == "z2":
        parts[..., 1::2] = 0
    return field


def checked_site(lattice: Lattice, site: Sequence[int]) -> list[int]:
    return _per_axis("the source's site", "the source's", site, 0, [extent - 1 for extent in lattice.dims])


def _per_axis(what: str, each: str, values: Sequence[int], least: int, most: Sequence[int]) -> list[int]:
    if np.shape(values) != (4,):
        raise InputError(f"{what} must be four integers x, y, z, t, not {values!r}")
    return [
        checks.integer(f"{each} {axis}", value, least, limit)
        for axis, value, limit in zip(AXES, values, most, strict=True)
    ]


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
    x, y, z, t = local = np.subtract(checked_site(lattice, site), lattice.origin).tolist()
    count = 12 * math.prod(flavours)
    sources = np.zeros((count, *flavours, *lattice.shape, 4, 3), np.complex128)
    if all(0 <= place < extent for place, extent in zip(local, lattice.local_dims, strict=True)):
        sources[..., t, z, y, x, :, :] = np.eye(count).reshape(count, *flavours, 4, 3)
    return sources
