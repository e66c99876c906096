"""The public levels against P^dagger M P, formed with the NumPy operator."""

import numpy as np
import pytest
from tmlqcd import DOUBLET, LIGHT, distance, operator, reference

import lqcd
from lqcd.multigrid.coarse.operator import CoarseSchur
from lqcd.multigrid.transfer import galerkin
from lqcd.multigrid.transfer.fine import FineLevel
from lqcd.problems.problem import BUILT_IN_GAUGE
from solvers import dot, inner

COUPLINGS = LIGHT | {"theta_x": 0.4}
SHAPES = pytest.mark.parametrize(
    "blocks", ["2x3x2x5,2x1x2x2", "4x2x4x2,1x3x1x1"], ids=["even extents and 1", "odd extents"]
)


def prolongators(hierarchy, dirac):
    """Each level's P in pieces, [aggregate, chirality, vector, component, place], with its aggregates."""
    backend, pieces = hierarchy.domain.backend, []
    finer = FineLevel(dirac.schur, hierarchy.first.aggregates, hierarchy.stacks)
    level = hierarchy.levels[0]
    images = backend.empty(level.terms.odd_projector.shape, np.complex64)
    galerkin.project(finer, level.terms, images, lambda _, P: pieces.append(backend.to_host(P).copy()))
    all_pieces = [np.concatenate(pieces), *(backend.to_host(it.prolongator) for it in hierarchy.deeper)]
    for P, aggregates in zip(
        all_pieces, (it.aggregates for it in (hierarchy.first, *hierarchy.deeper)), strict=True
    ):
        yield P.astype(complex), aggregates.corners[:, None] + aggregates.offsets


def prolong(P, x):
    pieces, members = P
    finer = np.empty((members.size, 2 * pieces.shape[3]), complex)
    by_place = np.einsum("acvkp,acv->apck", pieces, x.reshape(len(pieces), 2, -1))
    finer[members] = by_place.reshape(*members.shape, -1)
    return finer


def restrict(P, r):
    pieces, members = P
    by_place = r[members].reshape(*members.shape, 2, -1)
    return np.einsum("acvkp,apck->acv", pieces.conj(), by_place).reshape(len(pieces), -1)


def apply_terms(level, masses, x):
    """The level's matrices before they are rounded for a solve."""
    to_host, shape = level.backend.to_host, (*level.lattice.shape, -1)
    image = np.einsum("sij,sj->si", to_host(level.site_term(np.arange(len(x)), masses)), x)
    gamma_5 = np.repeat([1, -1], level.vectors)
    for mu, links in enumerate(to_host(level.terms.links).swapaxes(0, 1)):
        image += np.einsum("sij,sj->si", links, np.roll(x.reshape(shape), -1, 3 - mu).reshape(x.shape))
        backward = gamma_5 * np.einsum("sji,sj->si", links.conj(), gamma_5 * x)
        image += np.roll(backward.reshape(shape), 1, 3 - mu).reshape(x.shape)
    return image


def relative_difference(a, b):
    return float(np.sqrt(dot(a - b, a - b) / dot(b, b))[0])


@SHAPES
def test_every_level_is_the_projection_of_the_fine_operator(blocks, backend):
    dirac = operator(COUPLINGS, backend)
    solver = lqcd.prepare(dirac, "mg", blocks=blocks, vectors="6,4", rounds=0, bits=16)
    levels, chain = solver.levels, []
    for P, level in zip(prolongators(solver._hierarchy, dirac), levels[1:], strict=True):
        chain.append(P)
        M, space = level.operator, level.operator.space
        v = space.noise(0)
        fine = x = space.backend.to_host(space.as_array(v))[0].astype(complex)
        assert distance(restrict(P, prolong(P, x)), x) < 1e-5
        for each in reversed(chain):
            fine = prolong(each, fine)
        spinor = fine.reshape(-1, 2, 3, 2).swapaxes(2, 3).reshape(dirac.shape)  # the kernels put spin last
        image = reference(COUPLINGS).M(spinor).reshape(-1, 2, 2, 3).swapaxes(2, 3).reshape(-1, 12)
        for each in chain:
            image = restrict(each, image)
        assert distance(apply_terms(M.level, M.masses, x), image) < 1e-5
        assert distance(space.backend.to_host(space.as_array(M @ v))[0], image) < 1e-4  # in 16 bits


@SHAPES
@pytest.mark.parametrize("couplings", [COUPLINGS, DOUBLET], ids=["one flavour", "doublet"])
def test_the_maps_and_the_adjoints_of_the_public_levels(couplings, blocks, backend):
    solver = lqcd.prepare(operator(couplings, backend), "mg", blocks=blocks, vectors="6,4", rounds=0, bits=16)
    _, middle, last = solver.levels
    v, w = (last.operator.space.noise(seed) for seed in range(2))
    assert relative_difference(middle.restrict(middle.operator @ middle.prolong(v)), last.operator @ v) < 1e-3
    assert inner(w, last.operator @ v) == pytest.approx(inner(last.operator.adjoint @ w, v), rel=1e-3)
    with pytest.raises(lqcd.InputError, match="last level"):
        last.restrict(v)


def test_a_hierarchy_prints_itself():
    solver = lqcd.prepare(operator(LIGHT), "mg", blocks="2x3x2x5,2x1x2x2", vectors="6,4", rounds=0)
    assert str(solver.levels).splitlines() == [
        "level 0: 4x6x8x10 sites with 12 components; 6 vectors on blocks of 2x3x2x5",
        "level 1: 2x2x4x2 sites with 12 components; 4 vectors on blocks of 2x1x2x2",
        "level 2: 1x2x2x1 sites with 8 components",
    ]


@pytest.mark.parametrize(("couplings", "vectors", "bits"), [(LIGHT, "5,12", 8), (DOUBLET, "12,5", 16)])
def test_a_stack_gives_what_its_vectors_give_alone(couplings, vectors, bits, backend):
    """Four columns on so many sites take a GPU's tensor cores, and these rows do not fill their strips."""
    dirac = operator(couplings, backend, lqcd.load_gauge(BUILT_IN_GAUGE))
    shape = {"blocks": "2x2x2x2,2x2x2x4", "vectors": vectors, "bits": bits}
    _, first, last = lqcd.prepare(dirac, "mg", filter=1, rounds=0, **shape).levels
    even_odd = CoarseSchur(first.operator)
    for source, mapped in (
        (first.operator, first.operator.__matmul__),
        (first.operator, first.restrict),
        (last.operator, first.prolong),
        (even_odd, even_odd.__matmul__),
    ):
        together = mapped(stack := source.space.noise(1, 4))
        for v, image in zip(stack.space.split(stack), together.space.split(together), strict=True):
            assert relative_difference(image, mapped(v)) < 1e-5
