"""The coarse operators against P^dagger M P, formed with the NumPy operator."""

import numpy as np
import pytest
from tmlqcd import LIGHT, distance, operator, reference

import lqcd
from lqcd.multigrid import galerkin

COUPLINGS = LIGHT | {"theta_x": 0.4}


def prolongators(hierarchy, dirac):
    """Each level's P as a function of [site, component], from the pieces that the hierarchy keeps."""
    backend = hierarchy.domain.backend
    fine = hierarchy.transfer.cut(dirac.schur, hierarchy.vectors)
    galerkin.orthonormalise(backend.xp, fine)
    for pieces, level in zip([fine, *hierarchy.prolongators], hierarchy.levels, strict=True):
        yield backend.to_host(pieces)[:, :, : level.vectors].astype(complex), level.aggregates.members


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


def apply_coarse(level, x):
    to_host = level.domain.backend.to_host
    image = np.einsum("sij,sj->si", to_host(level.site_term(COUPLINGS["two_kappa_mu"], 0.0)), x)
    for halo in level.halos:
        neighbours = np.roll(x.reshape(*level.lattice.shape, -1), 1 if halo % 2 else -1, 3 - halo // 2)
        image += np.einsum("sij,sj->si", to_host(level.links[:, :, halo]), neighbours.reshape(x.shape))
    return image


@pytest.mark.parametrize(
    "blocks", ["2x3x2x5,2x1x2x2", "4x2x4x2,1x3x1x1"], ids=["even extents and 1", "odd extents"]
)
def test_every_level_is_the_projection_of_the_fine_operator(blocks, backend):
    dirac = operator(COUPLINGS, backend)
    hierarchy = lqcd.prepare(dirac, "mg", blocks=blocks, vectors="6,4", rounds=0)._hierarchy
    hierarchy.follow(dirac.schur)
    chain, random = [], np.random.default_rng(0)
    for P, level in zip(prolongators(hierarchy, dirac), hierarchy.levels, strict=True):
        chain.append(P)
        fine = x = random.standard_normal((level.lattice.volume, 4 * level.vectors)).view(complex)
        assert distance(restrict(P, prolong(P, x)), x) < 1e-5
        for each in reversed(chain):
            fine = prolong(each, fine)
        spinor = fine.reshape(-1, 2, 3, 2).swapaxes(2, 3).reshape(dirac.shape)  # the kernels put spin last
        image = reference(COUPLINGS).M(spinor).reshape(-1, 2, 2, 3).swapaxes(2, 3).reshape(-1, 12)
        for each in chain:
            image = restrict(each, image)
        assert distance(apply_coarse(level, x), image) < 1e-5
