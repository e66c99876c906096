"""The covariant shift and the three smearings, against NumPy and under a gauge transformation."""

import numpy as np
import pytest
import scipy.linalg
import tmlqcd

import lqcd
from lqcd import InputError
from lqcd.device import choose_backend
from lqcd.fields.gauge import on_host
from lqcd.fields.link_means import link_means_on_device
from lqcd.measure import smearing

SHAPE = (3, 4, 5, 8)  # t, z, y, x: odd and unequal extents


def dagger(matrices):
    return matrices.conj().swapaxes(-1, -2)


def beside(field, mu, step):
    return np.roll(field, -step, axis=-3 - mu)


def traceless_part(matrices):
    skew = (matrices - dagger(matrices)) / 2
    return skew - np.einsum("...ii->...", skew)[..., None, None] * np.eye(3) / 3


def random_complex(seed, *shape):
    return np.random.default_rng(seed).normal(size=(*shape, 2)).view(complex)[..., 0]


LINKS = scipy.linalg.expm(traceless_part(0.6 * random_complex(1, *SHAPE, 4, 3, 3)))
ROTATION = scipy.linalg.expm(traceless_part(2 * random_complex(2, *SHAPE, 3, 3)))
PSI = random_complex(3, 2, *SHAPE, 4, 3)


def transformed(links):
    return np.stack([ROTATION @ links[..., mu, :, :] @ dagger(beside(ROTATION, mu, 1)) for mu in range(4)], 4)


def shift(links, psi, mu, sign):
    link = links[..., mu, :, :]
    return beside(psi, mu, 1) @ link.swapaxes(-1, -2) if sign > 0 else beside(psi @ link.conj(), mu, -1)


def gaussian(links, psi, alpha, steps):
    for _ in range(steps):
        psi = (psi + alpha * sum(shift(links, psi, mu, s) for mu in range(3) for s in (1, -1))) / (
            1 + 6 * alpha
        )
    return psi


def staples(links, mu, directions):
    total, along = 0, links[..., mu, :, :]
    for nu in set(directions) - {mu}:
        across = links[..., nu, :, :]
        total = total + across @ beside(along, nu, 1) @ dagger(beside(across, mu, 1))
        total = total + beside(dagger(across) @ along @ beside(across, mu, 1), nu, -1)
    return total


def stout(link, staple):
    return scipy.linalg.expm(traceless_part(staple @ dagger(link))) @ link


def ape(link, staple):
    left, _, right = np.linalg.svd(link + staple)
    return left @ right / np.linalg.det(left @ right)[..., None, None] ** (1 / 3)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("mu", range(4))
def test_the_covariant_shift_is_numpys(backend, mu, sign):
    found = lqcd.covariant_shift(lqcd.GaugeField(LINKS), PSI, "xyzt"[mu], sign, backend=backend)
    np.testing.assert_allclose(found, shift(LINKS, PSI, mu, sign), rtol=0, atol=1e-13)


@pytest.mark.parametrize("steps", [0, 1, 6])
@pytest.mark.parametrize("work_bytes", [2**30, 400_000], ids=["all slices at once", "two at a time"])
def test_gaussian_smearing_is_numpys_and_covariant(backend, steps, work_bytes, monkeypatch):
    monkeypatch.setattr(smearing, "_WORK_BYTES", work_bytes)
    options = {"alpha": 0.8, "steps": steps, "backend": backend}
    found = lqcd.gaussian_smear(lqcd.GaugeField(LINKS), PSI, **options)
    np.testing.assert_allclose(found, gaussian(LINKS, PSI, 0.8, steps), rtol=0, atol=1e-13)
    turn = ROTATION.swapaxes(-1, -2)
    turned = lqcd.gaussian_smear(lqcd.GaugeField(transformed(LINKS)), PSI @ turn, **options)
    np.testing.assert_allclose(turned, found @ turn, rtol=0, atol=1e-13)


def test_a_stack_that_shares_its_links_on_a_gpu_is_smeared_alike(backend):
    stack = np.stack([np.roll(PSI[0], k, axis=3) for k in range(7)])
    found = lqcd.gaussian_smear(lqcd.GaugeField(LINKS), stack, alpha=0.8, steps=3, backend=backend)
    np.testing.assert_allclose(found, gaussian(LINKS, stack, 0.8, 3), rtol=0, atol=1e-13)


