import numpy as np
import pytest
import support
from hmc.inputs import fields_of, rough_gauge

import lqcd
from lqcd.gauge.heatbath import generate, renew_links


def plaquettes(backend, beta, sweeps):
    fields = fields_of((4, 4, 4, 4), backend)
    links, series = fields.random_links(1), []
    for sweep in range(sweeps):
        renew_links(fields, links, beta, 1, sweep, reflect=False)
        series.append(fields.loops(links).plaquette)
    return np.array(series[sweeps // 5 :])


def one_plaquette(beta):
    """The mean of Re tr U / 3 under exp(beta Re tr U / 3), by Weyl's integration formula."""
    a, b = np.exp(2j * np.pi * np.indices((64, 64)) / 64)
    c = 1 / (a * b)
    trace = (a + b + c).real / 3
    return np.average(trace, weights=abs((a - b) * (b - c) * (c - a)) ** 2 * np.exp(beta * trace))


@pytest.mark.parametrize("beta", [0.0, 1.0, 2.0])
def test_strong_coupling(backend, beta):
    series, u = plaquettes(backend, beta, 250), one_plaquette(beta)
    assert abs(series.mean() - (u + 4 * u**5)) < 4 * series.std() / np.sqrt(len(series))


def test_weak_coupling(backend):
    """Each of the 8 (3 V + 1) or so transverse modes holds a half of the action."""
    assert 1 - plaquettes(backend, 200.0, 400)[-200:].mean() == pytest.approx(2 / 200, rel=0.03)


@pytest.mark.slow
def test_a_thermalised_field_has_the_plaquette_of_the_built_in_one(backend):
    fields = fields_of((8, 8, 8, 8), backend)
    gauge = generate(fields.lattice, fields.backend, beta=5.8, sweeps=40, seed=1)
    assert gauge.plaquette == pytest.approx(lqcd.load_gauge(support.BENCHMARK).plaquette, abs=0.006)


def test_overrelaxation_moves_the_links_and_keeps_the_action(backend):
    fields = fields_of((4, 6, 2, 4), backend)
    before = rough_gauge(fields).links
    after = before.copy()
    renew_links(fields, after, 5.8, 0, 0, reflect=True)
    assert fields.loops(after).plaquette == pytest.approx(fields.loops(before).plaquette, abs=1e-13)
    assert float(abs(after - before).mean()) > 0.1


def generated(path, *options, ranks=1):
    arguments = ("generate", path, "--lattice", "4x6x4x8", "--beta", 5.7, "--sweeps", 2, "--backend", "cpu")
    return support.document(support.command("gauge", *arguments, "--json", *options, ranks=ranks))


def test_the_seed_decides_the_field_and_the_grid_does_not(tmp_path):
    first = generated(tmp_path / "a.lime", "--seed", 1, "--start", "hot")
    assert (first["dims"], first["checksum"]) == ([4, 6, 4, 8], "ok")
    assert (
        generated(tmp_path / "b.lime", "--seed", 2, "--start", "hot")["fingerprint"] != first["fingerprint"]
    )
    split = generated(tmp_path / "c.nersc", "--seed", 1, "--start", "hot", "--grid", "2x2x1x1", ranks=4)
    assert (split["format"], split["fingerprint"]) == ("NERSC", first["fingerprint"])


@pytest.mark.parametrize(
    ("lattice", "beta", "word"),
    [
        ("4x4x4x5", 6, "even"),
        ("4x4x4", 6, "--lattice"),
        ("4x4x4x4", "nan", "beta"),
        ("128x128x128x256", 6, "memory"),
    ],
)
def test_bad_requests_are_refused(tmp_path, lattice, beta, word):
    options = ("--lattice", lattice, "--beta", beta, "--backend", "cpu")
    support.assert_refused(support.command("gauge", "generate", tmp_path / "x.lime", *options), word)
    assert not list(tmp_path.iterdir())
