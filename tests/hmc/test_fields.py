import numpy as np
import pytest
from hmc.inputs import fields_of, rough_gauge
from scipy.linalg import expm

from lqcd.gauge.links import Stream

DIMS = (4, 6, 2, 8)


def philox(counter, key):
    (a, b, c, d), (k, l) = counter, key  # noqa: E741
    for _ in range(10):
        (high_a, low_a), (high_c, low_c) = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = high_c ^ b ^ k, low_c, high_a ^ d ^ l, low_a
        k, l = (k + 0x9E3779B9) % 2**32, (l + 0xBB67AE85) % 2**32  # noqa: E741
    return a, b, c, d


def gell_mann():
    matrices = np.zeros((8, 3, 3), complex)
    for first, (r, c) in ((0, (0, 1)), (3, (0, 2)), (5, (1, 2))):
        matrices[first, r, c] = matrices[first, c, r] = 1
        matrices[first + 1, r, c], matrices[first + 1, c, r] = -1j, 1j
    matrices[2], matrices[7] = np.diag([1, -1, 0]), np.diag([1, 1, -2]) / 3**0.5
    return matrices


def test_momenta_are_philox_numbers_of_the_seed_trajectory_stream_and_site(backend):
    assert philox((0, 0, 0, 0), (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)  # Random123's
    fields = fields_of(DIMS, backend)
    pairs = fields.backend.to_host(fields.momenta(Stream(5 * 2**32 + 7, 11, 3))).reshape(-1, 16, 2)
    for site, draw in ((0, 0), (201, 15)):
        a, b, c, d = philox((site, draw << 16, 11, 3), (7, 5))
        u, v = (((high << 20 | low >> 12) + 0.5) / 2**52 for high, low in ((a, b), (c, d)))
        expected = np.sqrt(-2 * np.log(u)) * np.exp(2j * np.pi * v)
        np.testing.assert_allclose(pairs[site, draw], [expected.real, expected.imag], atol=1e-14)


def test_noise_is_on_the_odd_sites_with_unit_variance_and_independent_flavours(backend):
    fields = fields_of(DIMS, backend)
    noise = fields.backend.to_host(fields.odd_noise((2, *fields.lattice.shape, 4, 3), Stream(1, 0, 4)))
    odd = fields.lattice.odd_sites()
    up, down = noise[:, odd]
    assert not noise[:, ~odd].any()
    assert abs(np.mean(abs(noise[:, odd]) ** 2) - 1) < 4 / np.sqrt(2 * up.size)
    assert abs(np.mean(up.conj() * down)) < 4 / np.sqrt(up.size)
    assert len(np.unique(noise[:, odd])) == 2 * up.size


def test_a_hot_start_has_the_moments_of_the_haar_measure(backend):
    fields = fields_of((8, 8, 8, 8), backend)
    links = fields.backend.to_host(fields.random_links(3)).reshape(-1, 3, 3)
    traces = np.trace(links, axis1=1, axis2=2)
    np.testing.assert_allclose(np.linalg.det(links), 1, atol=1e-14)
    for moment, exact in ((traces, 0), (abs(traces) ** 2, 1), (traces**3, 1)):
        assert abs(moment.mean() - exact) < 4 * moment.std() / np.sqrt(len(links))


@pytest.mark.parametrize("step", [1e-9, -0.1, 3.0])
def test_a_drift_is_the_matrix_exponential(backend, step):
    fields = fields_of((2, 2, 2, 4), backend)
    links, momenta = fields.random_links(1), fields.momenta(Stream(2, 0, 1))
    moved = fields.drifted(links, momenta, step)
    links, momenta, moved = map(fields.backend.to_host, (links, momenta, moved))
    np.testing.assert_allclose(
        moved, expm(1j * step * np.tensordot(momenta, gell_mann(), 1)) @ links, atol=3e-14
    )


def test_loops_agree_with_products_of_shifted_arrays(backend):
    fields = fields_of(DIMS, backend)
    gauge = rough_gauge(fields)
    links = fields.backend.to_host(gauge.links)

    def path(*directions):
        product = np.broadcast_to(np.eye(3), links[..., 0, :, :].shape)
        for mu in reversed(directions):
            product = links[..., mu, :, :] @ np.roll(product, -1, 3 - mu)
        return product

    planes = [(mu, nu) for mu in range(4) for nu in range(4) if mu != nu]
    traces = sum(np.vdot(path(nu, mu, mu), path(mu, mu, nu)).real for mu, nu in planes)
    loops = fields.loops(gauge.links, rectangles=True)
    assert loops.plaquette == pytest.approx(gauge.plaquette, abs=1e-14)
    assert loops.rectangle == pytest.approx(traces / (36 * fields.sites), abs=1e-14)
