"""The public objects of lqcd.hmc. The manual's examples of them run in tests/test_docs.py."""

from dataclasses import replace

import numpy as np
import pytest
from hmc.inputs import FOUR_FLAVOURS, fields_of, rough_gauge, run_chain, text, write

import lqcd
from lqcd import InputError, hmc
from solvers import CG

LIGHT = hmc.Quarks(kappa=0.125, csw=1.3, two_kappa_mu=-0.07, rho=0.02, theta_t=0.7)
HEAVY = replace(LIGHT, rho=0.4)
DOUBLET = hmc.Quarks(kappa=0.12, csw=1.1, two_kappa_mubar=0.13, two_kappa_epsbar=0.09, theta_t=0.7)
SOLVING = {"solver": CG(precision="double"), "force_tol": 1e-12, "action_tol": 1e-12, "timescale": 1}
INTEGRATOR = hmc.Integrator([hmc.TwoMN(2), hmc.TwoMN(2)], tau=0.3)


def four_flavours():
    return [
        hmc.GaugeMonomial(2.1, -0.331),
        hmc.DeterminantMonomial(HEAVY, **SOLVING),
        hmc.RatioMonomial(LIGHT, HEAVY, **SOLVING),
        hmc.RationalMonomial(DOUBLET, (0.01, 4.5), 3, **SOLVING),
        hmc.CorrectionMonomial(DOUBLET, (0.01, 4.5), 3, **SOLVING),
    ]


@pytest.fixture
def gauge():
    return rough_gauge(fields_of((2, 2, 2, 2)))


@pytest.mark.filterwarnings("ignore:unused in")
def test_objects_an_input_and_the_command_give_one_chain(tmp_path, backend):
    content = text(FOUR_FLAVOURS, top={"UseRelativePrecision": "yes", "ThermalisationSweeps": 1})
    run_chain(content, tmp_path / "out", 2, backend)
    from_input = hmc.Chain.from_input(write(tmp_path, content), backend=backend)
    from_objects = hmc.Chain(from_input.gauge, four_flavours(), INTEGRATOR, thermalisation=1, backend=backend)
    for chain in (from_input, from_objects):
        dhs = [trajectory.dh for trajectory in chain.run(2)]
        assert dhs == pytest.approx(np.loadtxt(tmp_path / "out/output.data")[:, 2], abs=1e-12)
        assert chain.gauge.fingerprint == lqcd.load_gauge(tmp_path / "out/checkpoint.lime").fingerprint


def test_a_chain_goes_on_from_its_saved_field_with_the_same_monomials(tmp_path, gauge):
    action = four_flavours()[:3]
    whole = hmc.Chain(gauge, action, INTEGRATOR, seed=5, backend="cpu")
    whole.advance()
    lqcd.save_gauge(tmp_path / "saved", whole.gauge)
    saved = lqcd.load_gauge(tmp_path / "saved")
    resumed = hmc.Chain(saved, action, INTEGRATOR, seed=5, next_trajectory=1, backend="cpu")
    tried = resumed.trial(reverse=True, forces=True)
    assert tried.dh == whole.advance().dh == resumed.advance().dh
    assert tried.reversal.links < 1e-13
    assert [force.monomial for force in tried.forces] == ["gauge", "determinant", "ratio"]
    assert tried.work > sum(solve["work"] for solve in tried.solves if solve["phase"] == "derivative") > 0


class Traces(hmc.Monomial):
    """The sum of Re tr U^2, whose force can be made wrong."""

    factor, directions, offset = 2, 4, 0

    def heatbath(self, gauge, stream):
        return self.action(gauge) + self.offset

    def action(self, gauge):
        return np.einsum("...ij,...ji->...", gauge.links, gauge.links).real.sum()

    def force(self, kick):
        staples = self.factor * kick.gauge.links
        staples[..., self.directions :, :, :] = 0
        kick.staples(staples)


def test_a_right_force_passes_the_check(gauge, backend):
    for monomial in (Traces(), hmc.GaugeMonomial(5.6), four_flavours()[3]):
        assert 0 < hmc.check_force(monomial, gauge, backend=backend) < 1e-7


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"factor": 2.0001}, "along the force"),
        ({"factor": -2}, "along the force"),
        ({"factor": np.nan}, "gives nan"),
        ({"factor": 0}, "along a random direction"),
        ({"directions": 3}, "along a random direction"),
        ({"offset": 1}, "the heatbath of traces"),
    ],
)
def test_a_wrong_force_fails_it(gauge, fault, words):
    vars(monomial := Traces()).update(fault)
    with pytest.raises(hmc.WrongForce, match=words):
        hmc.check_force(monomial, gauge, backend="cpu")


def scheme(*moves):
    return hmc.Integrator([type("Mine", (hmc.Timescale,), {"moves": lambda _: list(moves)})(1)])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda _: scheme(hmc.kick(1), hmc.drift(1)), "Mine is not reversible"),
        (lambda _: scheme(hmc.kick(0.4), hmc.drift(1), hmc.kick(0.4)), "kicks of Mine must add up to 1"),
        (lambda _: scheme(0.5, 1, 0.5), "what kick and drift make"),
        (lambda _: hmc.Integrator(hmc.TwoMN(2)), "takes a list"),
        (lambda _: hmc.Integrator([hmc.TwoMN(0)]), "steps of TwoMN"),
        (lambda _: hmc.RatioMonomial(LIGHT, replace(LIGHT, two_kappa_mu=0.3)), "differ only in rho"),
        (lambda _: hmc.DeterminantMonomial(DOUBLET), "need a doublet"),
        (lambda _: hmc.RationalMonomial(LIGHT, (0.01, 3)), "no twisted mass"),
        (lambda _: hmc.RationalMonomial(DOUBLET, (3, 0.01)), "least and a largest"),
        (lambda _: hmc.RationalMonomial(DOUBLET, (0.01, 3), 4, range(2, 6)), r"within range\(4\)"),
        (lambda u: hmc.Chain(u, [Traces(timescale=2)], INTEGRATOR), "timescale of traces .* 0 to 1"),
        (lambda u: hmc.Chain(u, [Traces()] * 2, INTEGRATOR), "listed twice"),
        (lambda u: hmc.Chain(u, [], INTEGRATOR), "at least one monomial"),
        (lambda u: hmc.Chain(u.links, [Traces()], INTEGRATOR), "must be an lqcd.GaugeField"),
        (lambda u: hmc.Chain(lqcd.GaugeField(2 * u.links), [Traces()], INTEGRATOR), r"not in SU\(3\)"),
    ],
)
def test_what_would_not_be_an_exact_chain_is_refused(gauge, build, words):
    with pytest.raises(InputError, match=words):
        build(gauge)
