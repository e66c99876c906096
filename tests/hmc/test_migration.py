"""Stored chains resume with the values that they began with."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hmc.inputs import file_of, run_chain, settings_of, text

from lqcd import InputError
from lqcd.hmc.chain.migration import migrate_input
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.input.variants import read_variants

FIXTURE = Path(__file__).parent / "format-1"


def as_format_1(content):
    return migrate_input(file_of(content), FIXTURE)[0]


def test_a_folder_of_format_1_resumes_and_its_chain_is_still_the_same(tmp_path):
    content = (FIXTURE / "hmc.input").read_text()
    old = shutil.copytree(FIXTURE, tmp_path / "old")
    assert run_chain(content, old, 3)["trajectories_run"] == 1
    run_chain(content.replace("beta =", "Timescale = 0\nbeta ="), tmp_path / "new", 3)
    resumed, fresh = (np.loadtxt(tmp_path / name / "output.data")[:, :3] for name in ("old", "new"))
    np.testing.assert_allclose(resumed, fresh, atol=1e-9)


def test_a_chain_of_format_1_keeps_its_resolved_values_and_its_names(tmp_path):
    old = shutil.copytree(FIXTURE.with_name("format-1-defaults"), tmp_path / "old")
    content, stored = (old / "hmc.input").read_text(), json.loads((old / "run.json").read_text())["inputs"]
    summary = run_chain(content, old, 2)
    description = json.loads((old / "run.json").read_text())
    assert (summary["trajectories_run"], description["inputs"], description["changes"]) == (1, stored, [])
    assert [path.name for path in old.glob("[cn]*.[0s]*")] == ["conf.0002"]
    kept = [warning.partition(" as it began, ")[2] for warning in summary["warnings"]]
    assert set(kept) >= {
        "with Timescale = 0",
        "without UseRectangleStaples",
        "with HB_Solver = cg",
        "with HB_MaxSolverIterations = 900",
        "with RefinementPrecision = single",
    }


def test_a_chain_of_format_1_stays_with_cg_but_may_try_more():
    file = as_format_1(text(light={"Solver": "mg", "CSGHistory": 2}))
    variants = read_variants(file, read_settings(file), ["light.Solver=mg,light.CSGHistory=3"])
    given, tried = (variant.settings.tuning for variant in variants)
    assert dict(tried.items() - given.items()).items() >= {("light.solver", "mg"), ("light.csghistory", 3)}
    assert not {"light.solver", "light.csghistory"} & given.keys()


def test_in_format_1_a_heatbath_refines_in_its_own_sloppy_precision():
    keys = {"UseSloppyPrecision": "half", "HB_UseSloppyPrecision": "single"}
    tuning = read_settings(as_format_1(text(["doublet"], doublet=keys))).tuning
    assert (tuning["doublet.precision"], tuning["doublet.hb_precision"]) == ("double-half", "double-single")


def test_only_a_stored_chain_may_call_the_rectangle_coefficient_c1(tmp_path):
    content = text(["wilson"], wilson={"Type": "user", "UseRectangleStaples": "yes", "c1": -0.25})
    with pytest.raises(InputError, match="RectangleCoefficient"):
        settings_of(content)
    run_chain(content.replace("c1", "RectangleCoefficient"), tmp_path, 1)
    assert run_chain(content, tmp_path, 2)["trajectories_run"] == 1


def test_a_chain_that_began_without_its_last_factors_stays_so(tmp_path):
    old = shutil.copytree(FIXTURE.with_name("format-2-defaults"), tmp_path / "old")
    content, stored = (old / "hmc.input").read_text(), json.loads((old / "run.json").read_text())["inputs"]
    assert (stored["rat.cmax"], settings_of(content).physics["rat.cmax"]) == (11, 13)
    summary = run_chain(content, old, 2)
    assert summary["warnings"][0].endswith("as it began, with Cmax = 11")
    assert json.loads((old / "run.json").read_text())["inputs"] == stored
    # The plaquette and dH of the second trajectory, from the version that began the chain.
    np.testing.assert_allclose(
        np.loadtxt(old / "output.data")[1, 1:3], [-0.014090604722, -0.000237550305], atol=1e-9
    )
