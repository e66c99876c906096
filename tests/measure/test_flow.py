import numpy as np
import pytest
import support
from hmc.inputs import fields_of, rough_gauge

import lqcd
from lqcd import InputError
from lqcd.measure.flow import Flow


def test_the_first_steps_are_tmlqcds(backend):
    """P, Esym, Wsym and Qsym at t = 0.06, as tmLQCD 6.1.0 computed them."""
    gauge = lqcd.load_gauge(support.SMALL)
    flow = lqcd.gradient_flow(gauge, 0.08, step=0.02, backend=backend)
    found = [flow.plaquette[3], flow.energy_clover[3], flow.w[3], flow.charge[3]]
    assert found == pytest.approx(
        [0.745995898807, 1.715775936101, 0.011114697129, -0.370336260515], abs=2e-12
    )
    assert (flow.t0, flow.w0, len(flow.t)) == (None, None, 5)
    assert flow.plaquette[0] == pytest.approx(lqcd.GaugeField(gauge.links).plaquette, abs=1e-14)
    assert flow.gauge.plaquette == pytest.approx(flow.plaquette[-1], abs=1e-14)
    assert lqcd.GaugeField(flow.gauge.links).plaquette == pytest.approx(flow.plaquette[-1], abs=1e-14)


def test_the_sign_of_the_charge_is_the_manuals():
    """A constant G_tx and G_yz of the same sign give a positive charge."""
    t, _, y, _ = np.indices((4, 4, 4, 4))
    angle, colours = 2 * np.pi / 4, np.array([1, -1, 0])
    links = np.array(np.broadcast_to(np.eye(3, dtype=complex), (4, 4, 4, 4, 4, 3, 3)))
    for mu, coordinate in ((0, t), (2, y)):
        links[..., mu, :, :] *= np.exp(1j * angle * coordinate[..., None, None] * colours)
    flow = lqcd.gradient_flow(lqcd.GaugeField(links), 0.01, backend="cpu")
    strength = np.diag(1j * np.sin(angle * colours))
    assert flow.charge[0] == pytest.approx(-(4**4) * np.trace(strength @ strength).real / (4 * np.pi**2))
    assert flow.charge[0] > 0


def test_the_error_falls_as_the_cube_of_the_step():
    gauge = rough_gauge(fields_of((4, 2, 2, 4)))
    a, b, c = (
        lqcd.gradient_flow(gauge, 0.2, step=step, backend="cpu").plaquette[-1]
        for step in (0.01, 0.005, 0.0025)
    )
    assert (a - b) / (b - c) == pytest.approx(8, rel=0.1)


def test_the_scales_are_where_their_curves_reach_three_tenths():
    t = np.linspace(0, 2, 201)
    flow = Flow(t, t, 0.2 * t, t, None)  # t^2 E = 0.2 t^3, and W is three times that
    assert (flow.t0, flow.w0) == pytest.approx((1.5 ** (1 / 3), 0.5 ** (1 / 6)), rel=1e-4)


@pytest.mark.parametrize(
    ("scale", "time", "step", "words"),
    [
        (1, 1, 0.2, "step"),
        (1, 0, 0.01, "time"),
        (1, 1e9, 0.01, "time"),
        (0, 1, 0.01, "SU"),
        (2, 1, 0.01, "SU"),
    ],
)
def test_a_flow_that_cannot_be_followed_is_refused(scale, time, step, words):
    links = np.array(np.broadcast_to(np.eye(3), (2, 2, 2, 2, 4, 3, 3)))
    links[-1, ..., 3, :, :] *= scale
    with pytest.raises(InputError, match=words):
        lqcd.gradient_flow(lqcd.GaugeField(links), time, step=step, backend="cpu")


def test_the_command_gives_the_same_rows_on_two_ranks():
    words = ("flow", support.SMALL, "--time", 0.07, "--backend", "cpu", "--grid", "1x2x1x1", "--json")
    document = support.document(support.command("gauge", *words, ranks=2))
    flow = lqcd.gradient_flow(lqcd.load_gauge(support.SMALL), 0.07, backend="cpu")
    assert (document["t0"], document["w0"], len(document["rows"])) == (None, None, 8)
    for name in ("t", "plaquette", "energy_plaquette", "energy_clover", "charge"):
        assert [row[name] for row in document["rows"]] == pytest.approx(getattr(flow, name), abs=1e-12)
