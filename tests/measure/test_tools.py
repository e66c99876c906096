"""The gamma matrices, sums over time slices, diluted noise and the physical basis."""

import itertools

import numpy as np
import pytest
import tmlqcd

import lqcd
from lqcd import InputError
from lqcd.fields.gauge import on_host
from lqcd.gauge.links import GaugeAlgebra
from lqcd.measure.polyakov import polyakov_loop
from lqcd.reference import GAMMA, GAMMA_5, Reference

TAU_3 = np.diag([1, -1])


def tiny(couplings, backend="cpu"):
    return tmlqcd.operator(couplings, backend, tmlqcd.tiny_gauge())


def test_the_gamma_matrices_are_the_operators():
    C = lqcd.gamma("C")
    for axis, matrix in zip("xyzt", GAMMA, strict=True):
        assert np.array_equal(lqcd.gamma(axis), matrix)
        assert np.array_equal(C @ matrix @ np.linalg.inv(C), -matrix.T)
    assert np.array_equal(lqcd.gamma("txyz"), GAMMA_5)
    lqcd.gamma("5")[...] = 0
    assert np.array_equal(lqcd.gamma("5"), GAMMA_5)


def test_a_plane_wave_has_one_momentum(backend):
    dirac, site = tmlqcd.operator(tmlqcd.LIGHT, backend), (1, 2, 3, 4)
    t, z, y, x = np.indices(dirac.lattice.shape)
    wave = ((t - 4) % 10) * np.exp(2j * np.pi * ((x - 1) / 4 - 2 * (y - 2) / 6 + 3 * (z - 3) / 8))
    field = lqcd.array_module(dirac).asarray(wave[..., None] * [1, 2j])
    sums = lqcd.time_slice_sums(dirac, field, [(1, -2, 3), (-1, 2, -3), (0, 0, 0)], site)
    np.testing.assert_allclose(sums, np.einsum("t,p,k->tpk", range(10), [192, 0, 0], [1, 2j]), atol=1e-11)
    np.testing.assert_allclose(lqcd.time_slice_sums(tmlqcd.gauge(), t), 192 * np.arange(10))


@pytest.mark.parametrize("couplings", [tmlqcd.LIGHT, tmlqcd.DOUBLET], ids=["one flavour", "doublet"])
@pytest.mark.parametrize(("kind", "values"), [("z2", 2), ("z4", 4)])
def test_diluted_pieces_are_disjoint_and_add_up_to_the_noise(backend, couplings, kind, values):
    dirac = tiny(couplings, backend)

    def pieces(**options):
        return np.array([on_host(stack) for stack in lqcd.diluted_noise(dirac, kind=kind, **options)])

    whole, cut = pieces().sum(axis=(0, 1)), pieces(spin=True, spacing=(3, 1, 1, 2))
    assert abs(whole) == pytest.approx(1)
    assert len(np.unique(whole)) == values
    for other in (
        1,
        pieces(seed=1).sum(axis=(0, 1)),
        *(np.roll(whole, 1, axis) for axis in range(whole.ndim)),
    ):
        assert abs(np.mean(whole.conj() * other)) < 0.2
    assert cut.shape == (6, 4 * dirac.flavours, *dirac.shape)
    assert np.array_equal(cut.sum(axis=(0, 1)), whole)
    assert np.count_nonzero(cut) == whole.size
    *_, t, _, _, x, spin, _ = np.nonzero(cut[3, 2])
    assert (set(t), set(x), set(spin)) == ({1, 3}, {0, 3}, {2})
    (on_slice,) = pieces(colour=True, time=2)
    assert np.array_equal(on_slice.sum(axis=0), whole * (np.arange(4) == 2).reshape(4, 1, 1, 1, 1, 1))


@pytest.mark.parametrize(
    "masses",
    [{"two_kappa_mu": 0.3}, {"two_kappa_mu": -0.3}, {"two_kappa_mubar": 0.3, "two_kappa_epsbar": 0.1}],
)
def test_the_physical_propagator_inverts_the_physical_operator(backend, masses):
    """That has an untwisted mass, a twisted Wilson term, and -1 on the time links that lead to the source."""
    dirac, site = tiny(tmlqcd.CLOVER | masses, backend), (1, 0, 1, 3)
    flavours, sources = dirac.flavours, lqcd.point_sources(dirac, site)
    x = lqcd.solve(dirac, lqcd.array_module(dirac).asarray(sources), system="full", tol=1e-12).x
    found = on_host(lqcd.physical_basis(dirac, x, source_time=3)).reshape(-1, flavours, *dirac.shape[-6:])
    links = tmlqcd.tiny_gauge().links.copy()
    links[2, ..., 3, :, :] *= -1
    massless = Reference(links, **tmlqcd.CLOVER, theta_t=0)
    if flavours == 1:
        mass, twist = np.array([[0.3]]), np.sign([[masses["two_kappa_mu"]]])
    else:
        mass, twist = 0.3 * np.eye(2) - 0.1 * TAU_3, 1 - np.eye(2)

    def untwisted(psi):
        return (psi - 1j * np.tensordot(twist, GAMMA_5 @ psi, 1)) / np.sqrt(2)

    for psi, source in zip(found, sources, strict=True):
        image = untwisted(np.array([massless.M(each) for each in untwisted(psi)])) + np.tensordot(
            mass, psi, 1
        )
        np.testing.assert_allclose(image.ravel(), source.ravel(), atol=1e-11)


def test_the_sink_alone_can_be_rotated_by_any_angle():
    dirac = tiny(tmlqcd.LIGHT | {"theta_t": 0.0})
    x = tmlqcd.source(dirac.shape)
    wanted = (np.cos(0.2) * np.eye(4) + 1j * np.sin(0.2) * GAMMA_5) @ x
    np.testing.assert_allclose(lqcd.physical_basis(dirac, x, angle=0.4, ends="sink"), wanted, atol=1e-15)


def test_the_polyakov_loop_is_the_mean_over_all_lines(backend):
    gauge = tmlqcd.tiny_gauge()
    lines = [gauge.links[:, z, y, x, 3] for z, y, x in itertools.product(range(2), range(2), range(4))]
    found = polyakov_loop(GaugeAlgebra.of(gauge.lattice, backend, "auto"), gauge, 3)
    assert found == pytest.approx(
        np.mean([np.trace(np.linalg.multi_dot(list(u))) / 3 for u in lines]), abs=1e-14
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda dirac: lqcd.gamma("g5"), "each letter"),
        (lambda dirac: lqcd.time_slice_sums(dirac, np.ones((12, *dirac.shape))), "first axes"),
        (lambda dirac: lqcd.time_slice_sums(dirac, np.ones(dirac.shape), (1, 0, 0)), "triples"),
        (lambda dirac: lqcd.diluted_noise(dirac, spacing=(1, 1, 0, 1)), "spacing in z"),
        (lambda dirac: lqcd.diluted_noise(dirac, time=4), "from 0 to 3"),
        (lambda dirac: lqcd.physical_basis(dirac, np.ones(dirac.shape)), "12 solutions"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises(InputError, match=words):
        call(tiny(tmlqcd.LIGHT))
