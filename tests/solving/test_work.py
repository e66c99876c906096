"""`work`: the bytes that a solve's kernels move, in applications of the even-odd operator in double."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import SMALL
from tmlqcd import LIGHT

import lqcd
from lqcd.fusion.traffic import metered
from solvers import combination, overlaps

SITES = 4 * 6 * 8 * 10 // 2


@pytest.fixture
def dirac():
    return lqcd.Dirac(lqcd.load_gauge(SMALL), backend="cpu", **LIGHT)


def test_the_unit_is_one_application_in_double(dirac):
    v = dirac.space.noise(0)
    with metered() as meter:
        dirac.schur @ v
    link, clover, twisted_inverse, spinor = 18 * 8, 54 * 8, 2 * 72 * 8, 24 * 8
    assert (
        meter.bytes == dirac.application_bytes == SITES * (16 * link + clover + twisted_inverse + 5 * spinor)
    )


def test_vector_operations_count(dirac):
    v, basis = dirac.space.noise(0), [dirac.space.noise(seed) for seed in (1, 2, 3)]
    with metered() as outer:
        v + v
        with metered() as inner:
            combination(overlaps(basis, v), basis, v)
    assert (inner.bytes, outer.bytes - inner.bytes) == ((4 + 5) * 192 * SITES, 3 * 192 * SITES)


@pytest.mark.parametrize(
    ("settings", "least", "most"),
    [
        ({"precision": "double"}, 1.05, 1.2),
        ({"precision": "double-single"}, 0.5, 0.65),
        ({"precision": "double-half"}, 0.27, 0.37),
        ({"solver": "bicgstab"}, 0.6, 0.8),
    ],
    ids=str,
)
def test_an_application_costs_as_its_precision_says_and_a_rerun_the_same(dirac, settings, least, most):
    first, second = (lqcd.solve(dirac, lqcd.noise(dirac), **settings) for _ in range(2))
    assert first.work == second.work
    assert least < first.work / first.applications[0] < most


def test_sources_share_the_links_and_shifts_share_the_operator(dirac):
    b = lqcd.noise(dirac)
    one, two = lqcd.solve(dirac, b).work, lqcd.solve(dirac, np.stack([b, b])).work
    assert 1.2 * one < two < 1.6 * one
    few, more = (
        lqcd.solve(dirac, b, shifts=[0.1] * count, precision="double", tol=1e-6).work for count in (2, 3)
    )
    assert few < more < 1.1 * few


def test_threads_do_not_count_each_other(dirac):
    b, operators = lqcd.noise(dirac), [dirac, dirac.with_rho(0.0)]
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda operator: lqcd.solve(operator, b).work, operators))
    assert together == [lqcd.solve(dirac, b).work] * 2
