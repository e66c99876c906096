import json

import numpy as np
import pytest
from support import shared

import lqcd
from lqcd.fields.gauge import GaugeField
from lqcd.io import load_gauge

from . import foreign

LINKS = foreign.random_links((4, 6, 8, 10))


def solve(gauge):
    op = lqcd.Dirac(gauge, kappa=0.12, csw=1.0, two_kappa_mu=0.05)
    solution = lqcd.solve(op, lqcd.noise(op, seed=1))
    assert solution.converged
    return solution.x


def distance(x, expected):
    return np.linalg.norm(x - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("number", range(12))
def test_a_solve_converges_on_other_programs_files(number):
    name = json.loads(shared("formats/manifest.json").read_text())["files"][number]["file"]
    assert np.linalg.norm(solve(load_gauge(shared(f"formats/{name}")))) > 0


@pytest.mark.parametrize("kind", foreign.KINDS)
def test_each_reader_gives_the_solution_of_the_links_that_were_written(kind, tmp_path):
    written = foreign.save(tmp_path / "conf", kind, LINKS)
    assert distance(solve(load_gauge(tmp_path / "conf")), solve(GaugeField(written))) < 1e-8


def test_a_solve_sees_swapped_axes_where_the_plaquette_does_not():
    gauge = GaugeField(foreign.random_links((4, 4, 4, 4)))
    swapped = GaugeField(gauge.links.swapaxes(2, 3)[..., [1, 0, 2, 3], :, :])
    assert swapped.plaquette == pytest.approx(gauge.plaquette, abs=1e-14)
    assert distance(solve(swapped), solve(gauge)) > 0.01
