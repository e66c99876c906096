"""The recurrences on plain arrays and SciPy operators."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from support import python
from tmlqcd import LIGHT, PRECISIONS, distance, operator, reference, source

import lqcd
import solvers
from lqcd.bench.baseline import csr_operator

RECURRENCES = [None, "stable", "meurant", "overlap"]


def settings_of(recurrence):
    return {"pipeline": int(bool(recurrence)), "recurrence": recurrence}


@pytest.mark.parametrize("recurrence", RECURRENCES)
def test_the_same_file_runs_on_scipy_and_on_the_kernels(recurrence):
    check, dirac, settings = (
        reference(LIGHT),
        operator(LIGHT),
        {"precision": "double", **settings_of(recurrence)},
    )
    b = source(dirac.shape)
    plain, fused = (
        solvers.solve(csr_operator(check), b[check.odd].ravel(), **settings),
        lqcd.solve(dirac, b, **settings),
    )
    assert plain.iterations == fused.iterations
    assert distance(plain.x, fused.x[check.odd].ravel()) < 1e-10
    assert np.allclose(plain.history.iterated[:50], fused.history.iterated[:50], rtol=1e-8, atol=0)


@given(
    st.integers(1, 60),
    st.integers(0, 2**32),
    st.sampled_from(PRECISIONS),
    st.sampled_from(RECURRENCES[:3]),
    st.booleans(),
)
def test_any_positive_matrix(size, seed, precision, recurrence, is_complex):
    random = np.random.default_rng(seed)
    root = random.normal(size=(size, size)) + (1j * random.normal(size=(size, size)) if is_complex else 0)
    matrix, b = root @ root.conj().T + np.eye(size), random.normal(size=size)
    solution = solvers.solve(aslinearoperator(matrix), b, precision=precision, **settings_of(recurrence))
    assert distance(matrix @ solution.x, b) <= 1.001e-10
    assert solution.x.dtype == matrix.dtype


@given(st.lists(st.floats(0, 1e3), min_size=1, max_size=8), st.sampled_from(PRECISIONS))
def test_any_shifts(shifts, precision):
    spectrum, b = np.linspace(0.01, 3, 200), np.cos(np.arange(200))
    solution = solvers.solve(sparse.diags_array(spectrum), b, shifts=shifts, precision=precision)
    for x, shift in zip(solution.x, shifts, strict=True):
        assert distance((spectrum + shift) * x, b) <= 1.001e-10


def test_a_refinement_that_half_precision_cannot_do_is_finished_in_a_higher_one():
    spectrum, b = np.linspace(1e-4, 3, 4800), np.cos(np.arange(4800))
    solution = solvers.solve(
        sparse.diags_array(spectrum), b, shifts=[0.0, 1.0], pipeline=1, recurrence="overlap"
    )
    assert solution.outcomes[0].precisions[:3] == ("single", "double-half", "double-single")
    assert distance(spectrum * solution.x[0], b) <= 1.001e-10


def test_an_operator_that_is_not_positive_ends_in_a_breakdown():
    with pytest.raises(solvers.NotConverged, match="positive definite"):
        solvers.solve(-np.eye(5), np.ones(5))


def test_solvers_knows_nothing_of_lattices_and_lqcd_imports_no_extra():
    check = "import sys, {}; sys.exit(bool({{name.split('.')[0] for name in sys.modules}} & {}))"
    assert python("-c", check.format("solvers", {"lqcd"})).returncode == 0
    assert python("-c", check.format("lqcd.cli.solve", {"cupy", "mpi4py", "matplotlib"})).returncode == 0
