"""The plaquette and the link trace, by NumPy for links on the host and by a kernel for those on a device."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lqcd.device.backend import Array, Backend
from lqcd.device.transport import choose_transport
from lqcd.geometry.lattice import Lattice
from lqcd.geometry.slabs import Buffers, Slab, over_slabs

Links = NDArray[np.complex128]


class LinkMeans(NamedTuple):
    plaquette: float
    link_trace: float


def loop_sums(extended: Array, lattice: Lattice, backend: Backend, rectangles: bool) -> list[float]:
    """The sums of 1 - Re tr / 3 over all plaquettes and, if asked for, over all rectangles. Collective.

    The links need one layer of the neighbouring ranks' sites, or two for rectangles.
    """
    arguments: dict[str, Any] = {"extents": lattice.local_dims, "margins": lattice.margins(1 + rectangles)}
    arguments |= {"gauge": extended, "rectangles": rectangles}
    return lattice.world.sum(backend.site_sums("sum_loops", arguments, lattice.local_volume, 2)).tolist()


def link_means_on_device(links: Array, lattice: Lattice, backend: Backend) -> LinkMeans:
    """As `link_means`, for links that the backend holds."""
    transport = choose_transport(lattice, backend, "auto")
    extended = backend.to_device(lattice.extend(links, transport.pass_on) if transport else links)
    deficit, _ = loop_sums(extended, lattice, backend, rectangles=False)
    traces = lattice.world.sum(float(links.diagonal(0, 5, 6).real.sum(axis=(2, 3, 4, 5)).sum()))
    return LinkMeans(1 - deficit / (6 * lattice.volume), traces / (12 * lattice.volume))


def link_means(links: Links, lattice: Lattice) -> LinkMeans:
    """The means over the whole lattice, from this rank's block [t, z, y, x, mu, 3, 3]. Collective."""
    x_face, y_face, z_face, t_face = (_beyond_block(links, mu, lattice) for mu in range(4))

    def sums(slab: Slab, buffers: Buffers) -> tuple[float, float]:
        t, z = slab
        next_plane = links[t, z.stop : z.stop + 1] if z.stop < links.shape[1] else z_face[t]
        next_time = links[t.stop : t.stop + 1, z] if t.stop < links.shape[0] else t_face[:, z]
        return box_sums(links[slab], (x_face[slab], y_face[slab], next_plane, next_time), buffers)

    totals = np.sum(over_slabs(sums, lattice.shape, lattice.world), axis=0)
    return LinkMeans(*(lattice.world.sum(totals) / lattice.volume).tolist())


def box_sums(box: Links, beyond: Sequence[Links], buffers: Buffers) -> tuple[float, float]:
    """The sums over a box of sites of their mean plaquette and their mean link trace.

    `beyond` holds the layer of sites that follows the box along each of x, y, z and t.
    """
    here = buffers.get("here", (4, 3, 3, *box.shape[:4]), np.complex128)
    moved, *paths = buffers.get("paths", (3, *here.shape[1:]), np.complex128)
    np.copyto(here, _sites_last(box))
    plaquettes = 0.0
    for plane in itertools.combinations(range(4), 2):
        for path, (mu, nu) in zip(paths, (plane, plane[::-1]), strict=True):
            # U_mu(n) U_nu(n + mu)
            rest = here[nu][(..., slice(1, None), *[slice(None)] * mu)]
            np.concatenate([rest, _sites_last(beyond[mu])[nu]], axis=-1 - mu, out=moved)
            np.einsum("ik...,kj...->ij...", here[mu], moved, out=path)
        # Re tr a b^dagger is the dot product of the real numbers. Short rows keep its rounding small.
        one, other = (path.view(np.float64).reshape(-1, 2 * box.shape[2] * box.shape[3]) for path in paths)
        plaquettes += np.einsum("rn,rn->r", one, other).sum()
    return plaquettes / 18, here.reshape(4, 9, -1)[:, ::4].real.sum() / 12


def _beyond_block(links: Links, mu: int, lattice: Lattice) -> Links:
    first = links[(*[slice(None)] * (3 - mu), slice(1))]
    if lattice.grid[mu] == 1:
        return first
    return lattice.world.exchange(first, lattice.neighbour(mu, -1), lattice.neighbour(mu, +1))


def _sites_last(links: Links) -> Links:
    """The links as [mu, 3, 3, t, z, y, x], so that NumPy's inner loops run over sites, not colours."""
    return links.transpose(4, 5, 6, 0, 1, 2, 3)
