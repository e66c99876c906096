"""Inputs of the reference data whose first trajectory is known."""

import numpy as np
import pytest
import support
from hmc.inputs import run_chain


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
    ],
)
def test_the_input_has_tmlqcds_meaning(tmp_path, case, plaquette, dh):
    row = first_row(case, tmp_path)
    assert (round(row[1], 6), float(f"{row[2]:.3g}")) == (plaquette, dh)


def test_the_force_gradient_gains_at_least_sixteen_from_half_the_step(tmp_path):
    coarse, fine = (first_row(f"force-gradient/{name}", tmp_path / name)[2] for name in ("coarse", "fine"))
    assert coarse > 16 * fine > 0
