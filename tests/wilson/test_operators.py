from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL_32
from tmlqcd import (
    BOUNDS,
    CLOVER,
    DOUBLET,
    LIGHT,
    WITH_RHO,
    distance,
    gauge,
    operator,
    reference,
    source,
    stored,
)

import lqcd
from lqcd.device import choose_backend
from lqcd.device.cpu import Cpu
from lqcd.geometry.world import ALONE
from lqcd.reference import GAMMA_5
from lqcd.wilson.site_inverse import InverseForm

TMLQCD = {
    "M_wilson": ({"kappa": 0.134}, "M"),
    "M_clover": (CLOVER, "M"),
    "M_tm": ({"kappa": 0.134, "two_kappa_mu": 0.008}, "M"),
    "M_tmclover": (LIGHT, "M"),
    "Qp_rho": (WITH_RHO, "Qp"),
    "QpQm_rho0": (LIGHT, "QpQm"),
    "QpQm_rho": (WITH_RHO, "QpQm"),
    "M_nd": (DOUBLET, "M"),
    "Q_nd": (DOUBLET, "Q"),
    "QQdag_nd": (DOUBLET, "QQdag"),
}

DISTINCT = {
    "negative mu": {
        "kappa": 0.121,
        "csw": 1.3,
        "two_kappa_mu": -0.37,
        "rho": 0.05,
        "theta_t": 0.4,
        "theta_x": 0.3,
        "theta_y": -0.5,
        "theta_z": 0.7,
    },
    "untwisted": {"kappa": 0.121, "csw": 1.3, "theta_t": 0.0},
    "no clover": {"kappa": 0.17, "two_kappa_mu": 0.21, "rho": -0.03},
    "heavy doublet": {
        "kappa": 0.12,
        "csw": 1.1,
        "two_kappa_mubar": -0.9,
        "two_kappa_epsbar": 0.55,
        "stilde_max": 3.0,
    },
    "doublet, eps above mu": {"kappa": 0.12, "csw": 1.1, "two_kappa_mubar": 0.1, "two_kappa_epsbar": 0.4},
    "doublet, no clover": {"kappa": 0.15, "two_kappa_mubar": 0.3, "two_kappa_epsbar": 0.2},
}


def by_reference(check, name, b):
    if name == "M":
        return check.M(b)
    if name == "Mdag":
        twist = "two_kappa_mu" if check.two_kappa_mubar is None else "two_kappa_mubar"
        return GAMMA_5 @ replace(check, **{twist: -getattr(check, twist)}).M(GAMMA_5 @ b)
    return check.QQdag(b) if name in ("QpQm", "QQdag") else check.Q(b, dagger=name in ("Qm", "Qdag"))


@cache
def compressing_cpu():
    backend = Cpu(ALONE)
    backend.compresses_links = True
    return backend


@pytest.fixture
def compressing(backend):
    return compressing_cpu() if backend == "cpu" else choose_backend("gpu")


@pytest.mark.parametrize("case", TMLQCD)
def test_the_numpy_operator_gives_tmlqcds_vectors(case):
    couplings, name = TMLQCD[case]
    expected = stored(case)
    assert distance(by_reference(reference(couplings), name, source(expected.shape)), expected) < 1e-14


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("case", TMLQCD)
def test_the_kernels_give_tmlqcds_vectors(case, precision, backend):
    couplings, name = TMLQCD[case]
    expected = stored(case)
    error = distance(operator(couplings, backend).apply(name, source(expected.shape), precision), expected)
    assert error < BOUNDS[precision]
    assert precision == "double" or error > BOUNDS[precision] / 100, "this was not computed in that precision"


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("case", DISTINCT)
def test_every_operator_and_dagger_with_all_couplings_distinct(case, precision, backend):
    dirac, check = operator(DISTINCT[case], backend), reference(DISTINCT[case])
    b = lqcd.noise(dirac, seed=3)
    for name in dirac._NAMES:
        assert distance(dirac.apply(name, b, precision), by_reference(check, name, b)) < BOUNDS[precision], (
            name
        )


def test_the_inverse_is_abridged_only_where_that_is_exact_to_the_precision():
    def forms(couplings):
        coefficients = operator(couplings).coefficients
        return [coefficients.inverse(storage).form for storage in BOUNDS]

    assert forms(LIGHT) == [InverseForm.BOTH, InverseForm.BOTH, InverseForm.SQUARED]
    assert forms(DISTINCT["negative mu"]) == [InverseForm.BOTH] * 3


@pytest.mark.parametrize(
    ("epsbar", "form"), [(0.0239, InverseForm.SERIES), (0.2, InverseForm.BOTH)], ids=["near", "apart"]
)
def test_single_precision_takes_the_series_only_where_it_is_exact(epsbar, form, compressing):
    couplings = CLOVER | {"two_kappa_mubar": 0.0264, "two_kappa_epsbar": epsbar}
    dirac = operator(couplings, compressing)
    assert dirac.coefficients.inverse("single").form == form
    b = lqcd.noise(dirac)
    assert distance(dirac.apply("Q", b, "single"), reference(couplings).Q(b)) < BOUNDS["single"] / 3


def open_boundary():
    links = gauge().links.copy()
    links[-1, :, :, :, 3] = 0
    return lqcd.GaugeField(links)


@pytest.mark.parametrize(
    ("field", "reals"),
    [
        (gauge, [12, 12, 12]),
        (open_boundary, [12, 12, 12]),
        (lambda: gauge(SMALL_32), [18, 12, 12]),
        (lambda: lqcd.GaugeField(gauge().links * 1.2 * np.exp(0.3j)), [18, 18, 18]),
    ],
    ids=["unitary", "open boundary", "32 bits", "not unitary"],
)
def test_links_are_compressed_only_where_that_is_exact(field, reals, compressing):
    field = field()
    dirac = operator(LIGHT, compressing, field)
    b = lqcd.noise(dirac)
    assert [dirac.coefficients.links(storage).reals for storage in BOUNDS] == reals
    for precision, bound in BOUNDS.items():
        assert distance(dirac.apply("M", b, precision), reference(LIGHT, field).M(b)) < bound


