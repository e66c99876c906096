"""Stout and APE smearing of a gauge field. The smeared links stay on the device."""

import numpy as np

from lqcd.device.backend import Backend
from lqcd.errors import InputError
from lqcd.fields.domain import GAUGE_SITE_BYTES
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.geometry.lattice import AXES
from lqcd.wilson.room import require_memory
from solvers import checks

_MOST_STEPS = 100_000
_LARGEST_WEIGHT = 1000.0


def stout_smear(
    gauge: GaugeField,
    *,
    rho: float,
    steps: int,
    directions: str = "xyzt",
    backend: str | Backend = "auto",
    transport: str = "auto",
) -> GaugeField:
    """Stout smearing (Morningstar and Peardon, Phys. Rev. D 69, 054501), with the weight rho. Collective.

    Only the links along `directions` change, and only by staples that lie within those directions.
    """
    rho, steps = checked_smearing("rho", rho, steps)
    return _smeared(gauge, GaugeAlgebra.of(gauge.lattice, backend, transport), True, rho, steps, directions)


def ape_smear(
    gauge: GaugeField,
    *,
    alpha: float,
    steps: int,
    directions: str = "xyz",
    backend: str | Backend = "auto",
    transport: str = "auto",
) -> GaugeField:
    """Each step projects V = U + alpha times its staples to SU(3). `directions` is as for `stout_smear`.

    The projection is W = V (V^dagger V)^(-1/2), divided by the cube root of det W that is nearest to 1.
    """
    alpha, steps = checked_smearing("alpha", alpha, steps)
    return _smeared(
        gauge, GaugeAlgebra.of(gauge.lattice, backend, transport), False, alpha, steps, directions
    )


def checked_smearing(name: str, weight: float, steps: int) -> tuple[float, int]:
    if checks.number(name, weight, below=_LARGEST_WEIGHT) < 0:
        raise InputError(f"{name} must not be negative, and it is {weight}")
    return float(weight), checks.integer("steps", steps, 0, _MOST_STEPS)


def direction_bits(directions: str) -> int:
    """Bit mu is set for each direction that is named."""
    if not isinstance(directions, str) or not 2 <= len(set(directions) & set(AXES)) == len(directions):
        raise InputError(
            f'directions must be two or more of the letters x, y, z and t, such as "xyz", not {directions!r}'
        )
    return sum(1 << AXES.index(axis) for axis in directions)


def _smeared(
    gauge: GaugeField, fields: GaugeAlgebra, stout: bool, weight: float, steps: int, directions: str
) -> GaugeField:
    lattice, backend = gauge.lattice, fields.backend
    settings = fields.geometry(1) | {
        "directions": direction_bits(directions),
        "stout": stout,
        "weight": weight,
    }
    require_memory(
        (2 + 2 * bool(lattice.split_directions)) * GAUGE_SITE_BYTES * fields.sites, lattice, backend
    )
    links = gauge.links_on(backend)
    for _ in range(steps):
        extended, links = fields.extended(links, 1), fields.empty(links.shape, np.complex128)
        backend.site_kernel(
            "smear_links", settings | {"gauge": extended, "to": links}, fields.sites, groups=4
        )()
        del extended
    if not all(lattice.world.gather(bool(backend.xp.isfinite(links.sum())))):
        raise InputError("smearing gave links that are not finite: those of the field are far from SU(3)")
    return gauge.derived(links)