@pytest.mark.parametrize("times", [[], [1], [2], [0, 2]])
def test_a_real_source_with_empty_time_slices_is_smeared_alike(backend, times):
    source = PSI[0].real * np.isin(range(3), times).reshape(3, 1, 1, 1, 1, 1)
    found = lqcd.gaussian_smear(lqcd.GaugeField(1.1 * LINKS), source, alpha=4, steps=3, backend=backend)
    np.testing.assert_allclose(found, gaussian(1.1 * LINKS, source, 4, 3), rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("smear", "options", "rule", "directions"),
    [
        (lqcd.stout_smear, {"rho": 0.12}, stout, range(4)),
        (lqcd.stout_smear, {"rho": 0.4, "directions": "tzx"}, stout, (0, 2, 3)),
        (lqcd.ape_smear, {"alpha": 0.5}, ape, range(3)),
        (lqcd.ape_smear, {"alpha": 2.5, "directions": "xyzt"}, ape, range(4)),
    ],
)
def test_link_smearing_is_numpys_and_covariant(backend, smear, options, rule, directions):
    weight, wanted = next(iter(options.values())), LINKS.copy()
    for _ in range(2):
        old = wanted.copy()
        for mu in directions:
            wanted[..., mu, :, :] = rule(old[..., mu, :, :], weight * staples(old, mu, directions))
    found, turned = (
        smear(lqcd.GaugeField(links), steps=2, backend=backend, **options)
        for links in (LINKS, transformed(LINKS))
    )
    np.testing.assert_allclose(found.links, wanted, rtol=0, atol=1e-12)
    np.testing.assert_allclose(turned.links, transformed(wanted), rtol=0, atol=1e-12)


def test_the_kernels_plaquette_and_link_trace_are_numpys(backend):
    gauge, chosen = lqcd.GaugeField(1.1 * LINKS), choose_backend(backend)
    found = link_means_on_device(gauge.links_on(chosen), gauge.lattice, chosen)
    assert found == pytest.approx((gauge.plaquette, gauge.link_trace), abs=1e-14)


@pytest.mark.parametrize("backend", ["gpu"], indirect=True)
def test_a_field_goes_from_tool_to_tool_without_a_copy_to_the_host(backend):
    import cupy

    def chain(gauge, psi, backend):
        flowed = lqcd.gradient_flow(
            lqcd.ape_smear(gauge, alpha=0.5, steps=1, backend=backend), 0.02, backend=backend
        )
        field = lqcd.stout_smear(flowed.gauge, rho=0.1, steps=1, backend=backend)
        psi = lqcd.gaussian_smear(field, psi, alpha=1, steps=2, backend=backend)
        psi = lqcd.covariant_shift(field, psi, "t", -1, backend=backend)
        return field, field.plaquette, tmlqcd.operator(tmlqcd.LIGHT, backend, field).apply("M", psi)

    gauge = tmlqcd.gauge()
    psi = tmlqcd.source((*gauge.lattice.shape, 4, 3))
    _, plaquette, wanted = chain(gauge, psi, "cpu")
    for start, kind in ((gauge, np.ndarray), (lqcd.GaugeField(cupy.asarray(gauge.links)), cupy.ndarray)):
        field, found_plaquette, found = chain(start, cupy.asarray(psi), backend)
        assert list(field._copies) == ["gpu"]
        assert isinstance(field.links, kind)
        assert isinstance(found, cupy.ndarray)
        assert found_plaquette == pytest.approx(plaquette, abs=1e-13)
        assert tmlqcd.distance(on_host(found), wanted) < 1e-12


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda gauge: lqcd.covariant_shift(gauge, PSI, 0, 1), "x, y, z, t"),
        (lambda gauge: lqcd.covariant_shift(gauge, PSI, "x", 0), "sign"),
        (lambda gauge: lqcd.covariant_shift(gauge, PSI[..., :2], "x", 1), "shape"),
        (lambda gauge: lqcd.gaussian_smear(gauge, PSI, alpha=-1 / 6, steps=1), "negative"),
        (lambda gauge: lqcd.gaussian_smear(gauge, PSI, alpha=1, steps=1.5), "steps"),
        (lambda gauge: lqcd.gaussian_smear(gauge, "psi", alpha=1, steps=1), "numbers"),
        (lambda gauge: lqcd.stout_smear(gauge, rho=np.nan, steps=1), "rho"),
        (lambda gauge: lqcd.stout_smear(gauge, rho=0.1, steps=1, directions="xx"), "directions"),
        (lambda gauge: lqcd.ape_smear(gauge, alpha=0.1, steps=1, directions="xyw"), "directions"),
        (lambda gauge: lqcd.ape_smear(lqcd.GaugeField(0 * gauge.links), alpha=0.1, steps=1), "far from SU"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises(InputError, match=words):
        call(lqcd.GaugeField(LINKS))
