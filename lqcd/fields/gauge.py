"""A gauge field that cannot change, so that nothing derived from it can go stale."""

import sys
import uuid
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.device import choose_backend
from lqcd.device.backend import Array, Backend
from lqcd.errors import InputError
from lqcd.fields.fingerprint import fingerprint
from lqcd.fields.link_means import LinkMeans, link_means, link_means_on_device
from lqcd.geometry.lattice import Lattice, show
from lqcd.geometry.slabs import Buffers, Slab, over_slabs


@dataclass(frozen=True, eq=False, init=False)
class GaugeField:
    """The links of this rank's block of a lattice.

    `links` is a NumPy or CuPy array [t, z, y, x, mu, 3, 3], with mu in the order x, y, z, t. It is
    copied, as complex128, and need not be unitary. Without `lattice` it is the whole field.
    Under MPI the plaquette, link trace and fingerprint are collective: every rank must ask for them.
    """

    lattice: Lattice
    identity: object
    """A token that tells this field from any other, without keeping its links alive."""
    _copies: dict[str, Array]
    """The links by where they are, on the "cpu" or the "gpu". The first entry is the original."""
    _shown_on: str
    """The place whose copy is `links`."""

    def __init__(self, links: Any, lattice: Lattice | None = None) -> None:
        arrays = sys.modules["cupy"] if _is_cupy(links) else np
        links = arrays.asarray(links)
        if links.shape[4:] != (4, 3, 3):
            raise InputError(f"links must have the shape [t, z, y, x, 4, 3, 3], not {list(links.shape)}")
        if links.dtype.kind not in "iufc":
            raise InputError(f"links must be numbers, not {links.dtype}")
        if lattice is None:
            lattice = Lattice.split(links.shape[3::-1])
        if links.shape[:4] != lattice.shape:
            raise InputError(
                f"links must have the shape {[*lattice.shape, 4, 3, 3]} of this rank's block, "
                f"not {list(links.shape)}"
            )
        links = links.astype(np.complex128, order="C")
        if not all(lattice.world.gather(all(arrays.isfinite(part).all() for part in links))):
            raise InputError("the links contain NaN or infinity")
        self._own(links, lattice)

    @classmethod
    def adopt(cls, links: Any, lattice: Lattice, **known: float | str) -> "GaugeField":
        """For lqcd's own use: take over a complex128 array, with no copy and no check.

        `known` may give the `plaquette`, `link_trace` and `fingerprint`, which are then not computed.
        """
        field = cls.__new__(cls)
        field._own(links, lattice)
        vars(field).update(known)
        return field

    def _own(self, links: Any, lattice: Lattice) -> None:
        place = "gpu" if _is_cupy(links) else "cpu"
        vars(self).update(_copies={}, _shown_on=place, lattice=lattice, identity=uuid.uuid4())
        self._keep(place, links)

    def _keep(self, place: str, links: Array) -> None:
        if isinstance(links, np.ndarray):
            links.flags.writeable = False
        self._copies[place] = links

    def derived(self, links: Array) -> "GaugeField":
        """For lqcd's own use: adopt links that were computed from this field's, such as smeared ones.

        They stay where they are. Only asking for the new field's `links` brings them to where this one's are.
        """
        field = GaugeField.adopt(links, self.lattice)
        vars(field).update(_shown_on=self._shown_on)
        return field

    @property
    def links(self) -> Array:
        """A NumPy or a CuPy array, like the one from which this field was first made."""
        if self._shown_on not in self._copies:
            move = on_host if self._shown_on == "cpu" else sys.modules["cupy"].asarray
            self._keep(self._shown_on, move(self._original))
        return self._copies[self._shown_on]

    def links_on(self, backend: Backend, keep: bool = False) -> Array:
        """For lqcd's own use: the links where this backend's kernels read them.

        With `keep`, a copy that had to be made serves later calls too, and lives as long as the field.
        """
        place = "gpu" if backend.asynchronous else "cpu"
        links = self._copies.get(place, self._original)
        links = backend.to_device(links if backend.asynchronous else on_host(links))
        if keep:
            self._keep(place, links)
        return links

    @property
    def _original(self) -> Array:
        return next(iter(self._copies.values()))

    def __repr__(self) -> str:
        return f"<GaugeField {show(self.lattice.dims)} on the grid {show(self.lattice.grid)}>"

    @cached_property
    def _means(self) -> LinkMeans:
        if _is_cupy(self._original):
            backend = choose_backend("gpu", self.lattice.world)
            return link_means_on_device(self.links_on(backend), self.lattice, backend)
        return link_means(self._original, self.lattice)

    @cached_property
    def plaquette(self) -> float:
        """The mean of Re tr P / 3 over all plaquettes, which is 1 for unit links."""
        return self._means.plaquette

    @cached_property
    def link_trace(self) -> float:
        """The mean of Re tr U / 3 over all links."""
        return self._means.link_trace

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the links, the same on every process grid."""
        return fingerprint(on_host(self.links), self.lattice)


def tiled(cell: GaugeField, lattice: Lattice) -> GaugeField:
    """A whole field, repeated over this rank's block of a larger lattice. Collective."""
    x, y, z, t = (axis % n for axis, n in zip(lattice.coordinates(), cell.lattice.dims, strict=True))
    links = np.empty((*lattice.shape, 4, 3, 3), np.complex128)

    def fill(slab: Slab, _: Buffers) -> None:
        links[slab] = cell.links[t[slab[0]], z[:, slab[1]], y, x]

    over_slabs(fill, lattice.shape, lattice.world)
    known = {name: getattr(cell, name) for name in ("plaquette", "link_trace", "fingerprint")}
    return GaugeField.adopt(links, lattice, **known)


def on_host(array: Any) -> NDArray[Any]:
    """A NumPy array as it is, or a copy of a CuPy array."""
    return array.get() if _is_cupy(array) else np.asarray(array)


def _is_cupy(array: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)
