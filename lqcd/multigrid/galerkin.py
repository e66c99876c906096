"""P and P^dagger M P, as products of many small dense matrices.

Vectors are in pieces: [aggregate, chirality, vector, component, place], in complex64. M is gamma_5-Hermitian
at zero mass, so only its forward half is computed: the other is gamma_5 times its adjoint times gamma_5.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Backend
from lqcd.fields.sites import Sites
from lqcd.multigrid.aggregates import Aggregates, Table

ForwardTerms = Callable[[slice, Table, Table, Array], Array]
"""The forward half of a level's M, for some aggregates, at the given places and with the given sources, on
pieces of vectors. Each chirality of a vector gives one vector of the result."""

_MOST_PARTS = 8  # the products' temporaries are those of one part
_SMALL_PART = 1 << 26  # bytes; with less, a GPU would wait for the launches
_RIDGE = 1e-6  # keeps a Gram matrix from single precision positive


def _parts(pieces: Array) -> list[slice]:
    size = -(-len(pieces) // min(_MOST_PARTS, -(-pieces.nbytes // _SMALL_PART)))
    return [slice(first, first + size) for first in range(0, len(pieces), size)]


def _rows(pieces: Array) -> Array:
    return pieces.reshape(*pieces.shape[:3], -1)


def _overlaps(left: Array, right: Array) -> Array:
    """[aggregate, chirality, i, j]: the inner product of vector i of `left` with vector j of `right`."""
    return (_rows(right) @ _rows(left).swapaxes(-1, -2).conj()).swapaxes(-1, -2)


def reserve_temporaries(backend: Backend, pieces: Array, aggregates: Aggregates) -> None:
    """Tell a rehearsal of the arrays that `coarsen` makes and drops."""
    backend.allocate(3 * pieces.nbytes // len(_parts(pieces)) + 2 * pieces.nbytes // min(aggregates.block))


def orthonormalise(xp: Any, pieces: Array) -> Array:
    """In place, which makes them P. Returns the old vectors in it: [aggregate, chirality, i, vector]."""
    gram = xp.concatenate([_overlaps(pieces[part], pieces[part]) for part in _parts(pieces)])
    diagonal = xp.eye(gram.shape[-1]) * (_RIDGE * gram.real + 1e-30)
    triangle = xp.linalg.cholesky(gram.astype(np.complex128) + diagonal).swapaxes(-1, -2).conj()
    weights = xp.linalg.inv(triangle).swapaxes(-1, -2).astype(np.complex64)
    for part in _parts(pieces):
        _rows(pieces)[part] = weights[part] @ _rows(pieces[part])
    return triangle.astype(np.complex64)


def gamma_5_adjoint(matrices: Array) -> Array:
    result, half = matrices.swapaxes(-1, -2).conj(), matrices.shape[-1] // 2
    result[..., :half, half:] *= -1
    result[..., half:, :half] *= -1
    return result


def coarsen(
    domain: Sites, P: Array, aggregates: Aggregates, terms: ForwardTerms, site: Array, links: Array
) -> None:
    """Fill `site` [aggregate, i, j] and `links` [aggregate, i, halo, j], so that M = site + sum of links."""
    xp, lattice, size = domain.backend.xp, aggregates.lattice, site.shape[-1]
    everywhere, within = np.arange(aggregates.volume, dtype=np.int32), aggregates.sources_within()
    for part in _parts(P):
        site[part] = _overlaps(P[part], terms(part, everywhere, within, P[part])).reshape(-1, size, size)
    site += gamma_5_adjoint(site)

    def from_neighbour(field: Array, mu: int, step: int) -> Array:
        by_site = field.reshape(*lattice.shape, *field.shape[1:])
        return lattice.shifted(by_site, domain.pass_on, mu, step).reshape(field.shape)

    for mu in range(4):
        start, end, across = aggregates.face(mu, 0), aggregates.face(mu, -1), aggregates.sources_across(mu)
        ahead, on_device = from_neighbour(P.take(xp.asarray(start), axis=-1), mu, +1), xp.asarray(end)
        for part in _parts(P):
            products = _overlaps(P[part].take(on_device, axis=-1), terms(part, end, across, ahead[part]))
            links[part, :, 2 * mu] = products.reshape(-1, size, size)
        del ahead
        links[:, :, 2 * mu + 1] = gamma_5_adjoint(from_neighbour(links[:, :, 2 * mu], mu, -1))


def project_site_term(xp: Any, P: Array, term: Callable[[slice, Array], Array]) -> Array:
    """[aggregate, chirality, i, j], for a term that keeps to each site and chirality."""
    return xp.concatenate([_overlaps(P[part], term(part, P[part])) for part in _parts(P)])
