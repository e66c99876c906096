"""The space of the fine lattice: spinors on the sites of one parity."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lqcd.device.backend import Array
from lqcd.device.kernels import Word64
from lqcd.fields.domain import ODD, Domain
from lqcd.fields.transfer import Transfer
from lqcd.fusion.space import DeviceSpace, DeviceVector

_NOISE_EPOCH = -1  # no trajectory or sweep has it


class SpinorSpace(DeviceSpace):
    def __init__(self, domain: Domain, flavours: int) -> None:
        super().__init__(domain, flavours, 6 * flavours * domain.lattice.volume)
        self.domain = domain

    def noise(self, seed: int, count: int = 1) -> DeviceVector:
        """Gaussian noise on the odd sites, which is the same on every process grid."""
        domain, lattice, vector = self.domain, self.domain.lattice, self.empty(count)
        arguments = domain.geometry[ODD] | {"field": vector.buffer, "padded": domain.padded}
        arguments |= {"seed": Word64(seed), "epoch": _NOISE_EPOCH, "stream": 0}
        arguments |= {"extents": lattice.local_dims, "origin": lattice.origin, "dims": lattice.dims}
        columns = self.batch(count).columns
        self.launch(self.backend.site_kernel("spinor_noise", arguments, domain.sites, groups=columns))
        return vector

    def load(self, spinors: Array, parity: int) -> DeviceVector:
        """One parity of a user's array [source, flavour, t, z, y, x, spin, colour], as a vector."""
        vector = self.zeros(len(spinors))
        for column, spinor in enumerate(flavour for source in spinors for flavour in source):
            self._transfer.load(spinor, parity, vector.buffer, column)
        return vector

    def save(self, vector: Any, spinors: Array, parity: int, factors: Sequence[float] | None = None) -> None:
        """Write a vector into one parity of such an array, and multiply each source by its factor."""
        buffer = vector.at("double").buffer
        for source in range(vector.count):
            for flavour, spinor in enumerate(spinors[source]):
                factor = 1.0 if factors is None else float(factors[source])
                self._transfer.save(buffer, source * self.flavours + flavour, factor, spinor, parity)

    @cached_property
    def _transfer(self) -> Transfer:
        with self.setting_up():
            return Transfer(self.domain)
