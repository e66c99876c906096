"""The scalars of a solve, which stay on the device while the host only looks on."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lqcd.device.backend import Backend
from lqcd.fusion.scalar_text import StateLayout
from solvers.system import LOG_LENGTH, LOGS, Snapshot


class DeviceState:
    """The scalars of every system, on the device, and two host copies so that one can be in flight."""

    def __init__(self, backend: Backend, layout: StateLayout, size: int, systems: int) -> None:
        self.layout, self.size, self._backend = layout, size, backend
        self.buffer = backend.allocate(8 * size * systems)
        self._first, *self._copies = (
            backend.allocate_visible(self.buffer.size).view(np.float64).reshape(systems, size)
            for _ in range(3)
        )

    def write(self, scalars: Sequence[Mapping[str, float]]) -> None:
        """Set these and zero the rest. The device must have taken the last write, as it has after a read."""
        self._first.fill(0)
        for row, values in zip(self._first, scalars, strict=False):
            row[[self.layout.slots[name] for name in values]] = list(values.values())
        self._backend.copy(self.buffer, self._first)

    def request(self) -> Callable[[], list[Snapshot]]:
        """Enqueue a copy of the state. Returns a function that waits for it."""
        self._copies.reverse()
        copy = self._copies[0]
        self._backend.copy(copy, self.buffer)
        arrived = self._backend.mark()

        def read() -> list[Snapshot]:
            arrived()
            return [self._named(row) for row in copy.tolist()]

        return read

    def _named(self, values: list[float]) -> Snapshot:
        logs = {name: values[self.layout.log(name) :][:LOG_LENGTH] for name in LOGS}
        return dict(zip(self.layout.slots, values, strict=False)) | logs
