"""Run under mpiexec: sources, correlators and the measurement tools must be those of one rank."""

import numpy as np
import support
import tmlqcd

import lqcd
from lqcd.gauge.links import GaugeAlgebra
from lqcd.measure.polyakov import polyakov_loop


def fields_by_tool(gauge, dirac, x):
    """Each result has the lattice's axes first."""
    source = x * (dirac.lattice.coordinates()[3] == 7)[..., None, None]
    spinors = [
        *(lqcd.covariant_shift(gauge, x[:2], axis, sign) for axis in "xyzt" for sign in (1, -1)),
        *(lqcd.gaussian_smear(gauge, each, alpha=0.7, steps=3) for each in (x[:2], source)),
        lqcd.physical_basis(dirac, x, 6),
        *lqcd.diluted_noise(dirac, spin=True, spacing=(1, 2, 1, 3), seed=4),
    ]
    smeared = lqcd.stout_smear(gauge, rho=0.1, steps=2), lqcd.ape_smear(gauge, alpha=0.5, steps=2)
    return [*(np.moveaxis(each, 0, 4) for each in spinors), *(each.links for each in smeared)]


def sums_by_tool(gauge, x):
    fields = GaugeAlgebra.of(gauge.lattice, "cpu", "auto")
    sums = lqcd.time_slice_sums(gauge, x[0], [(1, -2, 1)], (1, 4, 2, 6))
    return [*sums.ravel(), *(polyakov_loop(fields, gauge, mu) for mu in range(4))]


whole = tmlqcd.operator(tmlqcd.LIGHT)
for grid in ((1, 1, 1, 2), (1, 2, 1, 1), (2, 1, 1, 1)):
    gauge = lqcd.load_gauge(support.SMALL, grid=grid)
    split = tmlqcd.operator(tmlqcd.LIGHT, field=gauge)
    block = split.lattice.block
    for kind in ("z2", "z4"):
        assert np.array_equal(
            lqcd.slice_noise(split, 7, kind=kind), lqcd.slice_noise(whole, 7, kind=kind)[block]
        )
    assert np.array_equal(
        lqcd.point_sources(split, (1, 4, 2, 6)), lqcd.point_sources(whole, (1, 4, 2, 6))[:, *block]
    )
    x = tmlqcd.source((12, *whole.shape))
    one, other = lqcd.correlators(split, x[:, *block], 6), lqcd.correlators(whole, x, 6)
    np.testing.assert_allclose(one.meson("x", "5y"), other.meson("x", "5y"), atol=1e-13)
    found, wanted = fields_by_tool(gauge, split, x[:, *block]), fields_by_tool(tmlqcd.gauge(), whole, x)
    for one, other in zip(found, wanted, strict=True):
        assert np.array_equal(one, other[block])
    np.testing.assert_allclose(sums_by_tool(gauge, x[:, *block]), sums_by_tool(tmlqcd.gauge(), x), atol=1e-12)
