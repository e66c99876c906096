from pathlib import Path

import numpy as np
import pytest
from support import python, read_propagator

from lqcd.io import load_gauge, save_gauge

from . import foreign


@pytest.mark.parametrize(
    ("ranks", "dims", "grids"),
    [
        (2, (4, 6, 10, 6), ["2x1x1x1", "1x2x1x1", "1x1x2x1", "1x1x1x2"]),
        (3, (12, 2, 6, 6), ["3x1x1x1", "1x1x3x1", "1x1x1x3"]),
        (4, (4, 6, 4, 6), ["2x2x1x1", "1x1x2x2"]),
    ],
)
def test_files_do_not_depend_on_the_grid(ranks, dims, grids, tmp_path):
    links = foreign.random_links(dims)
    for kind in foreign.ONE_OF_EACH:
        foreign.save(tmp_path / f"{kind}.gauge", kind, links)
    (tmp_path / "damaged").write_bytes(foreign.milc(links)[:-4] + bytes(4))
    spinors = np.random.default_rng(2).normal(size=(2, *dims[::-1], 4, 3, 2)) @ [1, 1j]
    np.save(tmp_path / "source.npy", np.asfortranarray(spinors))
    damaged = spinors[0].copy()
    damaged.flat[-1] = np.nan
    np.save(tmp_path / "nan.npy", damaged)

    script = Path(__file__).with_name("on_ranks.py")
    result = python("-m", "mpi4py", script, tmp_path, *grids, ranks=ranks)
    assert result.returncode == 0, result.stderr

    gauge = load_gauge(max(tmp_path.glob("*.gauge")))
    save_gauge(tmp_path / "alone.ildg", gauge, bits=32)
    save_gauge(tmp_path / "alone.nersc", gauge, format="nersc")
    for grid in grids:
        for suffix in ("ildg", "nersc"):
            assert (tmp_path / f"{grid}.{suffix}").read_bytes() == (tmp_path / f"alone.{suffix}").read_bytes()
        assert np.array_equal(np.load(tmp_path / f"{grid}.npy"), spinors)
        assert np.array_equal(read_propagator(tmp_path / f"{grid}.prop"), spinors / 2)
        assert np.array_equal(read_propagator(tmp_path / f"{grid}.lime"), spinors)
    assert list(tmp_path.glob(".*")) == []
