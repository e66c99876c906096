"""Sums over the time slices of any field, at given momenta."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField, on_host
from lqcd.geometry.lattice import Lattice
from lqcd.measure.sources import ORIGIN, checked_site
from lqcd.measure.user_fields import as_array, module_of
from lqcd.wilson.dirac import WilsonOperator

_MOST_PHASES = 2**24  # momenta are taken in parts, so that their phases need no more numbers than this


def time_slice_sums(
    owner: GaugeField | WilsonOperator,
    field: Array,
    momenta: ArrayLike | None = None,
    source_site: Sequence[int] = ORIGIN,
) -> NDArray[np.complex128]:
    """The sum of exp(-i p (n - source_site)) field(n) over each time slice. Collective.

    `field` is a NumPy or CuPy array [t, z, y, x, ...] on the lattice of `owner`, and is summed where it lies.
    `momenta` lists p as (x, y, z) in units of 2 pi / L. Every rank gets a NumPy array [time, momentum, ...],
    whose time counts from the source. Without `momenta`, p is zero and that axis is left out.
    """
    lattice, field = owner.lattice, as_array("the field", field)
    *place, time = checked_site(lattice, source_site)
    if field.shape[:4] != lattice.shape:
        raise InputError(f"the field's first axes must be {list(lattice.shape)}, not {list(field.shape[:4])}")
    wanted = on_host(as_array("momenta", [(0, 0, 0)] if momenta is None else momenta))
    if (
        wanted.shape[1:] != (3,)
        or not wanted.size
        or wanted.dtype.kind == "c"
        or not np.isfinite(wanted).all()
    ):
        raise InputError("momenta must be a list of real triples (x, y, z), such as [(0, 0, 0), (1, 0, 0)]")
    xp, sites = module_of(field), math.prod(lattice.shape[1:])
    angles = [
        2 * np.pi * (n - n0) / L for n, n0, L in zip(lattice.coordinates(), place, lattice.dims, strict=False)
    ]
    by_site = xp.asarray(np.reshape(np.broadcast_arrays(*angles), (3, sites)))
    slices, at_once = field.reshape(len(field), sites, -1), max(1, _MOST_PHASES // sites)
    parts = []
    for first in range(0, len(wanted), at_once):
        phases = xp.exp(-1j * (xp.asarray(wanted[first : first + at_once], np.float64) @ by_site))
        parts.append(on_host(xp.stack([phases @ each for each in slices])))
    sums = over_all_times(lattice, np.concatenate(parts, axis=1), time)
    return sums.reshape(len(sums), *[len(wanted)] * (momenta is not None), *field.shape[4:])


def over_all_times(lattice: Lattice, local: NDArray[Any], source_time: int) -> NDArray[np.complex128]:
    """Add up the ranks' sums over their parts of each time slice, and count time from the source."""
    whole = np.zeros((lattice.dims[3], *local.shape[1:]), np.complex128)
    whole[lattice.block[0]] = local
    return np.roll(lattice.world.sum(whole), -source_time, axis=0)