def test_a_clover_term_that_is_not_positive_is_inverted(backend):
    couplings = {"kappa": 0.134, "csw": 9.0}
    dirac, check = operator(couplings, backend), reference(couplings)
    assert np.linalg.eigvalsh(check.clover).min() < -0.5
    b = lqcd.noise(dirac)
    assert distance(dirac.apply("Qp", b), check.Q(b)) < 1e-10


def test_a_singular_even_block_is_named(backend):
    check = reference({"kappa": 0.134, "csw": 1.0})
    lowest = np.linalg.eigvalsh(check.clover[0, 0, 0, 0])[0]
    for couplings in (
        {"kappa": 0.134, "csw": 1 / (1 - lowest)},
        {"kappa": 0.134, "csw": 1.0, "two_kappa_mubar": 0.0, "two_kappa_epsbar": lowest},
        {"kappa": 0.134, "two_kappa_mubar": 0.75, "two_kappa_epsbar": 1.25},
    ):
        with pytest.raises(lqcd.InputError, match="even-site block is singular"):
            operator(couplings, backend)


@given(st.tuples(*[st.sampled_from([2, 4, 6])] * 4), st.integers(0, 2**32))
def test_any_even_extents(shape, seed):
    random = np.random.default_rng(seed)
    field = lqcd.GaugeField(random.normal(size=(*shape, 4, 3, 6)).view(complex) / 3)
    couplings = DISTINCT["negative mu"]
    dirac = operator(couplings, "cpu", field)
    b = lqcd.noise(dirac, seed)
    assert distance(dirac.apply("QpQm", b), reference(couplings, field).QQdag(b)) < 1e-13


def test_an_operator_keeps_its_links_when_the_callers_array_changes():
    links = gauge().links.copy()
    field = lqcd.GaugeField(links)
    links[...] = 0
    b = source(operator(LIGHT).shape)
    assert np.array_equal(operator(LIGHT, field=field).apply("M", b), operator(LIGHT).apply("M", b))


def test_with_rho_is_the_operator_at_that_rho():
    plain, b = operator(LIGHT), source(operator(LIGHT).shape)
    before = plain.apply("Qp", b)
    assert np.array_equal(plain.with_rho(0.06).apply("Qp", b), operator(WITH_RHO).apply("Qp", b))
    assert np.array_equal(plain.apply("Qp", b), before)


def test_the_couplings_are_attributes():
    dirac = operator(DISTINCT["negative mu"])
    assert {name: getattr(dirac, name) for name in DISTINCT["negative mu"]} == DISTINCT["negative mu"]
    assert dirac.with_mu(0.25).mu == pytest.approx(0.25)
    doublet = operator(DOUBLET)
    assert {name: getattr(doublet, name) for name in DOUBLET} == DOUBLET
    assert (doublet.mubar, doublet.epsbar) == pytest.approx((0.039 / 0.268, 0.033 / 0.268))


@pytest.mark.parametrize("mass", [0.0, -0.3])
def test_with_mu_is_the_operator_at_that_mass(mass, backend):
    plain, b = operator(LIGHT, backend), source(operator(LIGHT).shape)
    other = plain.with_mu(two_kappa_mu=mass)
    for dirac, couplings in ((other, LIGHT | {"two_kappa_mu": mass}), (plain, LIGHT)):
        for precision, bound in BOUNDS.items():
            assert distance(dirac.apply("Qp", b, precision), reference(couplings).Q(b)) < bound


@pytest.mark.parametrize("couplings", [WITH_RHO, DOUBLET], ids=["one flavour", "doublet"])
def test_a_linear_operator_is_the_named_one_with_its_adjoint(couplings, backend):
    dirac, check = operator(couplings, backend), reference(couplings)
    u, v = lqcd.noise(dirac, 1), lqcd.noise(dirac, 2)
    for name in dirac._NAMES:
        A, sites = (
            dirac.linear_operator(name),
            (..., check.odd | name.startswith("M"), slice(None), slice(None)),
        )
        image = A @ v[sites].ravel()
        assert distance(image, by_reference(check, name, v)[sites].ravel()) < 1e-13
        assert np.vdot(A.H @ u[sites].ravel(), v[sites]) == pytest.approx(np.vdot(u[sites], image), rel=1e-11)


@pytest.mark.parametrize(
    ("couplings", "words"),
    [
        ({"kappa": float("nan")}, "kappa must be a finite"),
        ({"kappa": -0.1}, "kappa must be positive"),
        ({"kappa": 0.1, "mu": 1e100}, "mu must be a number above"),
        ({"kappa": 0.1, "theta_y": "1"}, "theta_y must be a finite"),
        ({"kappa": 0.1, "mu": 0.1, "two_kappa_mu": 0.1}, "same setting"),
        (DOUBLET | {"stilde_max": 0.0}, "stilde_max"),
    ],
)
def test_bad_couplings_are_refused(couplings, words):
    with pytest.raises(lqcd.InputError, match=words):
        operator(couplings)


@pytest.mark.parametrize("couplings", [LIGHT, DOUBLET], ids=["one flavour", "doublet"])
def test_an_operator_applies_to_a_stack(couplings, backend):
    dirac = operator(couplings, backend)
    stack = np.stack([lqcd.noise(dirac, seed) for seed in range(3)])
    assert distance(dirac.apply("M", stack), np.stack([dirac.apply("M", each) for each in stack])) < 1e-14
