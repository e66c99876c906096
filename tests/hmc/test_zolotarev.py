import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lqcd.hmc.actions.zolotarev import zolotarev

ranges = st.floats(-12, -0.05).map(lambda exponent: 10**exponent)


def test_the_error_is_the_one_that_tmlqcd_prints_for_the_doublet_input():
    assert zolotarev(12, 0.01225 / 3.5).error == pytest.approx(7.660831e-13, rel=5e-3)


@given(st.integers(1, 32), ranges)
def test_the_stated_error_bounds_the_whole_range(degree, least):
    approximation = zolotarev(degree, least)
    errors = [1 - y**0.5 * approximation.norm * approximation.factors(y) for y in np.geomspace(least, 1, 300)]
    assert np.abs(errors).max() <= 1.001 * approximation.error + 2e-14
    assert np.all(np.diff(approximation.factors.mu) < 0)


def test_it_is_optimal_since_its_error_alternates_2n_plus_2_times():
    approximation = zolotarev(5, 1e-4)
    ys = np.geomspace(1e-4, 1, 5000)
    errors = np.array([1 - y**0.5 * approximation.norm * approximation.factors(y) for y in ys])
    extreme = np.sign(errors[np.abs(errors) > 0.999 * approximation.error])
    assert np.count_nonzero(np.diff(extreme)) + 1 == 12


@given(st.integers(1, 16), ranges, st.floats(-1, 1), st.data())
def test_partial_fractions_equal_their_products(degree, least, q, data):
    first = data.draw(st.integers(0, degree - 1))
    part = zolotarev(degree, least).factors.part(range(first, data.draw(st.integers(first + 1, degree))))
    assert 1 + np.sum(part.residues() / (q * q + part.mu**2)) == pytest.approx(part(q * q), rel=1e-12)
    root = 1 + 1j * np.sum(part.root_residues() / (q + 1j * part.nu))
    assert abs(root) ** -2 == pytest.approx(part(q * q), rel=1e-9)
