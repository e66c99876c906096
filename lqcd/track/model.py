"""What the tracker knows of a run, whichever file it came from."""

import math
from array import array
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lqcd.errors import InputError

Key = tuple[str, str, str]
"""Monomial, phase and part. The part is empty, PASS, or the refinement of one shift."""
Part = tuple[str, int, bool]
"""Part, iterations, and whether it converged."""

PASS = "multi-shift pass"
NO_TRAJECTORY = -1
MOST_KEYS = 100_000
MOST_HISTORY_POINTS = 2_000_000


def refinement(shift: int | float) -> str:
    return f"shift {shift} refinement"


def key_name(key: Key) -> str:
    return " ".join(filter(None, key)) or "solve"


@dataclass(slots=True)
class Solve:
    """One call of a solver. A multi-shift solve has several parts, the pass first."""

    parts: list[Part]
    seconds: float = math.nan
    trajectory: int = NO_TRAJECTORY
    history: dict[str, Any] | None = None


class Series:
    """The solves of one key in order of occurrence, as columns: a log may hold millions."""

    def __init__(self) -> None:
        self.iterations = array("i")
        self.converged = array("b")
        self.seconds = array("f")
        self.trajectory = array("i")
        self.position = array("i")
        self.histories: dict[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return len(self.iterations)


@dataclass
class Run:
    """One record, log or HMC folder. A setting that is absent is unknown."""

    path: Path
    kind: Literal["record", "log", "hmc"]
    label: str = ""
    inputs: dict[str, Any] | None = None
    printed: dict[str, set[Any]] = field(default_factory=dict)
    """The few inputs that a log shows, with every value that each took."""
    code: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    series: dict[Key, Series] = field(default_factory=dict)
    nameless: Solve | None = None
    """The last solve of a log that ends before the timer line that would name it."""
    notes: list[str] = field(default_factory=list)
    solve_count: int = 0
    history_points: int = 0

    def add(self, monomial: str, phase: str, solve: Solve) -> None:
        seconds, history = solve.seconds, solve.history
        for part, iterations, converged in solve.parts:
            series = self.series.get((monomial, phase, part))
            if series is None:
                if len(self.series) == MOST_KEYS:
                    raise InputError(f"{self.path} has more than {MOST_KEYS} different names of solves")
                series = self.series[monomial, phase, part] = Series()
            if history and self.history_points < MOST_HISTORY_POINTS:
                series.histories[len(series)] = history
                self.history_points += len(history["iterations"])
            series.iterations.append(iterations)
            series.converged.append(converged)
            series.seconds.append(seconds)
            series.trajectory.append(solve.trajectory)
            series.position.append(self.solve_count)
            seconds, history = math.nan, None  # they cover the whole solve, and go with its first part
        self.solve_count += 1
