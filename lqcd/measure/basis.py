"""From the solutions of the twisted operator, with its spread phase in time, to physical propagators."""

import math

import numpy as np

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.measure.gamma import gamma
from lqcd.measure.user_fields import as_array, module_of
from lqcd.wilson.dirac import WilsonOperator
from lqcd.wilson.user_arrays import as_spinors
from solvers import checks


def physical_basis(
    operator: WilsonOperator,
    solutions: Array,
    source_time: int = 0,
    *,
    angle: float | None = None,
    ends: str = "both",
) -> Array:
    """R S R with R = exp(i angle gamma_5 / 2), and without the phase that the operator spreads over time.

    `solutions` is a NumPy or CuPy stack by the source's flavour, spin and colour, as from `point_sources`.
    With ends="sink" it may be any spinor or stack, and only R S is formed. The twist `angle` defaults to
    maximal twist: pi / 2 with the sign of mu or mubar. For the doublet R has tau_3 in its exponent, and the
    flavours are then rotated to the mass eigenstates.

    Time gets its boundary just before `source_time`, so no correlator needs a sign where it wraps around.
    """
    lattice, flavours, given = operator.lattice, operator.flavours, as_array("the solutions", solutions)
    xp, extent, stack = module_of(given), lattice.dims[3], as_spinors(given, operator.shape, may_stack=True)
    checks.integer("source_time", source_time, 0, extent - 1)
    at_source = checks.choice("ends", ends, ("both", "sink")) == "both"
    if at_source and len(stack) != 12 * flavours:
        raise InputError(
            f"rotating the source needs its {12 * flavours} solutions, by flavour, spin and colour, and "
            f'there are {len(stack)}; ends="sink" leaves the source as it is'
        )
    maximal = math.pi / 2 * np.sign(operator.couplings.twist)
    twist = maximal if angle is None else checks.number("angle", angle)
    rotation = np.exp(0.5j * twist * np.outer([1, -1][:flavours], gamma("5").diagonal()))  # [flavour, spin]
    elapsed = (lattice.coordinates()[3] - source_time) % extent
    phase = np.exp(1j * math.pi * operator.couplings.theta_t * elapsed / extent)
    factors = rotation.reshape(flavours, 1, 1, 1, 1, 4, 1) * phase[..., None, None]
    if at_source:
        factors = np.repeat(rotation, 3).reshape(-1, *[1] * factors.ndim) * factors
    result = stack * xp.asarray(factors)
    if flavours == 2:
        rotate_flavours(result[:, 0], result[:, 1])
        if at_source:
            rotate_flavours(result[:12], result[12:])
    return result.reshape(given.shape)


def rotate_flavours(upper: Array, lower: Array) -> None:
    """Apply V = (tau_1 + tau_3) / sqrt(2) in place. It is its own inverse, and exchanges tau_1 and tau_3."""
    difference = upper - lower
    upper += lower
    upper *= math.sqrt(0.5)
    np.multiply(difference, math.sqrt(0.5), out=lower)
