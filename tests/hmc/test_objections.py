"""Inputs with which a chain would sample another action than they seem to ask for."""

import pytest
import support
from hmc.inputs import MONOMIALS, block, run_chain, settings_of, text

from lqcd import InputError
from lqcd.hmc.actions.fermion import Fermion
from lqcd.hmc.input.reader import read_settings
from lqcd.tmlqcd.syntax import read_input

CORRELATORS = block("Measurement", "CORRELATORS")


def again(name, **keys):
    kind, usual = MONOMIALS[name]
    return block("Monomial", kind, **usual | keys)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (text(top={"CSW": 1.3}, heavy={"CSW": None}), r"line \d+: leaving CSW out"),
        (text() + CORRELATORS + block("Operator", "CLOVER", kappa=0.1), "CSW out of the CLOVER operator"),
        (text(top={"2KappaMu": 0.01}, light={"2KappaMu": None}), "leaving 2KappaMu out"),
        (text(["strange"], strange={"2KappaMu": 0.1}), "no twisted mass"),
        (text(wilson={"Type": None, "RectangleCoefficient": -0.331}), "UseRectangleStaples is off"),
        (text(top={"StartCondition": None, "GaugeConfigInputFile": "conf.0004"}), "would not be read"),
        (text(["rat"]), "factors 0 to 5 .* short of 0, 1, 5"),
        (text(["doublet"]) + again("doublet", Cmin=2, AddTrLog="no"), "short of 0, 1"),
        (text(["doublet"], doublet={"AddTrLog": "no"}), "0 of doublet have AddTrLog"),
        (text(["doublet", "clovercor"], clovercor={"StildeMin": 0.02}), "clovercor corrects nothing"),
        (text(["doublet", "clovercor"]) + again("clovercor"), "2 of .* are corrections"),
        (text() + block("Measurement", "GRADIENTFLOW", Frequncy=1), "did you mean Frequency"),
        (
            text() + CORRELATORS + block("Operator", "TMWILSON", **{"kappa": 0.1, "2KapaMu": 0.1}),
            "mean 2KappaMu",
        ),
        (
            text(light={"Solver": "mg"}) + block("ExternalInverter", "QUDA", MGBlockSizeX=2),
            "mean MGBlockSizesX",
        ),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_new_chain_is_refused_and_leaves_no_folder(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        run_chain(content, tmp_path / "out", 1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "content",
    [
        text(["strange", "strangecor"]) + again("strange") + again("strangecor"),
        text(["doublet"], doublet={"Cmax": 0}) + again("doublet", Cmin=1, Cmax=None, AddTrLog="no"),
        text(top={"2KappaMu": 0}, heavy={"2KappaMu": None}),
        text(["wilson"]).replace("Type = Wilson", "RectangleCoefficient = -0.0833\nType = tlsym"),
    ],
    ids=["two equal flavours", "factors shared out", "no twisted mass at all", "a rounded coefficient"],
)
def test_a_sound_input_meets_no_objection(content):
    assert settings_of(content).objections == ()


def test_the_projects_own_inputs_meet_no_objection():
    for path in (support.ROOT / "runs/hmc").glob("*.input"):
        assert read_settings(read_input(path)).objections == ()


def test_a_stored_chain_goes_on_as_it_began(tmp_path):
    run_chain(text(["heavy"], heavy={"CSW": 0}), tmp_path, 1)
    summary = run_chain(text(["heavy"], heavy={"CSW": None}), tmp_path, 2)
    (warning,) = summary["warnings"]
    assert "goes on as it began" in warning
    assert summary["trajectories"] == 2


NARROW = [{"StildeMin": 1.5}, {"StildeMax": 0.6}]


def test_a_spectrum_just_outside_its_range_is_reported(tmp_path):
    inside = run_chain(text(["doublet"]), tmp_path / "wide", 1)
    assert inside["warnings"] == []
    narrow = {"StildeMin": 1.2 * inside["spectra"][0]["least"]}
    summary = run_chain(text(["doublet"], doublet=narrow), tmp_path / "narrow", 1)
    assert "spectrum of doublet" in summary["warnings"][0]
    assert (summary["spectra"][0]["covered"], summary["failure"]) == (False, None)


@pytest.mark.parametrize("narrow", NARROW)
@pytest.mark.parametrize("sweeps", [0, 2])
def test_a_spectrum_far_outside_its_range_stops_the_run_after_thermalisation(tmp_path, narrow, sweeps):
    content = text(["doublet"], top={"ThermalisationSweeps": sweeps}, doublet=narrow)
    assert run_chain(content, tmp_path / "thermalising", sweeps)["failure"] is None
    summary = run_chain(content, tmp_path / "sampling", 4)
    assert (summary["trajectories"], summary["failure"]["trajectory"]) == (sweeps, sweeps)
    assert "no correction monomial" in summary["failure"]["message"]


def test_a_spectrum_that_strays_after_the_last_look_still_fails_the_run(tmp_path, monkeypatch):
    looks = iter([(0.1, 2.0), (0.001, 2.0)])
    monkeypatch.setattr(Fermion, "spectral_range", lambda *_, seed: next(looks))
    summary = run_chain(text(["doublet"]), tmp_path, 2)
    assert summary["trajectories"] == 2
    assert "no correction monomial" in summary["failure"]["message"]


@pytest.mark.parametrize("narrow", NARROW)
def test_a_correction_makes_up_for_a_spectrum_far_outside(tmp_path, narrow):
    summary = run_chain(text(["doublet", "clovercor"], doublet=narrow, clovercor=narrow), tmp_path, 1)
    assert (summary["spectra"][0]["covered"], summary["failure"]) == (False, None)


def test_a_correction_that_cannot_converge_stops_the_run(tmp_path):
    narrow = {"StildeMax": 0.03}
    failure = run_chain(text(["doublet", "clovercor"], doublet=narrow, clovercor=narrow), tmp_path, 1)[
        "failure"
    ]
    assert (failure["monomial"], failure["record"]) == ("clovercor", None)
    assert "StildeMax" in failure["message"]
