"""Links, momenta and noise on the device, as arrays [t, z, y, x, ...] of a rank's block."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lqcd.device import choose_backend
from lqcd.device.backend import Array, Backend
from lqcd.device.kernels import Word64
from lqcd.device.transport import choose_transport
from lqcd.device.transport.base import Transport
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.fields.link_means import loop_sums
from lqcd.geometry.lattice import Lattice
from lqcd.wilson.user_arrays import in_kind

_FARTHEST_FROM_SU3 = 1e-4


@dataclass(frozen=True)
class Stream:
    """Names a field of random numbers, which is the same on every process grid."""

    seed: int
    epoch: int
    """The number of the trajectory, or of the heatbath sweep."""
    number: int

    def uniform(self) -> float:
        """One number from 0 to 1 for the whole lattice."""
        bits = np.random.Philox(key=self.seed, counter=[0, 0, self.epoch, self.number]).random_raw()
        return (int(bits) >> 11) / 2**53


HOT_START, MOMENTA, ACCEPTANCE, FIRST_MONOMIAL = 0, 1, 2, 4
"""The numbers of a trajectory's streams. Chains depend on them, so they never change."""


@dataclass(frozen=True)
class LoopSums:
    """Sums of 1 - Re tr / 3 over the lattice."""

    plaquettes: float
    rectangles: float | None
    volume: int

    @property
    def plaquette(self) -> float:
        return 1 - self.plaquettes / (6 * self.volume)

    @property
    def rectangle(self) -> float | None:
        return None if self.rectangles is None else 1 - self.rectangles / (12 * self.volume)


