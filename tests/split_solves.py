"""Run under mpiexec by test_mpi.py: solve on a grid, and save what the test compares with one rank."""

import sys
from pathlib import Path

import numpy as np
from support import SMALL
from tmlqcd import DOUBLET, LIGHT, PRECISIONS, SHIFTS, WITH_RHO, gauge, operator, source

import lqcd
from lqcd.geometry.lattice import parse_extents
from lqcd.io.npy import write_spinor

EVERYTHING = {
    f"{name} {precision} {pipeline}": (couplings, {"precision": precision, "pipeline": pipeline, **settings})
    for name, couplings, settings in (
        ("x_QpQm_rho", WITH_RHO, {}),
        ("x_multishift_nd", DOUBLET, {"shifts": SHIFTS}),
    )
    for precision in PRECISIONS
    for pipeline in (0, 1)
} | {
    "x_tmclover": (LIGHT, {"system": "full"}),
    "x_QpQm_rho0 overlap": (LIGHT, {"precision": "double", "pipeline": 1, "recurrence": "overlap"}),
}


def main(folder, grid, backend, transport, *names):
    field = lqcd.load_gauge(SMALL, grid=parse_extents(grid, "grid"))
    lattice = field.lattice
    for name in names or EVERYTHING:
        couplings, settings = EVERYTHING[name]
        dirac = operator(couplings, backend, field, transport=transport)
        b = source((*dirac.shape[:-6], *gauge().lattice.shape, 4, 3))[
            (..., *lattice.block, slice(None), slice(None))
        ]
        solution = lqcd.solve(dirac, b, **settings)
        assert all(history == solution.history for history in lattice.world.gather(solution.history))
        assert transport in ("auto", dirac.transport)
        write_spinor(Path(folder, f"{name}.npy"), np.asarray(solution.x), lattice)


if __name__ == "__main__":
    main(*sys.argv[1:])
