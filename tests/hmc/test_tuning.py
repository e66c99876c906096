"""lqcd-hmc --tune"""

from dataclasses import replace

import pytest
import support
from hmc.inputs import FOUR_FLAVOURS, file_of, run_chain, text, write

from lqcd.hmc.chain.markov import Listener, open_chain
from lqcd.hmc.chain.pricing import acceptance
from lqcd.hmc.chain.summary_text import describe_run
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.input.variants import _net_determinants
from lqcd.hmc.tuning.ladders import terms_of
from lqcd.hmc.tuning.model import FOURTH_ORDER, SECOND_ORDER, Measured, Options, propose
from lqcd.hmc.tuning.tuner import tune
from lqcd.tmlqcd.syntax import input_text, parse_input, read_input

GAUGE = Options([Measured(force2=3e6, change2=1e8, work=7, other_work=0)], [[0]])
INPUTS = {
    "production": (support.ROOT / "runs/hmc/production.input").read_text(),
    "by kappa": text(["det", "detratio"], det={"kappa": 0.11, "2KappaMu": 0.3}),
    "negative mass": text(),
}


@pytest.mark.parametrize("name", INPUTS)
def test_every_ladder_has_the_weight_of_the_input(name):
    file = file_of(INPUTS[name])
    settings, others = read_settings(file), [block for block in file.blocks if block.kind != "monomial"]
    (ladder,) = (term for term in terms_of(file, settings) if term.is_ladder)
    assert {len(way) for way in ladder.ways} >= {1, 2, 3}
    for way in ladder.ways[:: 1 + len(ladder.ways) // 15]:
        blocks = [ladder.blocks[place] for place in way]
        written = read_settings(parse_input(input_text(replace(file, blocks=blocks + others)), file.path))
        assert +_net_determinants(written) == +_net_determinants(settings)
        assert not -_net_determinants(written)
        # tmLQCD knows rho only with a clover term.
        assert all(("rho" in block.entries) == ("CLOVER" in block.type) for block in blocks)


def test_a_new_rung_takes_the_solver_of_the_next_lighter_one():
    file = file_of(INPUTS["production"])
    ladder = next(term for term in terms_of(file, read_settings(file)) if term.is_ladder)
    by_rho = {block.entries["rho"].value: block.entries["solver"].value for block in ladder.blocks}
    assert by_rho == {0: "mg", 0.001: "mg", 0.0018: "mg", 0.006: "mg"} | dict.fromkeys(
        (0.016, 0.04, 0.14, 0.25, 0.6), "cg"
    )


@pytest.mark.parametrize("scheme", [SECOND_ORDER, FOURTH_ORDER])
def test_the_model_splits_off_a_cheap_strong_force_and_puts_it_inside(scheme):
    whole, heavy, light = (
        Measured(2e5, 2e7, 300, 300),
        Measured(2e5, 1e7, 20, 20),
        Measured(1e3, 3e4, 300, 600),
    )
    proposal = propose([GAUGE, Options([whole, heavy, light], [[0], [1, 2]])], scheme, tau=1.0)
    ((_, of_gauge),), ((first, of_heavy), (second, of_light)) = proposal.chosen
    assert (first, second) == (1, 2)
    assert 0 == of_gauge <= of_heavy < of_light == len(proposal.steps) - 1
    assert acceptance(proposal.variance) > 0.79
    careful = propose([GAUGE, Options([whole, heavy, light], [[0], [1, 2]])], scheme, 1.0, correction=30)
    assert careful.work > proposal.work
    assert acceptance(30 * careful.variance) > 0.79


def test_a_poor_input_is_tuned_to_half_its_cost_and_the_new_one_runs_as_it_was_tried(tmp_path):
    loose = {"ForcePrecision": 1e-8, "AcceptancePrecision": 1e-12, "Timescale": 0}
    poor = {"NumberOfTimescales": 1, "Type0": "LEAPFROG", "IntegrationSteps0": 24, "IntegrationSteps1": None}
    content = text(FOUR_FLAVOURS, integrator=poor, **dict.fromkeys(FOUR_FLAVOURS[1:], loose))
    run_chain(content, tmp_path / "start", 1)
    content = content.replace("= hot", "= restart\nGaugeConfigInputFile = start/checkpoint.lime")
    file = read_input(write(tmp_path, content))
    with open_chain(read_settings(file), tmp_path / "out", Listener(), backend="cpu") as chain:
        summary = chain.extend(0) | tune(chain, file, samples=2, reverse=False)
    _, tuned = summary["experiment"]
    assert tuned["totals"]["ratio"] < 0.5
    assert describe_run(summary).endswith("tuned.input has these settings")
    written = (tmp_path / "out/tuned.input").read_text()
    again = run_chain(written, tmp_path / "again", 1)
    assert float((tmp_path / "again/output.data").read_text().split()[2]) == pytest.approx(
        tuned["dh"], abs=1e-12
    )
    assert {"iwasaki", "det", "doublet", "clovercor"} <= {each["name"] for each in again["monomials"]}


def test_the_command_keeps_an_input_that_it_cannot_beat_and_spares_other_files(tmp_path):
    best = {"NumberOfTimescales": 1, "Tau": 0.01, "Type0": "LEAPFROG", "IntegrationSteps0": 1}
    path, out = write(tmp_path, text(["wilson"], integrator=best)), tmp_path / "out"

    def hmc(path, *words):
        return support.command("hmc", path, "--out", out, "--backend", "cpu", "--tune", *words)

    result = hmc(path, "--json")
    assert support.document(result)["tuning"]["improved"] is False
    assert "needs a thermalised field" in result.stderr
    assert read_settings(read_input(out / "tuned.input")).physics == read_settings(read_input(path)).physics
    support.assert_refused(hmc(out / "tuned.input", "--force"), "tuned.input")
    (out / "tuned.input").write_text("mine")
    support.assert_refused(hmc(path), "--force")
    assert (out / "tuned.input").read_text() == "mine"
