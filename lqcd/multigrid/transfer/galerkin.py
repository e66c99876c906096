"""P and P^dagger M P, as products of many small dense matrices.

Vectors are in pieces: [aggregate, chirality, vector, component, place], in complex64. P is the near-null
vectors, made orthonormal within each aggregate and chirality. M is gamma_5-Hermitian at zero mass, so only
its forward half is computed. All is done for a few aggregates at a time, to keep the temporaries small.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from lqcd.device.backend import Array
from lqcd.fields.sites import Sites
from lqcd.multigrid.coarse.level import Terms
from lqcd.multigrid.coarse.matrices import adjoint, at_neighbours, gamma_5_adjoint, inverted
from lqcd.multigrid.transfer.aggregates import Aggregates, Table

_COPIES = 4.5  # of the pieces of a part, among the temporaries
_RIDGE = 5e-6  # keeps a Gram matrix from single precision positive


class FinerLevel(Protocol):
    """What the projection needs of the level above. `chosen` lists aggregates, on the host."""

    sites: Sites
    aggregates: Aggregates
    components: int
    """Of one chirality of a site."""

    def cut(self, places: Table, chosen: Table) -> Array:
        """Its near-null vectors in pieces."""

    def forward_terms(self, places: Table, chosen: Table, sources: Table, pieces: Array) -> Array:
        """The forward half of M at some places. Each chirality of a vector gives one vector of the result.

        `sources` says where in `pieces` each place finds its forward neighbours and itself.
        """

    def on_odd_sites(self, chosen: Table, pieces: Array) -> Array:
        """Times the projector on the odd sites of the fine lattice."""


def _rows(pieces: Array) -> Array:
    return pieces.reshape(*pieces.shape[:3], -1)


def _conjugated(xp: Any, pieces: Array) -> Array:
    """[aggregate, chirality, component, place, vector]"""
    turned = xp.moveaxis(pieces, 2, -1)
    return xp.conjugate(turned, out=xp.empty(turned.shape, turned.dtype))


def _overlaps(conjugated: Array, right: Array) -> Array:
    """[aggregate, chirality, i, j]: the product of the conjugated vector i with vector j of the pieces."""
    columns = conjugated.reshape(*conjugated.shape[:2], -1, conjugated.shape[-1])
    return (_rows(right) @ columns).swapaxes(-1, -2)


def project(finer: FinerLevel, terms: Terms, images: Array, keep: Callable[[slice, Array], None]) -> None:
    """Fill `terms`, and hand each part of P to `keep`.

    `images` [aggregate, chirality, i, vector] gets the near-null vectors, written in the basis P.
    """
    backend, aggregates, xp = finer.sites.backend, finer.aggregates, finer.sites.backend.xp
    count, numbers = images.shape[-1], np.arange(aggregates.count, dtype=np.int32)
    weights = backend.empty(images.shape, np.complex64)  # P_j is the sum of weight [v, j] times vector v
    within, everywhere = aggregates.sources_within(), aggregates.places
    directions = [mu for mu in range(4) if aggregates.lattice.dims[mu] > 1]
    ahead = partial(at_neighbours, sites=finer.sites, lattice=aggregates.lattice, step=1)
    faces_ahead = {mu: ahead(partial(finer.cut, aggregates.face(mu, 0)), mu=mu) for mu in directions}
    backend.zero(terms.links)

    piece_bytes = 8 * 2 * count * finer.components * aggregates.volume
    for part in backend.in_parts(aggregates.count, int(_COPIES * piece_bytes)):
        chosen = numbers[part]
        P = finer.cut(everywhere, chosen)
        images[part], weights[part], missing = _orthonormalising(xp, _overlaps(_conjugated(xp, P), P))
        P = (weights[part].swapaxes(-1, -2) @ _rows(P)).reshape(P.shape)
        keep(part, P)
        left = _conjugated(xp, P)
        terms.odd_projector[part] = _overlaps(left, finer.on_odd_sites(chosen, P))
        half = _overlaps(left, finer.forward_terms(everywhere, chosen, within, P))
        half = half.reshape(len(chosen), 2 * count, -1)
        site = half + gamma_5_adjoint(half)
        site[:, :count, :count] += missing[:, 0]
        site[:, count:, count:] += missing[:, 1]
        terms.site[part] = site
        del P
        for mu in directions:
            end = aggregates.face(mu, -1)
            hopped = finer.forward_terms(end, chosen, aggregates.sources_across(mu), faces_ahead[mu](chosen))
            products = _overlaps(left.take(xp.asarray(end), axis=3), hopped)
            terms.links[part, mu] = products.reshape(len(chosen), 2 * count, -1)
        del left

    # The next aggregate's vectors were taken as they are, since its weights were not yet known.
    for mu in directions:
        weights_ahead = ahead(lambda chosen: weights[xp.asarray(chosen)], mu=mu)
        for part in backend.in_parts(aggregates.count, 4 * terms.site[0].nbytes):
            by_chirality = terms.links[part, mu].reshape(-1, 2 * count, 2, count).swapaxes(1, 2)
            links = (by_chirality @ weights_ahead(numbers[part])).swapaxes(1, 2)
            terms.links[part, mu] = links.reshape(-1, 2 * count, 2 * count)


def _orthonormalising(xp: Any, gram: Array) -> tuple[Array, Array, Array]:
    """The triangle R of vectors = P R, its inverse, and the projector on what P lacks.

    Where the vectors depend on each other, as on the free field, P has directions of no length. Adding that
    projector to the site term keeps those from making it singular.
    """
    gram, one = gram.astype(np.complex128), xp.eye(gram.shape[-1])
    ridge = _RIDGE * (one * gram.real).max(axis=(-1, -2), keepdims=True) + 1e-30
    triangle = adjoint(xp.linalg.cholesky(gram + ridge * one))
    weights = inverted(xp, triangle)
    missing = ridge * (adjoint(weights) @ weights)  # 1 - P^dagger P, whose small eigenvalues are to go
    squared = missing @ missing
    return triangle, weights, squared @ squared
