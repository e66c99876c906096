"""The sites over which a generated kernel runs."""

from dataclasses import dataclass, replace
from typing import Any

from lqcd.device.backend import Array, Backend, Launch, Partials
from lqcd.device.kernels import TILE, padded
from lqcd.device.transport.base import Transport
from lqcd.geometry.world import World


class Sites:
    """This rank's sites of one parity, or a coarse vector that is padded to chunks the size of a spinor."""

    def __init__(self, backend: Backend, world: World, sites: int, transport: Transport | None) -> None:
        self.backend, self.world, self.sites, self.transport = backend, world, sites, transport
        self.padded, self.is_split = padded(sites), transport is not None
        self.sum_tiles = self.padded // TILE + self.is_split  # the interior and the boundary each round up
        self.needs_host = transport is not None and transport.needs_host

    def pass_on(self, layers: Array, mu: int, step: int) -> Array:
        assert self.transport is not None
        return self.transport.pass_on(layers, mu, step)


@dataclass(frozen=True)
class SiteKernel:
    """A generated kernel that has yet to be told over which sites it runs."""

    name: str
    body: str
    constants: dict[str, int | str]
    arguments: dict[str, Any]
    options: dict[str, Any]
    partials: Partials | None

    def on(self, domain: Sites, sites: Array = None) -> Launch:
        """The launch over a list of sites, or over all of them."""
        return domain.backend.site_kernel(
            self.name,
            self.arguments | {"site_list": sites},
            domain.sites if sites is None else sites.size,
            body=self.body,
            constants=self.constants | {"LISTED": sites is not None},
            partials=self.partials,
            **self.options,
        )

    def plus(self, constants: dict[str, int | str], arguments: dict[str, Any]) -> "SiteKernel":
        return replace(self, constants=self.constants | constants, arguments=self.arguments | arguments)
