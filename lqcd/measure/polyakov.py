"""The Polyakov loop."""

from functools import reduce

from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra


def polyakov_loop(fields: GaugeAlgebra, gauge: GaugeField, mu: int) -> complex:
    """The mean of tr / 3 of the product of links around the lattice along mu, with no phase. Collective."""
    lattice, xp = fields.lattice, fields.backend.xp
    product = segment = reduce(
        xp.matmul, xp.moveaxis(gauge.links_on(fields.backend)[..., mu, :, :], 3 - mu, 0)
    )
    for _ in range(lattice.grid[mu] - 1):
        segment = fields.pass_on(segment, mu, -1)
        product = product @ segment
    traces = complex(product.reshape(-1, 9)[:, ::4].mean())
    return complex(lattice.world.sum(traces) / lattice.world.size)
