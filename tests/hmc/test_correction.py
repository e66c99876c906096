"""The correction monomial's share of dH against dense matrices, and what it costs."""

import numpy as np
import pytest
from hmc.dense import dense_q, odd_entries, reference_of
from hmc.inputs import dynamics_of, rough_gauge, text

from lqcd.gauge.links import Stream
from lqcd.hmc.actions.zolotarev import zolotarev

STREAM = Stream(1, 0, 4)


def change_of_action(name, backend, precision, **keys):
    """The error of the change between two fields, in units of the allowance, and the solves that it took."""
    keys["AcceptancePrecision"] = precision
    dynamics = dynamics_of(text([name], top={"UseRelativePrecision": "yes"}, **{name: keys}), backend)
    (monomial,), fields, solves = dynamics.monomials, dynamics.fields, dynamics.inverter.begin_trajectory()
    start = rough_gauge(fields)
    end = fields.gauge(fields.drifted(start.links, fields.momenta(Stream(2, 0, 1)), 0.2))
    found = -monomial.heatbath(start, STREAM) + monomial.action(end)
    shape = monomial.fermion.operator(end).shape

    def power_of_s(gauge, exponent):
        reference = reference_of(monomial.quarks, fields.backend.to_host(gauge.links))
        q = dense_q(reference, shape)
        y, vectors = np.linalg.eigh(q @ q.conj().T)
        s = np.sqrt(y) * monomial.approximation.norm * np.array([monomial.factors(value) for value in y])
        return (vectors * s**exponent) @ vectors.conj().T, odd_entries(reference, shape)

    (root, odd), (inverse, _) = power_of_s(start, 1 / 2), power_of_s(end, -1)
    noise = fields.backend.to_host(fields.odd_noise(shape, STREAM))[odd]
    phi, size2 = root @ noise, np.vdot(noise, noise).real
    exact = np.vdot(phi, inverse @ phi).real - size2
    return abs(found - exact) / (monomial.approximation.gain * precision**0.5 * size2), solves


def counts(solves):
    return [sum(entry["phase"] == phase for entry in solves) for phase in ("heatbath", "acc")]


@pytest.mark.parametrize("name", ["clovercor", "strangecor"])
@pytest.mark.parametrize(
    ("precision", "expected"), [(1e-10, [1, 1]), (1e-15, [2, 2]), (1e-20, [4, 3]), (1e-25, [6, 4])]
)
def test_each_order_takes_the_fewest_solves_and_keeps_the_bound(backend, name, precision, expected):
    error, solves = change_of_action(name, backend, precision)
    assert counts(solves) == expected
    assert error < len(solves) + 2


def test_later_terms_are_solved_more_loosely(backend):
    _, solves = change_of_action("clovercor", backend, 1e-25)
    tolerances = [entry["tol"] for entry in solves if entry["phase"] == "acc"]
    assert tolerances[0] == pytest.approx(1e-25**0.5)
    assert np.all(np.diff(np.log10(tolerances)) > 2)


@pytest.mark.parametrize("name", ["clovercor", "strangecor"])
@pytest.mark.parametrize(
    "narrow", [{"StildeMin": 1.5}, {"StildeMax": 0.6}, {"StildeMin": 4, "StildeMax": 400}]
)
def test_the_series_goes_on_where_the_spectrum_leaves_the_range(backend, name, narrow):
    error, solves = change_of_action(name, backend, 1e-14, **narrow)
    assert min(counts(solves)) > 1
    assert error < len(solves) + 2


def test_a_single_low_mode_is_noticed_where_the_first_moment_hides_it(backend):
    """Near the critical mass, a periodic field close to the unit one has a few modes far below all others."""
    keys = {"kappa": 0.125, "StildeMin": 0.002, "StildeMax": 5, "AcceptancePrecision": 1e-8}
    top = {"UseRelativePrecision": "yes", "ThetaT": 0}
    dynamics = dynamics_of(text(["singlecor"], (8, 8, 8, 8), top, singlecor=keys), backend)
    (monomial,), fields = dynamics.monomials, dynamics.fields
    delta = 2 * monomial.approximation.error
    assert delta**2 < monomial.approximation.gain * 1e-4  # so one solve is enough within the range
    for roughness, is_inside in ((0.15, True), (0.01, False)):
        gauge = fields.gauge(fields.drifted(fields.unit_links(), fields.momenta(STREAM), roughness))
        assert (monomial.fermion.spectral_range(gauge, 0)[0] > 0.002) == is_inside
        noise = fields.odd_noise(monomial.fermion.operator(gauge).shape, STREAM)
        monomial.phi = monomial.fermion.packed(gauge, noise)
        solves, size2 = dynamics.inverter.begin_trajectory(), fields.dot(noise, noise)
        assert abs(monomial.action(gauge) / size2 - 1) < delta / 2
        assert (len(solves) == 1) == is_inside


@pytest.mark.parametrize(("degree", "least"), [(3, 1e-2), (10, 8e-6), (12, 3e-3), (32, 1e-12)])
def test_the_filter_bounds_the_error_below_the_range(degree, least):
    approximation = zolotarev(degree, least)
    factors, y = approximation.factors, least * np.linspace(0, 1, 50)
    low_pass = (factors.low_pass_residues() / (y[:, None] + factors.mu**2)).sum(axis=1)
    np.testing.assert_allclose(
        low_pass, np.prod(factors.mu**2 / (y[:, None] + factors.mu**2), axis=1), rtol=1e-8
    )
    z = y * (approximation.norm * np.array([factors(value) for value in y])) ** 2 - 1
    assert np.all(abs(z) <= 2 * approximation.error + low_pass**2 + 1e-14)


def test_the_production_settings_need_only_the_first_order():
    approximation = zolotarev(10, 0.0000344 / 4.3)
    assert ((1 + approximation.error) ** 2 - 1) ** 2 < approximation.gain * 1e-22**0.5


def test_a_few_modes_just_below_the_range_cost_one_loose_solve_more(backend):
    """The lowest eigenvalue is 0.164."""
    error, solves = change_of_action("clovercor", backend, 1e-22, StildeMin=0.23, DegreeOfRational=5)
    assert counts(solves) == [2, 2]
    assert solves[1]["tol"] > 1000 * solves[0]["tol"]
    assert error < 2
