"""lqcd-analyse on made-up chains, whose means, errors and autocorrelation times are known."""

import html
import json
import re
import sys

import numpy as np
import pytest
from scipy.signal import lfilter

import lqcd
from lqcd.analysis import masses
from lqcd.analysis.ensemble import analyse
from lqcd.analysis.text import with_error
from lqcd.cli.analyse import cli
from lqcd.cli.track import cli as track
from lqcd.errors import InputError

pytest.importorskip("pyerrors")

T, PION, PCAC = 24, 0.3, 0.02


def series(count, tau, seed, columns=()):
    """Unit Gaussians with the autocorrelation rho^lag, whose integrated time is tau."""
    rho, noise = (
        (2 * tau - 1) / (2 * tau + 1),
        np.random.default_rng(seed).normal(size=(count + 200, *columns)),
    )
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=0)[200:]


def chain(folder, plaquettes, numbers=None, end=""):
    """Its dH is Gaussian with exp(-dH) = 1 on average, and every fifth trajectory is rejected."""
    dh = 0.02 + 0.2 * np.random.default_rng(len(plaquettes)).normal(size=len(plaquettes))
    folder.mkdir(exist_ok=True)
    (folder / "output.data").write_text(
        "".join(
            f"{n:08} {p:.12f} {h:.12f} {np.exp(-h):e} 1 0 {n % 5 > 0:d} 1.0e+00{end}\n"
            for n, p, h in zip(numbers or range(len(dh)), plaquettes, dh, strict=True)
        )
    )
    return folder


def correlators(count, seed, excited=0.0):
    """[measurement, PP or PA, t] on all T slices. The noise is correlated along the chain and in time."""
    t = np.arange(T)
    pp = np.cosh(PION * (T / 2 - t))
    pa = 2 * PCAC / np.sinh(PION) * np.sinh(PION * (T / 2 - t))
    assert lqcd.pcac_mass(pp, pa)[2:-1] == pytest.approx(PCAC)
    pp = pp * (1 + excited * np.exp(-0.8 * np.minimum(t, T - t)))
    noise = 0.05 * series(count, 2, seed, (1, 1)) + 0.01 * series(count, 2, seed + 1000, (2, T))
    return np.array([pp, pa]) * (1 + noise)


