"""Timing a trajectory by monomial and by activity."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from lqcd.device.backend import Backend

Times = dict[tuple[str | None, str], float]
"""Seconds by monomial, or None for shared work, and by activity."""

SOLVER = "solver"
"""The activity that holds the `seconds` of solves, and nothing else."""


class Clock:
    """Activities may be nested, and the time of the inner one does not count for the outer one."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._seconds: Times = defaultdict(float)
        self._current: tuple[str | None, str] = (None, "other")
        self._since = time.perf_counter()

    @contextmanager
    def timing(self, activity: str, monomial: str | None = None) -> Iterator[None]:
        outer = self._current
        self._switch((monomial or outer[0], activity))
        try:
            yield
        finally:
            self._switch(outer)

    def reassign(self, seconds: float, activity: str) -> None:
        """Count a part of the current activity as another."""
        self._seconds[self._current] -= seconds
        self._seconds[self._current[0], activity] += seconds

    def lap(self) -> Times:
        """The times since the last lap."""
        self._switch(self._current)
        seconds, self._seconds = self._seconds, defaultdict(float)
        return dict(seconds)

    def _switch(self, to: tuple[str | None, str]) -> None:
        self._backend.synchronise()
        now = time.perf_counter()
        self._seconds[self._current] += now - self._since
        self._current, self._since = to, now
