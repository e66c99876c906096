"""Every registered method against the checks of conformance.py."""

from functools import lru_cache

import pytest
from conformance import CHECKS, OnArrays, OnLattice, conform, the_solution_is_tmlqcds
from support import ROOT, python

from lqcd.solving.preparing import METHODS
from solvers import registry

on_lattice, on_arrays = lru_cache(2)(OnLattice), lru_cache(1)(OnArrays)
every_check = pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)


@every_check
@pytest.mark.parametrize("method", METHODS.built_in)
def test_on_the_lattice(method, check, backend):
    conform(on_lattice(method, backend), check)


@every_check
@pytest.mark.parametrize("method", registry.METHODS.built_in)
def test_on_plain_arrays(method, check):
    conform(on_arrays(method), check)


@pytest.mark.parametrize("method", registry.METHODS.built_in)
def test_plain_arrays_give_tmlqcds_solutions(method):
    conform(OnArrays(method, tiny=False), the_solution_is_tmlqcds)


@pytest.mark.slow
def test_on_two_ranks(backend, request):
    thorough = ["--every-precision"] * (backend == "gpu" or request.config.getoption("--slow"))
    result = python("-m", "mpi4py", ROOT / "tests/conformance.py", backend, *thorough, ranks=2, timeout=1200)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(result.stdout.count(method) >= 2 for method in METHODS.built_in)
