"""Inputs of the reference data whose first trajectory is known."""

import json

import numpy as np
import pytest
import support
from hmc.inputs import run_chain, settings_of, solves

from lqcd import InputError


def first_row(case, folder):
    run_chain(support.shared(f"cases/hmc-{case}.input").read_text(), folder, 1)
    return np.loadtxt(folder / "output.data")


@pytest.mark.parametrize(
    ("case", "plaquette", "dh"),
    [
        ("rectangle-key/coefficient", 0.261466, -2.27),
        ("rectangle-key/iwasaki", 0.261466, -2.27),
        ("rectangle-key/no-staples", 0.125715, -0.241),
        ("rectangle-key/wilson", 0.125715, -0.241),
        pytest.param("harmless-keys/keys", 0.247383, -0.644, marks=pytest.mark.slow),
        pytest.param("harmless-keys/plain", 0.247383, -0.644, marks=pytest.mark.slow),
    ],
)
def test_the_input_has_tmlqcds_meaning(tmp_path, case, plaquette, dh):
    row = first_row(case, tmp_path)
    assert (round(row[1], 6), float(f"{row[2]:.3g}")) == (plaquette, dh)


def test_the_force_gradient_gains_at_least_sixteen_from_half_the_step(tmp_path):
    coarse, fine = (first_row(f"force-gradient/{name}", tmp_path / name)[2] for name in ("coarse", "fine"))
    assert coarse > 16 * fine > 0


@pytest.mark.slow
def test_multigrid_gives_the_plaquette_of_cg(tmp_path):
    assert round(first_row("solver-mg/mg", tmp_path)[1], 6) == 0.251178
    assert "mg" in json.loads((tmp_path / "run.json").read_text())["inputs"].values()


def test_an_unknown_solver_is_refused_with_its_line():
    with pytest.raises(InputError, match=r"line 21: .*banana"):
        settings_of(support.shared("cases/hmc-solver-mg/banana.input").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rat", "cloverrat"])
def test_a_single_flavour_runs_with_its_correction(tmp_path, name):
    assert abs(first_row(f"single-flavour/{name}", tmp_path)[2]) < 1
    assert len({entry["monomial"] for entry in solves(tmp_path)}) == 2
