"""The scalars of a solve, which stay on the device while the host only looks on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.device.backend import Backend, Sender
from lqcd.fusion.scalar_text import StateLayout
from solvers.system import LOG_LENGTH, LOGS, Snapshot


class DeviceState:
    """The scalars of every system, on the device, and two host copies so that one can be in flight."""

    def __init__(self, backend: Backend, layout: StateLayout, size: int, systems: int) -> None:
        self.layout, self.size, self.backend = layout, size, backend
        self.buffer = backend.allocate(8 * size * systems)
        self._shape = systems, size
        copies = (backend.allocate_visible(self.buffer.size).view(np.float64) for _ in range(2))
        self._copies = [(copy.reshape(self._shape), backend.copier(copy, self.buffer)) for copy in copies]
        self._send = Sender(backend, self.buffer)

    def write(self, scalars: Sequence[Mapping[str, float]]) -> None:
        """Set the named scalars of each system in turn, and zero all others."""
        rows = np.zeros(self._shape)
        for row, values in zip(rows, scalars, strict=False):
            row[[self.layout.slots[name] for name in values]] = list(values.values())
        self._send(rows)

    def write_slots(self, columns: Mapping[int, Any], count: int) -> None:
        """Set each of these slots in the first `count` systems, and zero the rest."""
        rows = np.zeros(self._shape)
        for slot, values in columns.items():
            rows[:count, slot] = values
        self._send(rows)

    def read(self) -> NDArray[np.float64]:
        """Wait until the device has done all its work, and return the scalars as [system, slot]."""
        copy, fetch = self._copies[0]
        fetch()
        self.backend.synchronise()
        return copy.copy()

    def request(self) -> Callable[[], list[Snapshot]]:
        """Enqueue a copy of the state. Returns a function that waits for it."""
        self._copies.reverse()
        copy, fetch = self._copies[0]
        fetch()
        arrived = self.backend.mark()

        def read() -> list[Snapshot]:
            arrived()
            return [self._named(row) for row in copy.tolist()]

        return read

    def _named(self, values: list[float]) -> Snapshot:
        logs = {name: values[self.layout.log(name) :][:LOG_LENGTH] for name in LOGS}
        return dict(zip(self.layout.slots, values, strict=False)) | logs
