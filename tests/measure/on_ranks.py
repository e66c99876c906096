"""Run under mpiexec: sources and correlators must be those of one rank."""

import numpy as np
import support
import tmlqcd

import lqcd

whole = tmlqcd.operator(tmlqcd.LIGHT)
for grid in ((1, 1, 1, 2), (1, 2, 1, 1)):
    split = tmlqcd.operator(tmlqcd.LIGHT, field=lqcd.load_gauge(support.SMALL, grid=grid))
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
