"""The vectors of a coarse level, as one fine operator uses them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Task
from lqcd.device.kernels import Word64
from lqcd.fields.batch import Batch
from lqcd.fusion.call import CompiledCall
from lqcd.fusion.space import DeviceSpace, DeviceVector
from lqcd.multigrid.coarse.sites import CoarseSites
from solvers.spaces import Vector


class CoarseSpace(DeviceSpace):
    """The fine space keeps its compiled code and counts its work, so both end with the fine operator."""

    sites: CoarseSites

    def __init__(self, sites: CoarseSites, fine: DeviceSpace) -> None:
        super().__init__(sites, fine.flavours, fine.flavours * sites.size * sites.world.size)
        self.fine, self.applications = fine, fine.applications

    def stored_as(self, storage: str) -> str:
        return "single"

    def compiled(self, function: Callable[..., Any], arguments: Sequence[Any]) -> CompiledCall:
        return self.fine.compiled(function, arguments)

    def setting_up(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return self.fine.setting_up()

    def noise(self, seed: int, count: int = 1) -> DeviceVector:
        """It is the same on every grid."""
        sites, lattice, vector = self.sites, self.sites.lattice, self.empty(count)
        arguments = sites.as_target(vector.buffer) | {"members": sites.members_on_device}
        arguments |= {"components": sites.components, "seed": Word64(seed), "epoch": 0, "stream": 0}
        arguments |= {"extents": lattice.local_dims, "origin": lattice.origin, "dims": lattice.dims}
        columns = self.batch(count).columns
        self.launch(self.backend.site_kernel("coarse_noise", arguments, sites.size, groups=columns))
        return vector

    def as_array(self, vector: Any) -> Array:
        """A view of its numbers: [column, site, component]."""
        sites, columns = self.sites, vector.count * self.flavours
        numbers = vector.buffer.view(np.complex64).reshape(-1, sites.stride)
        return numbers[:columns, : sites.size].reshape(columns, -1, sites.components)

    def is_used(self) -> Array:
        """For each number in a row of `as_rows`, whether it is more than padding."""
        stride = self.sites.stride
        return self.backend.xp.asarray(np.arange(self.flavours * stride) % stride < self.sites.size)

    def as_rows(self, stack: Any) -> Array:
        """A view of a stack, with a row for each right-hand side. That has its flavours and their padding."""
        return stack.buffer.view(np.complex64).reshape(-1, self.flavours * self.sites.stride)[: stack.count]

    def from_rows(self, rows: Array) -> DeviceVector:
        stack = self.zeros(len(rows), "single")
        self.as_rows(stack)[...] = rows
        return stack

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """The operators that are applied within this belong to a set-up, and not to the solve around it."""
        counted = self.applications.copy()
        yield
        self.applications &= counted

    def assembled(self, *parts: Any, lower_sign: int = 1) -> Vector:
        """Within a fused function, the vector that has each of its sites from the part that has that site."""
        sites, sources = self.sites, [part.space.sites for part in parts]
        places = np.stack([source.index[sites.members] for source in sources])
        moves = sites.moves(places.max(axis=0), np.arange(len(sites.members)), places.argmax(axis=0))

        def launches(inputs: Sequence[Array], output: Array, batch: Batch) -> list[Task]:
            buffers = [(buffer, source.stride) for buffer, source in zip(inputs, sources, strict=True)]
            return [sites.move(moves, buffers, output, batch.columns, lower_sign)]

        return parts[0].trace.call(launches, parts, self, "single")

    def gamma_5(self, v: Vector) -> Vector:
        """Within a fused function."""
        return self.assembled(v, lower_sign=-1)
