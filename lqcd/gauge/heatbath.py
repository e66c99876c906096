"""Quenched gauge fields for the Wilson action, by heatbath and overrelaxation."""

import itertools
from collections.abc import Callable

from lqcd.device.backend import Array, Backend
from lqcd.errors import InputError
from lqcd.fields.domain import GAUGE_SITE_BYTES, require_even_extents
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import HOT_START, GaugeAlgebra, Stream
from lqcd.geometry.lattice import Lattice
from lqcd.wilson.room import require_memory

MAX_BETA = 1e6
OVERRELAXATIONS = 3


def generate(
    lattice: Lattice,
    backend: Backend,
    *,
    beta: float,
    sweeps: int,
    seed: int,
    hot: bool = False,
    overrelaxations: int = OVERRELAXATIONS,
    progress: Callable[[], object] = lambda: None,
) -> GaugeField:
    """A sweep is one heatbath pass and then overrelaxation. Any process grid gives equal bits. Collective."""
    if not 0 <= beta <= MAX_BETA:
        raise InputError(f"beta must be from 0 to {MAX_BETA:g}, not {beta}")
    require_even_extents(lattice.dims)
    copies = 3 if lattice.split_directions else 1 + hot
    require_memory(copies * GAUGE_SITE_BYTES * lattice.local_volume, lattice, backend)
    fields = GaugeAlgebra(lattice, backend)
    links = fields.random_links(seed) if hot else fields.unit_links()
    # A GPU is several times as fast on a copy in the layout of colour.h's planes, but that takes no margins.
    in_planes = (
        backend.asynchronous and not lattice.split_directions and backend.free_bytes() > 2 * links.nbytes
    )
    by_planes = links.reshape(-1, 2, 36).T
    renewed = backend.to_device(by_planes) if in_planes else links
    for sweep in range(sweeps):
        for reflect in (False, *[True] * overrelaxations):
            renew_links(fields, renewed, float(beta), seed, sweep, reflect, in_planes)
        backend.synchronise()
        progress()
    if in_planes:
        by_planes[...] = renewed
    return fields.with_plaquette(links)


def renew_links(
    fields: GaugeAlgebra,
    links: Array,
    beta: float,
    seed: int,
    sweep: int,
    reflect: bool,
    in_planes: bool = False,
) -> None:
    """One pass, in place. Links of one direction and parity share no plaquette, so they change together."""
    for mu, parity in itertools.product(range(4), range(2)):
        arguments = fields.geometry(1) | fields.random(Stream(seed, sweep, HOT_START + 1 + mu))
        arguments |= {"gauge": fields.extended(links, 1), "links": links}
        arguments |= {"beta": beta, "mu": mu, "parity": parity, "reflect": reflect}
        fields.backend.site_kernel(
            "heatbath", arguments, fields.sites // 2, constants={"LINKS_IN_PLANES": in_planes}
        )()
