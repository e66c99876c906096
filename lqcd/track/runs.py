"""A run is a sequence of solves with its inputs, code and environment, whichever file it was read from."""

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from lqcd.errors import InputError
from lqcd.records import History

Owner = tuple[str, str]
"""The monomial that asked for a solve, and the phase: heatbath, derivative or acc."""
SolveKind = tuple[str, str, str]
"""Solves are compared if they have the same monomial, phase and part. A plain solve has the part ""."""
Part = tuple[str, int, bool]
"""The name of a part (such as PASS, a shift's refinement or a mass), its iterations, and if it converged."""

UNNAMED: Owner = ("", "")
PASS = "multi-shift pass"
RETRY = "retry"
"""A second attempt at a solve that failed. It is never compared, since the first attempt is what counts."""
UNREAD_FAILURE = "failure in an unknown dialect"
"""Stands for a line of a log that no dialect reads, but that says that a solver did not converge."""
ABORTED: Part = ("", 0, False)
NO_TRAJECTORY = -1
MOST_KINDS = 100_000
MOST_HISTORY_POINTS = 2_000_000


def refinement(shift: int | float) -> str:
    return f"shift {shift} refinement"


def mass(two_kappa_mu: float) -> str:
    return f"two_kappa_mu={two_kappa_mu:.12g}"


def kind_name(kind: SolveKind, label: str = "") -> str:
    return " ".join(filter(None, (label, *kind))) or "solve"


@dataclass(slots=True)
class Details:
    """The facts that only some records and logs give about a solve."""

    history: History | None = None
    right_hand_side: int = 0
    """The number of this right-hand side among those that were solved together."""
    check: tuple[float, float] | None = None
    """The squared residue that the calling program found afterwards, and the squared target or NaN."""
    method: str = ""
    applications: int | None = None
    """How often the fine operator was applied."""
    work: float | None = None
    refreshes: int = 0
    """How often a multigrid set-up was made or renewed for it."""


class Solve(Struct, gc=False):  # A Struct is made several times faster than a dataclass.
    """One call of a solver. A multi-shift solve has several parts, the pass first."""

    parts: list[Part]
    trajectory: int = NO_TRAJECTORY
    owner: Owner = UNNAMED
    seconds: float = math.nan
    details: Details | None = None


class Series:
    """The solves of one kind, in order. They are stored as columns, since a log may hold millions."""

    def __init__(self) -> None:
        self.iterations = array("i")
        self.converged = array("b")
        self.seconds = array("f")
        self.trajectory = array("i")
        self.position = array("i")
        # The columns above have a row for every solve. Those below have one only where it is known.
        self.methods: set[str] = set()
        self.applications = array("q")
        self.work = array("d")
        self.histories: dict[int, tuple[History, int]] = {}
        """By row: the residual history, and the number of the right-hand side."""
        self.refreshed = array("i")
        """The row of a solve stands here once for each multigrid set-up that was made for it."""
        self.checked = array("i")
        self.residues = array("f")
        self.targets = array("f")

    def __len__(self) -> int:
        return len(self.iterations)

    def has(self, column: str) -> bool:
        """Whether every solve has a value in this column."""
        return len(getattr(self, column)) == len(self)


class Curve:
    """A quantity along an HMC chain."""

    def __init__(self) -> None:
        self.trajectory = array("i")
        self.values = array("d")

    def add(self, trajectory: int, value: float) -> None:
        self.trajectory.append(trajectory)
        self.values.append(value)


@dataclass
class Run:
    """One record, log or HMC folder. A setting that is absent is unknown."""

    path: Path
    kind: Literal["record", "log", "hmc"]
    label: str = ""
    problem: str = ""
    """The name of its problem in a suite, if it has one."""
    inputs: dict[str, Any] | None = None
    printed: dict[str, set[Any]] = field(default_factory=dict)
    """The few inputs that a log shows, with every value that each took."""
    code: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    series: dict[SolveKind, Series] = field(default_factory=dict)
    nameless: list[Solve] = field(default_factory=list)
    """The last solves of a log that ends before the line that would name them."""
    error: str | None = None
    """The error in which the run ended."""
    curves: dict[tuple[str, str], Curve] = field(default_factory=lambda: defaultdict(Curve))
    """By quantity and monomial. For "plaquette" and "dH" the monomial is the empty string."""
    is_text: bool = True
    unread_lines: int = 0
    """How many lines of a log look like a solver's and were not understood."""
    first_unread_line: str = ""
    notes: list[str] = field(default_factory=list)
    solve_count: int = 0
    history_points: int = 0

    def add(self, *solves: Solve) -> None:
        for position, solve in enumerate(solves, self.solve_count):
            (monomial, phase), seconds, details = solve.owner, solve.seconds, solve.details
            for part, iterations, converged in solve.parts:
                try:
                    series = self.series[monomial, phase, part]
                except KeyError:
                    series = self._new_series((monomial, phase, part))
                if details:
                    self._add_details(series, details)
                series.iterations.append(iterations)
                series.converged.append(converged)
                series.seconds.append(seconds)
                series.trajectory.append(solve.trajectory)
                series.position.append(position)
                seconds, details = math.nan, None  # These describe the whole solve, so they count once.
        self.solve_count += len(solves)

    @property
    def is_empty(self) -> bool:
        return not self.series and not self.nameless

    @property
    def iterations(self) -> int:
        named = sum(sum(series.iterations) for series in self.series.values())
        return named + sum(iterations for solve in self.nameless for _, iterations, _ in solve.parts)

    @property
    def failed_solves(self) -> int:
        named = sum(series.converged.count(False) for series in self.series.values())
        return named + sum(not converged for solve in self.nameless for *_, converged in solve.parts)

    def _new_series(self, kind: SolveKind) -> Series:
        if len(self.series) == MOST_KINDS:
            raise InputError(f"{self.path} has more than {MOST_KINDS} different names of solves")
        return self.series.setdefault(kind, Series())

    def _add_details(self, series: Series, details: Details) -> None:
        if details.history and self.history_points < MOST_HISTORY_POINTS:
            series.histories[len(series)] = (details.history, details.right_hand_side)
            self.history_points += len(details.history.iterations)
        if details.check:
            series.checked.append(len(series))
            series.residues.append(details.check[0])
            series.targets.append(details.check[1])
        if details.method:
            series.methods.add(details.method)
        if details.applications is not None:
            series.applications.append(details.applications)
        if details.work is not None:
            series.work.append(details.work)
        if details.refreshes:
            series.refreshed.extend([len(series)] * details.refreshes)