def add_correlators(folder, measured, step=1, infix=""):
    for number, (pp, pa) in enumerate(measured):
        (folder / f"onlinemeas{infix}.{number * step:06}").write_text(
            "".join(
                f"{code}  1  {t}  {c[t]:e}  {c[-t] if 0 < t < T // 2 else 0:e}\n"
                for code, c in ((1, pp), (2, pa), (6, 0 * pp))
                for t in range(T // 2 + 1)
            )
        )


def add_flow(folder, number, slope, step=0.1, until=3.0):
    """t^2 E is slope * t, and W is twice that."""
    rows = [
        f"{number:06} {t:f} 0.9 1 1 1 {slope * t:.12f} {2 * slope * t:.12f} 0\n"
        for t in np.arange(step, until, 2 * step)
    ]
    header = "traj t P Eplaq Esym tsqEplaq tsqEsym Wsym Qsym\n"
    (folder / f"gradflow.{number:06}").write_text(header + "".join(rows))


@pytest.fixture
def short(tmp_path):
    return chain(tmp_path / "chain", 0.6 + 0.01 * series(40, 1, 1))


@pytest.fixture
def run(capsys):
    def main(*arguments, command=cli):
        code = command.main(list(map(str, arguments)), standalone_mode=False)
        output = capsys.readouterr().out
        return code, json.loads(output) if "--json" in arguments else output

    return main


@pytest.mark.parametrize("tau", [0.5, 2, 8])
def test_a_known_error_and_autocorrelation_time_are_recovered(tmp_path, run, tau):
    count = 50_000
    _, found = run(chain(tmp_path, 0.6 + 0.01 * series(count, tau, 1)), "--json")
    plaquette, error = found["plaquette"], 0.01 * np.sqrt(2 * tau / count)
    assert (plaquette["tau_int"], plaquette["error"]) == pytest.approx((tau, error), rel=0.15)
    assert plaquette["value"] == pytest.approx(0.6, abs=3 * error)
    assert found["acceptance"]["value"] == pytest.approx(0.8)
    assert found["exp_minus_dh"]["value"] == pytest.approx(1, abs=3 * found["exp_minus_dh"]["error"])
    assert (found["skipped"], found["notes"], plaquette["trusted"]) == ([0], [], True)
    assert not found.keys() & {"pcac_mass", "pion_mass", "t0", "w0"}


def test_a_chain_that_is_too_short_says_so(tmp_path, run):
    folder = chain(tmp_path, 0.6 + 0.01 * series(300, 20, 2))
    found = analyse([folder], skip=0)
    assert [each.trusted for each in found.estimates.values()] == [True, True, False]
    assert "too short for the errors of plaquette to be trusted" in run(folder, "--skip", 0)[1]
    few = run(folder, "--skip", 297, "--json")[1]["acceptance"]
    assert (few["value"], few["error"], few["trusted"]) == (pytest.approx(1), None, False)


def test_thermalisation_is_left_out_unless_skip_says_otherwise(tmp_path):
    folder = chain(tmp_path, 0.6 + 0.01 * series(2000, 2, 3) - 0.4 * np.exp(-np.arange(2000) / 10))
    found = analyse([folder])
    assert 50 < found.skipped[0] < 200
    assert not found.estimates["plaquette"].is_far_from(0.6, 3)
    assert "is not thermalised after 5 trajectories" in analyse([folder], skip=5).notes[0]
    (folder / "run.json").write_text('{"format": 1, "inputs": {"thermalisationsweeps": 300}}')
    assert analyse([folder]).skipped == [300]


def test_the_masses_of_known_correlators(short):
    measured = correlators(200, 1)
    add_correlators(short, measured * 1.5, step=2, infix=".s000")
    add_correlators(short, measured * 0.5, step=2, infix=".s001")
    found = analyse([short], skip=20)
    assert found.fit_range == (6, 12)
    for name, mass in (("pion_mass", PION), ("pcac_mass", PCAC)):
        each = found.estimates[name]
        assert (each.measurements, each.value) == (190, pytest.approx(mass, abs=3 * each.error))
        assert each.error < 0.005 * mass


@pytest.mark.parametrize(("mass", "right"), [(masses.pion_mass, PION), (masses.pcac_mass, PCAC)])
def test_the_error_of_a_mass_is_its_scatter_between_ensembles(mass, right):
    halves = (correlators(400, seed)[:, :, : T // 2 + 1] for seed in range(100))
    found = [masses.estimate_mass(mass, [half], range(6, 13)) for half in halves]
    scatter = np.sqrt(np.mean([(each.value - right) ** 2 for each in found]))
    assert np.mean([each.error for each in found]) == pytest.approx(scatter, rel=0.2)


def test_the_fit_range_avoids_excited_states_unless_it_is_given(short):
    add_correlators(short, correlators(200, 1, excited=3))
    chosen, given = analyse([short]), analyse([short], fit_range=(6, 12))
    assert chosen.fit_range == (9, 12)
    assert [each.estimates["pion_mass"].is_far_from(PION, 3) for each in (chosen, given)] == [False, True]
    with pytest.raises(InputError, match="LAST <= 12"):
        analyse([short], fit_range=(6, 13))


def test_the_scales_come_from_the_mean_flow_whatever_its_steps(short):
    slopes = 0.2 + 0.02 * series(400, 0.5, 4)
    for number, slope in enumerate(slopes):
        add_flow(short, number, slope, step=0.1 if number < 200 else 0.04)
    add_flow(short, 400, 0.2, until=0.5)
    t0, w0 = (analyse([short]).estimates[name] for name in ("t0", "w0"))
    assert (t0.value, w0.value**2, t0.measurements) == pytest.approx(
        (0.3 / slopes.mean(), 0.15 / slopes.mean(), 400)
    )
    assert (t0.error / t0.value, w0.error / w0.value) == pytest.approx((0.1 / 20, 0.05 / 20), rel=0.15)


def test_measurements_that_give_no_result_are_named(short):
    add_flow(short, 0, 0.08)
    add_correlators(short, correlators(3, 1))
    whole = (short / "onlinemeas.000001").read_text()
    (short / "onlinemeas.000001").write_text(whole[: len(whole) // 2])
    (short / "gradflow.000002").touch()
    found = analyse([short])
    assert (found.estimates["pion_mass"].measurements, found.estimates["w0"].error) == (2, None)
    for words in ("onlinemeas.000001 is left out", "gradflow.000002 is left out", "no t0, since t^2 E stays"):
        assert any(words in note for note in found.notes)


def test_tmlqcds_restarts_rectangles_and_unfinished_rows(tmp_path):
    numbers = [*range(100, 112), *range(110, 120)]
    folder = chain(tmp_path, [0.5] * 10 + [9, 9] + [0.6] * 10, numbers, end=" 3.3e-01")
    rows = (folder / "output.data").read_text()
    (folder / "output.data").write_text(
        f"\ufeffnumber plaquette\r\n# 2 remarks\n{rows}00000120 0.6 0 1 1 0 1"
    )
    found = analyse([folder], skip=0)
    assert [found.estimates[name].value for name in ("acceptance", "plaquette")] == pytest.approx([0.8, 0.55])
    assert ["cut off" in found.notes[0], found.notes[1].startswith("2 rows")] == [True, True]


def test_several_chains_are_one_ensemble_if_they_agree(tmp_path, run):
    a, b, c = (
        chain(tmp_path / n, p + 0.01 * series(2000, 2, ord(n)))
        for n, p in zip("abc", (0.6, 0.6, 0.61), strict=True)
    )
    both = analyse([a, b])
    assert (both.trajectories, both.notes) == (4000, [])
    assert both.estimates["plaquette"].error == pytest.approx(0.01 * np.sqrt(4 / 4000), rel=0.15)
    assert "disagree" in analyse([a, c]).notes[-1]
    assert [run(a, b, "--reference", value, 1e-4)[0] for value in (0.6, 0.603)] == [0, 1]


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        (None, [], "has no output.data"),
        ("0;0.5;0;1;1;1\n", [], "has no rows"),
        ("0 0,5 0 1 1 1\n", [], "line 1 is not a trajectory's row"),
        ("0 0.5 0 1 1 1\n", ["--skip", 1], "leaves none of the 1"),
        ("0 0.5 0 1 1 1\n", ["--fit-range", 1, 2], "only to a chain with correlators"),
        ("0 0.5 0 1 1 1\n", ["--reference", 0.5, 0], "long enough"),
        ("0 0.5 0 1 1 1\n", ["."], "named twice"),
    ],
)
def test_bad_input_is_refused(tmp_path, monkeypatch, run, rows, arguments, message):
    monkeypatch.chdir(tmp_path)
    if rows:
        (tmp_path / "output.data").write_text(rows)
    with pytest.raises(InputError, match=message):
        run(tmp_path, *arguments)


def test_the_report_shows_the_same_numbers(short, tmp_path, run, monkeypatch):
    add_correlators(short, correlators(40, 1))
    page, flags = tmp_path / "page.html", ["--skip", 7, "--fit-range", 5, 11]

    def words_of_report(*flags):
        run("report", short, "-o", page, *flags, command=track)
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.read_text())).split())

    assert " ".join(run(short, *flags)[1].split()) in words_of_report(*flags)
    monkeypatch.setitem(sys.modules, "pyerrors", None)
    assert "need the package pyerrors" in words_of_report()


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [(0.624244, 0.000258, "0.62424(26)"), (12.34, 0.996, "12.3(1.0)"), (1234.5, 56, "1234(56)"), (1, 0, "1")],
)
def test_the_notation_of_an_error(value, error, text):
    assert with_error(value, error) == text
