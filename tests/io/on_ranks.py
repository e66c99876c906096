"""Run by test_ranks.py under mpiexec: on each grid, read the folder's files and write them again."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import lqcd
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.geometry import slabs
from lqcd.geometry.lattice import parse_extents
from lqcd.geometry.world import ALONE, launched_world
from lqcd.io import load_gauge, save_gauge
from lqcd.io.npy import write_spinor
from lqcd.io.propagator import write_propagator
from lqcd.io.spinors import read_spinors

folder, world = Path(sys.argv[1]), launched_world()
slabs.SLAB_SITES = 50  # so that a block has several
for name in sys.argv[2:]:
    grid = parse_extents(name, "grid")
    for path in sorted(folder.glob("*.gauge")):
        whole, gauge = load_gauge(path, comm=ALONE), load_gauge(path, grid=grid, comm=world.comm)
        assert gauge.lattice.grid == grid
        assert np.array_equal(gauge.links, whole.links[gauge.lattice.block])
        assert gauge.fingerprint == whole.fingerprint
        assert gauge.plaquette == pytest.approx(whole.plaquette, abs=1e-14)
        assert gauge.link_trace == pytest.approx(whole.link_trace, abs=1e-14)

    tiled = load_gauge(path, tile=2, grid=grid)
    assert np.array_equal(tiled.links, np.tile(whole.links, (2, 2, 2, 2, 1, 1, 1))[tiled.lattice.block])
    assert tiled.fingerprint == whole.fingerprint

    lattice = gauge.lattice
    save_gauge(folder / f"{name}.ildg", gauge, bits=32)
    save_gauge(folder / f"{name}.nersc", gauge, format="nersc")
    spinors = read_spinors(folder / "source.npy", lattice)
    write_spinor(folder / f"{name}.npy", spinors, lattice)
    write_propagator(
        folder / f"{name}.prop", spinors, lattice, kappa=0.25, iterations=1, residual2=0, gauge=gauge
    )

    operator = SimpleNamespace(lattice=lattice, shape=spinors.shape[1:])
    lqcd.save_spinor(folder / f"{name}.lime", spinors, operator)
    assert np.array_equal(read_spinors(folder / f"{name}.lime", lattice), spinors)
    assert np.array_equal(read_spinors(folder / f"{name}.prop", lattice, kappa=0.25), spinors)
    gathered = lqcd.gather(spinors, operator)
    assert np.array_equal(gathered, np.load(folder / "source.npy")) if world.is_root else gathered is None

    # What is wrong in one block is refused by every rank.
    with pytest.raises(InputError, match="NaN"):
        read_spinors(folder / "nan.npy", lattice)
    with pytest.raises(InputError, match="NaN"):
        GaugeField(gauge.links * (np.nan if world.is_root else 1), lattice)
    with pytest.raises(InputError, match="length of the stack"):
        lqcd.gather(spinors[: 1 + world.is_root], operator)
    with pytest.raises(InputError, match="checksum"):
        load_gauge(folder / "damaged", grid=grid)
