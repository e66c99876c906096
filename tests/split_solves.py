"""Run under mpiexec by test_mpi.py: solve on a grid, and save the solutions for it to check."""

import sys
from pathlib import Path

import numpy as np
from support import SMALL
from tmlqcd import DOUBLET, LIGHT, PRECISIONS, SHIFTS, WITH_RHO, gauge, operator, source

import lqcd
from lqcd.geometry.lattice import parse_extents
from lqcd.geometry.world import World
from lqcd.io.npy import write_spinor

MULTIGRID = {"system": "full", "solver": "mg", "vectors": "8,8"}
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
    **{
        f"x_tmclover {name}": (LIGHT, {"system": "full", "solver": name})
        for name in ("bicgstab", "gcr", "mr")
    },
    "x_QpQm_rho0 deflated": (LIGHT, {"solver": "deflated-cg", "vectors": 4}),
    "x_tmclover mg": (LIGHT, MULTIGRID),
    "x_tmclover mg-split": (LIGHT, MULTIGRID | {"gathered": 0, "schwarz": True}),
    "x_QpQm_rho mg": (WITH_RHO, MULTIGRID | {"system": "qpqm", "gathered": 8}),
    "x_multishift_nd mg": (DOUBLET, MULTIGRID | {"system": "qpqm", "shifts": SHIFTS}),
}
POOLED = "x_tmclover mg-pooled"
"""On the grid 1x1x2x2, its second block fits only once pairs of ranks have pooled level 1."""
ALL = EVERYTHING | {POOLED: (LIGHT, MULTIGRID | {"blocks": "2x3x2x5,2x1x2x2", "gathered": 0})}


def scatter_over_nodes():
    """Even ranks on one node and odd ones on another, as a launcher deals them out in turn."""
    World.node = property(lambda world: World(world.comm and world.comm.Split(world.rank % 2)))


def main(folder, grid, backend, transport, nodes, *names):
    if nodes == "2":
        scatter_over_nodes()
    field = lqcd.load_gauge(SMALL, grid=parse_extents(grid, "grid"))
    lattice = field.lattice
    assert bool(lattice.places) == (nodes == "2")
    for name in names:
        couplings, settings = ALL[name]
        dirac = operator(couplings, backend, field, transport=transport)
        whole = source((*dirac.shape[:-6], *gauge().lattice.shape, 4, 3))
        solution = lqcd.solve(dirac, whole[(..., *lattice.block, slice(None), slice(None))], **settings)
        assert all(history == solution.history for history in lattice.world.gather(solution.history))
        assert not solution.notes
        assert transport in ("auto", dirac.transport)
        write_spinor(Path(folder, f"{name}.npy"), np.asarray(solution.x), lattice)


if __name__ == "__main__":
    main(*sys.argv[1:])