@dataclass(frozen=True)
class GaugeAlgebra:
    """The operations on links, momenta and noise of one lattice and backend. Every method is collective."""

    lattice: Lattice
    backend: Backend
    wanted_transport: str = "auto"

    @classmethod
    def of(cls, lattice: Lattice, backend: str | Backend, transport: str) -> "GaugeAlgebra":
        """From the options `backend` and `transport` as a user gives them."""
        return cls(lattice, choose_backend(backend, lattice.world), transport)

    @cached_property
    def transport(self) -> Transport | None:
        """It carries faces to the neighbouring ranks. There is none if the lattice is not split."""
        return choose_transport(self.lattice, self.backend, self.wanted_transport)

    @cached_property
    def sites(self) -> int:
        return self.lattice.local_volume

    def pass_on(self, layers: Array, mu: int, step: int) -> Array:
        """Send an array one rank along a split direction, and return that of the rank on the other side."""
        assert self.transport is not None
        return self.transport.pass_on(layers, mu, step)

    def geometry(self, depth: int) -> dict[str, Any]:
        """The arguments of su3.h, for arrays that `extended` has given margins of this depth."""
        return {"extents": self.lattice.local_dims, "margins": self.lattice.margins(depth)}

    def extended(self, field: Array, depth: int) -> Array:
        """The field with `depth` layers of the neighbouring ranks' sites around it."""
        whole = self.lattice.extend(field, self.pass_on, depth) if self.transport else field
        return self.backend.to_device(whole)

    def on_device(self, array: Array) -> Array:
        """A user's NumPy or CuPy array as kernels read it. It is copied only if it has to be."""
        backend = self.backend
        array = backend.to_device(array if backend.asynchronous else backend.to_host(array))
        return array.astype(np.complex128, copy=False)

    def in_kind(self, result: Array, given: Array) -> Array:
        """The result as a NumPy or a CuPy array, whichever the user gave."""
        return self.backend.to_host(result) if isinstance(given, np.ndarray) else in_kind(result, given)

    def random(self, stream: Stream) -> dict[str, Any]:
        """The arguments of philox.h."""
        return {
            "seed": Word64(stream.seed),
            "epoch": stream.epoch,
            "stream": stream.number,
            "extents": self.lattice.local_dims,
            "origin": self.lattice.origin,
            "dims": self.lattice.dims,
        }

    def empty(self, shape: tuple[int, ...], dtype: type) -> Array:
        return self.backend.empty(shape, dtype)

    def momenta(self, stream: Stream) -> Array:
        """Random momenta [t, z, y, x, mu, 8], with the weight exp(-p^2 / 2)."""
        return self._fill(self.empty((*self.lattice.shape, 4, 8), np.float64), stream, 16, 1.0, False)

    def zero_momenta(self) -> Array:
        return self.backend.xp.zeros((*self.lattice.shape, 4, 8), np.float64)

    def odd_noise(self, shape: tuple[int, ...], stream: Stream) -> Array:
        """A spinor with the weight exp(-|entry|^2) on the odd sites, and zero on the even ones."""
        return self._fill(self.empty(shape, np.complex128), stream, 12, math.sqrt(0.5), True)

    def noise(self, shape: tuple[int, ...], stream: Stream) -> Array:
        """A spinor whose real and imaginary parts are Gaussian, each with a variance of 1."""
        return self._fill(self.empty(shape, np.complex128), stream, 12, 1.0, False)

    def _fill(self, field: Array, stream: Stream, pairs: int, width: float, odd_only: bool) -> Array:
        arguments = {"field": field, "pairs": pairs, "width": width, "odd_only": odd_only}
        groups = field.nbytes // (16 * pairs * self.sites)
        self.backend.site_kernel(
            "gaussian_noise", self.random(stream) | arguments, self.sites, groups=groups
        )()
        return field

    def unit_links(self) -> Array:
        xp = self.backend.xp
        return xp.broadcast_to(xp.eye(3, dtype=np.complex128), (*self.lattice.shape, 4, 3, 3)).copy()

    def random_links(self, seed: int) -> Array:
        """Links drawn from the Haar measure, which is what orthonormalising Gaussian rows gives."""
        links = self.empty((*self.lattice.shape, 4, 3, 3), np.complex128)
        return self.projected(self._fill(links, Stream(seed, 0, HOT_START), 36, 1.0, False))

    def gauge(self, links: Array) -> GaugeField:
        return GaugeField.adopt(self.backend.xp.asarray(links), self.lattice)

    def projected(self, links: Array) -> Array:
        return self.drifted(links, None, 0.0)

    def require_su3(self, links: Array, what: str) -> Array:
        """Project the links to SU(3), and refuse them if that changes more than their rounding errors."""
        projected = self.projected(links)
        distance = max(float(abs(one - other).max()) for one, other in zip(projected, links, strict=True))
        is_near = distance < _FARTHEST_FROM_SU3 and bool(self.backend.xp.isfinite(projected.sum()))
        if not all(self.lattice.world.gather(is_near)):
            raise InputError(f"{what} has links that are not in SU(3); open boundaries are not supported")
        return projected

    def drifted(self, links: Array, momenta: Array, step: float) -> Array:
        moved = self.empty(links.shape, np.complex128)
        arguments = {"from": links, "to": moved, "momenta": momenta, "step": step}
        self.backend.site_kernel("drift_links", arguments | self.geometry(0), self.sites, groups=4)()
        return moved

    def kick_by_loops(
        self, momenta: Array, links: Array, plaquette_weight: float, rectangle_weight: float = 0.0
    ) -> None:
        """Subtract the gradient of the sum over loops of Re tr P and Re tr R, with these weights."""
        rectangles = rectangle_weight != 0
        arguments = self.geometry(1 + rectangles) | {
            "gauge": self.extended(links, 1 + rectangles),
            "momenta": momenta,
            "plaquette_weight": plaquette_weight,
            "rectangle_weight": rectangle_weight,
        }
        constants = {"RECTANGLES": rectangles}
        self.backend.site_kernel("gauge_force", arguments, self.sites, constants=constants, groups=4)()

    def dot(self, left: Array, right: Array) -> float:
        """The real part of the scalar product, summed in an order that depends only on the process grid."""
        arguments = {"left": left, "right": right, "pairs": left.nbytes // (16 * self.sites)}
        return float(self.lattice.world.sum(self.backend.site_sums("real_dot", arguments, self.sites, 1))[0])

    def norm(self, field: Array) -> float:
        return math.sqrt(self.dot(field, field))

    def loops(self, links: Array, rectangles: bool = False) -> LoopSums:
        sums = loop_sums(self.extended(links, 1 + rectangles), self.lattice, self.backend, rectangles)
        return LoopSums(sums[0], sums[1] if rectangles else None, self.lattice.volume)

    def with_plaquette(self, links: Array) -> GaugeField:
        """A field that knows its plaquette from the device, since the host would take long to compute it."""
        return GaugeField.adopt(links, self.lattice, plaquette=self.loops(links).plaquette)
