"""The covariant shift, from which derivatives and displaced operators are built."""

import numpy as np

from lqcd.device.backend import Array, Backend
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.geometry.lattice import AXES
from lqcd.measure.user_fields import as_array, as_stack
from solvers import checks


def covariant_shift(
    gauge: GaugeField,
    spinor: Array,
    direction: str,
    sign: int,
    *,
    backend: str | Backend = "auto",
    transport: str = "auto",
) -> Array:
    """U_mu(n) psi(n + mu) for the sign +1, and U_mu(n - mu)^dagger psi(n - mu) for -1. Collective.

    `spinor` is one or a stack, as a NumPy or CuPy array, and the result is of its kind. The direction is
    "x", "y", "z" or "t". No boundary phase is applied.
    """
    mu = AXES.index(checks.choice("the direction", direction, AXES))
    if (step := checks.integer("the sign", sign, -1, 1)) == 0:
        raise InputError("the sign must be +1 or -1, not 0")
    lattice, given = gauge.lattice, as_array("a spinor", spinor)
    stack, fields = as_stack(given, lattice), GaugeAlgebra.of(lattice, backend, transport)
    links = gauge.links_on(fields.backend, keep=True)

    def shifted(psi: Array) -> Array:
        return lattice.shifted(psi, fields.pass_on, mu, step)

    def times_link(psi: Array) -> Array:
        product = fields.empty(psi.shape, np.complex128)
        arguments = {
            "links": links,
            "mu": mu,
            "dagger": step < 0,
            "from": fields.on_device(psi),
            "to": product,
        }
        fields.backend.site_kernel("times_link", arguments, fields.sites)()
        return product

    result = fields.empty(stack.shape, np.complex128)
    for k, psi in enumerate(map(fields.on_device, stack)):
        result[k] = times_link(shifted(psi)) if step > 0 else shifted(times_link(psi))
    return fields.in_kind(result.reshape(given.shape), given)
