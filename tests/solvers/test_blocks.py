"""The algebra of block methods, and block CG."""

from functools import cache

import numpy as np
import pytest
from scipy import sparse
from support import BENCHMARK
from tmlqcd import DOUBLET, LIGHT, PRECISIONS, distance, operator

import lqcd
import solvers
from lqcd.fields.domain import ODD
from solvers import fused, gram, join, mix, orthogonalised, split

RANDOM = np.random.default_rng(0)
MATRIX = sparse.diags_array(np.geomspace(1e-4, 1, 200))  # as ill-conditioned as a light quark
SOURCES = RANDOM.normal(size=(8, 200))


def as_rows(stack):
    space = stack.space
    spinors = np.zeros((stack.count, space.flavours, *space.domain.lattice.shape, 4, 3), complex)
    space.save(stack, spinors, ODD)
    return spinors.reshape(stack.count, -1)


@pytest.mark.parametrize("couplings", [LIGHT, DOUBLET], ids=["one flavour", "doublet"])
def test_the_algebra_is_that_of_tall_matrices(couplings, backend):
    space = operator(couplings, backend).space
    a, b = space.noise(1, 3), space.noise(2, 2)
    A, B, matrix = as_rows(a).T, as_rows(b).T, np.array([[1, 2j], [3 - 1j, 0], [0.5, -1]])
    assert distance(gram(a, b), A.conj().T @ B) < 1e-13
    assert distance(as_rows(mix(a, matrix)).T, A @ matrix) < 1e-14
    assert distance(as_rows(mix(a, matrix, start=b)).T, B + A @ matrix) < 1e-14
    assert np.array_equal(as_rows(join([b, *split(a)[::2]])).T, np.hstack([B, A[:, ::2]]))
    with pytest.raises(ValueError, match=r"shape \(2, 3\)"):
        mix(a, matrix.T)
    with pytest.raises(ValueError, match="added to 3"):
        mix(a, matrix, start=a)
    with pytest.raises(TypeError, match="fused"):
        fused(lambda v: gram(v, v))(a)


@pytest.mark.parametrize("couplings", [LIGHT, DOUBLET], ids=["one flavour", "doublet"])
@pytest.mark.parametrize("width", [1, 3], ids=["single vectors", "stacks"])
def test_gram_schmidt_takes_out_the_weights_that_it_returns(couplings, width, backend):
    space = operator(couplings, backend).space
    v, basis = space.noise(0, 3), [space.noise(seed, width) for seed in range(1, 6)]
    scales = np.linspace(0.1, 1, 15).reshape(5, 3)
    rest, weights = orthogonalised(v, basis, list(scales))
    U = np.stack([as_rows(u) for u in basis])
    assert distance(np.array(weights), scales * (U.conj() * as_rows(v)).sum(axis=2)) < 1e-13
    assert distance(as_rows(rest), as_rows(v) - (np.array(weights)[..., None] * U).sum(axis=0)) < 1e-14


@cache
def iterations_of_cg(precision):
    return solvers.solve(MATRIX, SOURCES[0], precision=precision).iterations


@pytest.mark.parametrize("precision", PRECISIONS)
def test_sources_gain_from_each_other(precision):
    block = solvers.solve(MATRIX, SOURCES, solver="block-cg", precision=precision)
    assert block.longest < 0.7 * iterations_of_cg(precision)


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
def test_eight_sources_of_a_light_quark_gain_from_each_other(precision, backend):
    dirac = lqcd.Dirac(lqcd.load_gauge(BENCHMARK), kappa=0.1385, csw=1.74, mu=0.004, backend=backend)
    b = np.stack([lqcd.noise(dirac, seed) for seed in range(8)])
    block, plain = (lqcd.solve(dirac, b, solver=name, precision=precision) for name in ("block-cg", "cg"))
    assert all(a.iterations < 0.7 * b.iterations for a, b in zip(block.outcomes, plain.outcomes, strict=True))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("apart", [0, 1e-12, 1e-7, 1e-3])
def test_sources_may_be_dependent(apart, precision):
    u, v, w = SOURCES[:3]
    eigenvector = np.eye(200)[5]  # its Krylov space ends after one step
    b = np.stack([u, u + apart * w, 0 * u, v, 1e-30 * (u - 2 * v), eigenvector, u + eigenvector])
    solution = solvers.solve(MATRIX, b, solver="block-cg", precision=precision)
    assert (np.linalg.norm(b - solution.x @ MATRIX, axis=1) <= 1.001e-10 * np.linalg.norm(b, axis=1)).all()
    assert solution.longest < 1.5 * iterations_of_cg(precision)


def test_there_may_be_more_sources_than_dimensions():
    matrix, b = np.diag([1.0, 2, 3]), SOURCES[:, :3]
    assert distance(solvers.solve(matrix, b, solver="block-cg").x @ matrix, b) < 1e-10


@pytest.mark.parametrize("precision", PRECISIONS)
def test_dependent_sources_on_the_lattice(precision, backend):
    dirac = operator(LIGHT, backend)
    u, v = lqcd.noise(dirac, 1), lqcd.noise(dirac, 2)
    b = np.stack([u, v, u, 0 * u, 1j * u - v])
    x = lqcd.solve(dirac, b, system="full", solver="block-cg", precision=precision).x
    assert distance(dirac.apply("M", x), b) <= 1.001e-10


def test_a_preconditioner_is_refused():
    with pytest.raises(lqcd.InputError, match="neither a preconditioner"):
        solvers.solve(MATRIX, SOURCES, solver="block-cg", preconditioner="mr")
