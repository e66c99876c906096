"""What --try says that a setting costs, and how sure it is of that."""

import numpy as np
import pytest
from hmc.inputs import file_of, solves, text

from lqcd import InputError
from lqcd.hmc.chain.experiment import run_experiment
from lqcd.hmc.chain.markov import Listener, open_chain
from lqcd.hmc.chain.pricing import totals
from lqcd.hmc.chain.summary_text import describe_run
from lqcd.hmc.input.building import monomials_of
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.input.variants import read_variants
from lqcd.hmc.memory import trajectory_memory


def samples(dhs, work=100.0):
    return [{"dh": each, "work": work, "seconds": 1.0} for each in dhs]


@pytest.mark.parametrize("width", [0.3, 1, 3])
def test_the_estimated_acceptance_is_that_of_the_accept_step(width):
    dh = np.random.default_rng(0).normal(width**2 / 2, width, 20000)
    expected = np.minimum(1, np.exp(-dh)).mean()
    assert totals(samples(dh), None)["acceptance"] == pytest.approx(expected, abs=0.007)


def test_the_errors_are_the_scatter_of_repeated_experiments():
    random, found = np.random.default_rng(1), []
    for _ in range(300):
        common, own = random.normal(size=(2, 16))
        coarse = 0.8**2 / 2 + 0.8 * (0.9 * common + 0.19**0.5 * own)
        found.append(totals(samples(coarse, 60.0), samples(0.4**2 / 2 + 0.4 * common)))
    for key in ("work_per_accepted", "ratio"):
        scatter = np.std([each[key] for each in found])
        assert np.mean([each[f"{key}_error"] for each in found]) == pytest.approx(scatter, rel=0.2)


@pytest.mark.parametrize("dh", [1e5, 1e300, np.inf, np.nan])
def test_a_setting_that_is_never_accepted_costs_infinitely_much(dh):
    never, usual = samples([0.1, dh]), samples([0.1, 0.2])
    assert totals(never, usual)["work_per_accepted"] == totals(never, usual)["ratio"] == np.inf
    assert totals(usual, never)["ratio"] is None


def test_settings_are_ranked_by_work_and_one_that_changes_nothing_has_the_ratio_one(tmp_path):
    file = file_of(text())
    settings = read_settings(file)
    variants = read_variants(file, settings, ["MaxSolverIterations=4000", "ForcePrecision=1e-10"])
    with open_chain(settings, tmp_path, Listener(), backend="cpu") as chain:
        summary = chain.extend(0) | {"experiment": run_experiment(chain, variants, 2, reverse=False)}
    given, same, looser = summary["experiment"]
    assert (same["totals"]["ratio"], same["totals"]["ratio_error"]) == (1, 0)
    assert looser["totals"]["ratio"] < 0.8
    assert looser["totals"]["ratio_error"] < 0.01
    logged = solves(tmp_path / "try-0")
    of_solves = sum(entry["work"] for entry in logged if entry["phase"] != "monitor") / 2
    assert of_solves < given["totals"]["work"] < 1.5 * of_solves
    assert given["reversibility"] is None
    assert not any(entry["phase"] == "reversibility" for entry in logged)
    assert list(given["forces"]) == ["wilson", "heavy", "light"]
    assert given["forces"]["wilson"]["average"] > given["forces"]["light"]["average"] > 0
    ranked = describe_run(summary).splitlines()[-3:]
    assert ranked[0].startswith("ForcePrecision=1e-10")
    assert ranked[2].endswith("1.000 +- 0.000")


def solvers_under(label, **changes):
    file = file_of(text(dims=(4, 4, 4, 4), **changes))
    _, varied = read_variants(file, read_settings(file), [label])
    return {each.name: each.solvers["acc"].options for each in varied.settings.monomials if each.solvers}


def test_a_solvers_own_option_goes_to_the_monomials_whose_solver_has_it():
    solvers = solvers_under("Solver.restart=7,light.Solver=gcr")
    assert (solvers["light"].restart, type(solvers["heavy"]).__name__) == (7, "CG")
    solvers = solvers_under("heavy.solver.precision=double-half")
    assert [each.precision for each in solvers.values()] == ["double-half", "double"]


def test_monomials_share_the_options_of_their_multigrid():
    label = "Solver=mg,light.Solver.blocks=2x2x2x2,1x1x1x2,light.Solver.rounds=1"
    assert {(each.blocks, each.rounds) for each in solvers_under(label).values()} == {("2x2x2x2,1x1x1x2", 1)}
    differing = text(dims=(4, 4, 4, 4), heavy={"Solver": "mg"}, light={"Solver": "mg", "Solver.rounds": 1})
    settings = read_settings(file_of(differing))
    with pytest.raises(InputError, match="the same options"):
        trajectory_memory(monomials_of(settings), settings.lattice, "cpu")
