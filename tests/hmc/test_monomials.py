"""Actions against dense matrices from the NumPy reference, and forces against their actions."""

from dataclasses import replace

import numpy as np
import pytest
from hmc.dense import dense_q, odd_entries, reference_of
from hmc.inputs import MONOMIALS, TWISTED, dynamics_of, rough_gauge, settings_of, text

from lqcd.device import choose_backend
from lqcd.gauge.links import GaugeAlgebra, Stream
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.input import building

FERMIONS = [name for name, (kind, _) in MONOMIALS.items() if kind != "GAUGE"]
WITH_FORCE = [name for name, (kind, _) in MONOMIALS.items() if not kind.endswith("COR")]


def prepared(name, backend, dims):
    dynamics = dynamics_of(text([name], dims, TWISTED), backend)
    (monomial,), gauge = dynamics.monomials, rough_gauge(dynamics.fields)
    return dynamics, monomial, gauge, monomial.heatbath(gauge, Stream(1, 0, 4))


def test_each_theta_reaches_the_operator():
    quarks = prepared("heavy", "cpu", (2, 2, 2, 2))[1].fermion.quarks
    assert (quarks.theta_x, quarks.theta_y, quarks.theta_z, quarks.theta_t) == (0.3, -0.5, 1, 0.7)


@pytest.mark.parametrize("name", WITH_FORCE)
def test_the_force_is_the_gradient_of_the_action(backend, name):
    dynamics, monomial, gauge, _ = prepared(name, backend, (4, 2, 6, 4))
    fields = dynamics.fields
    direction = fields.momenta(Stream(2, 0, 1))
    gradient = -dynamics.force(monomial, gauge)

    def difference(h):
        ahead, behind = (fields.gauge(fields.drifted(gauge.links, direction, s)) for s in (h, -h))
        return (monomial.action(ahead) - monomial.action(behind)) / (2 * h)

    slope = (4 * difference(2e-4) - difference(4e-4)) / 3
    # Along a random direction the slope is about as large as the norm of the gradient.
    assert fields.norm(gradient) > 1
    assert abs(fields.dot(gradient, direction) - slope) < 1e-8 * fields.norm(gradient)


@pytest.mark.parametrize("name", ["light", "cloverrat"])
def test_a_force_is_the_same_through_halos(backend, name):
    settings, forces = settings_of(text([name], (4, 2, 6, 4), TWISTED)), []
    for looped in ((), (0, 1, 2, 3)):
        fields = GaugeAlgebra(replace(settings.lattice, looped=looped), choose_backend(backend))
        (monomial,), gauge = building.dynamics_of(settings, fields).monomials, rough_gauge(fields)
        space = monomial.fermion.operator(gauge).space
        kick = Kick(fields, gauge, force := fields.zero_momenta())
        kick.bilinear(1.0, monomial.fermion, space.noise(1), space.noise(2))
        kick.finish()
        forces.append(fields.backend.to_host(force))
    assert abs(forces[0]).max() > 1
    np.testing.assert_allclose(*forces, rtol=0, atol=1e-13)


@pytest.mark.parametrize("name", FERMIONS)
def test_heatbath_and_action_are_those_of_the_stated_weight(backend, name):
    dynamics, monomial, gauge, from_noise = prepared(name, backend, (2, 2, 2, 2))
    links, phi = map(
        dynamics.fields.backend.to_host, (gauge.links, monomial.fermion.unpacked(gauge, monomial.phi))
    )
    kind = MONOMIALS[name][0]
    reference = reference_of(monomial.quarks, links)
    q, shape, phi = dense_q(reference, phi.shape), phi.shape, phi[odd_entries(reference, phi.shape)]
    if "DET" not in kind:
        y, vectors = np.linalg.eigh(q @ q.conj().T)
        r = np.array([monomial.factors(value) for value in y])
        kernel = 1 / (np.sqrt(y) * monomial.approximation.norm * r) if kind.endswith("COR") else r
        expected = kernel @ abs(vectors.conj().T @ phi) ** 2
    else:
        source = dense_q(reference_of(monomial.denominator, links), shape) @ phi if "RATIO" in kind else phi
        expected = np.linalg.norm(np.linalg.solve(q, source)) ** 2
    if kind in ("CLOVERDET", "NDCLOVERRAT", "CLOVERRAT"):
        blocks = np.linalg.slogdet(reference.site_matrices(~reference.odd)).logabsdet.sum()
        expected -= blocks * (2 if kind == "CLOVERDET" else 1)
    assert monomial.action(gauge) == pytest.approx(expected, abs=1e-10)
    assert from_noise == pytest.approx(expected, abs=1e-10)


def test_one_flavour_is_approximated_on_the_range_of_q_squared():
    _, monomial, _, _ = prepared("strange", "cpu", (2, 2, 2, 2))
    approximation = monomial.approximation
    errors = [abs(1 - y**0.5 * approximation.norm * monomial.factors(y)) for y in np.geomspace(0.01, 4.5, 99)]
    assert [errors[0], max(errors), errors[-1]] == pytest.approx([approximation.error] * 3)
    assert approximation.error < 0.002


@pytest.mark.parametrize(("name", "scale"), [("doublet", 4.5), ("strange", 1)])
def test_the_spectrum_is_found_from_within(backend, name, scale):
    dynamics, monomial, gauge, _ = prepared(name, backend, (2, 2, 2, 2))
    reference = reference_of(monomial.quarks, dynamics.fields.backend.to_host(gauge.links))
    most, *_, least = (
        scale
        * np.linalg.svd(dense_q(reference, monomial.fermion.operator(gauge).shape), compute_uv=False) ** 2
    )
    found_least, found_most = monomial.fermion.spectral_range(gauge, seed=0)
    assert least - 1e-12 <= found_least <= 1.02 * least
    assert 0.98 * most <= found_most <= most + 1e-12
    assert max(map(monomial.relative_error, (least, most))) <= monomial.approximation.error
    assert monomial.relative_error(4.5) == pytest.approx(monomial.approximation.error)


@pytest.mark.parametrize(
    ("name", "beta", "c1"), [("wilson", 5.6, 0), ("tlsym", 3.9, -1 / 12), ("iwasaki", 2.1, -0.331)]
)
def test_gauge_actions_have_their_coefficients(name, beta, c1):
    dynamics, _, gauge, action = prepared(name, "cpu", (4, 4, 4, 4))
    loops = dynamics.fields.loops(gauge.links, rectangles=True)
    per_site = (1 - 8 * c1) * 6 * (1 - loops.plaquette) + c1 * 12 * (1 - loops.rectangle)
    assert action == pytest.approx(beta * 256 * per_site, rel=1e-13)
