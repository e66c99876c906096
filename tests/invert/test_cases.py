"""tmLQCD's own outputs for six inputs."""

import pytest
import support
from invert.jobs import CASES, run_case

from lqcd.geometry.world import ALONE

ON_RANKS = """
import sys
from pathlib import Path
from invert.jobs import run_case
from lqcd.geometry.world import launched_world

for name in sys.argv[1:]:
    run_case(name, Path(name), launched_world())
"""


@pytest.mark.parametrize("name", CASES)
def test_the_files_are_tmlqcds(name, backend, tmp_path):
    run_case(name, tmp_path / "case", ALONE, backend)


@pytest.mark.parametrize("names", [CASES[:3], pytest.param(CASES[3:], marks=pytest.mark.slow)], ids=" ".join)
def test_the_files_are_tmlqcds_on_two_ranks(names):
    support.shared("tmlqcd/invert")
    result = support.python("-m", "mpi4py", "-c", ON_RANKS, *names, ranks=2)
    assert result.returncode == 0, result.stderr
