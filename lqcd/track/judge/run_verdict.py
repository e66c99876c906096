"""The verdict on an old and a new run, from the verdicts on their solves and from how the new run ended."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from lqcd.records import checked
from lqcd.track.judge.chain_drift import apart_from
from lqcd.track.judge.changes import changes_between
from lqcd.track.judge.partners import name_last_solves, pair_solves, partner_kinds, trajectories
from lqcd.track.judge.solve_verdicts import Mask, PairedMeans, PairedSolves, solve_names
from lqcd.track.runs import RETRY, UNREAD_FAILURE, Run, Series, SolveKind
from solvers import checks

THRESHOLD = 1.05
PAIRINGS = ("auto", "solves", "distributions")

_Ratio: Any = Annotated[float, Meta(ge=1, le=1e300)]
_WRONG_RESIDUE = 1e6
"""A solve has failed if its squared residue exceeds the old run's largest by this factor."""
_DEVICE = ("backend", "device", "architecture", "ranks", "local_lattice")


@dataclass(frozen=True)
class Criteria:
    """What counts as a regression."""

    threshold: float = THRESHOLD
    time_threshold: float | None = None
    pairing: str = "auto"
    require_all: bool = False
    """Whether it is a regression that the new run lacks solves of the old one."""

    def __post_init__(self) -> None:
        for name, ratio in (("threshold", self.threshold), ("time-threshold", self.time_threshold)):
            if ratio is not None:
                checked(float(ratio), _Ratio, f"{name} is a ratio of new to old and must be at least 1")
        checks.choice("pairing", self.pairing, PAIRINGS)


class RunPair:
    """Two runs, with their solves matched."""

    def __init__(self, old: Run, new: Run, criteria: Criteria) -> None:
        self.old, self.new, self.criteria = old, new, criteria
        self.changes = changes_between(old, new)
        self.notes: list[str] = []
        name_last_solves(new, old)
        name_last_solves(old, new)
        # A run that continues another shares no trajectory numbers with it, so they cannot guide the match.
        self._by_trajectory = len(np.intersect1d(trajectories(old), trajectories(new))) > 0
        self.apart_from = self._apart_from()
        self.matches = list(self._matches(self._time_threshold()))

    @cached_property
    def regressed(self) -> bool:
        """Whether a solve has regressed, or the new run has failed."""
        return any(self.symptoms.values())

    @cached_property
    def symptoms(self) -> dict[str, float]:
        """The size of each kind of regression, the most telling kind first."""
        matches = self.matches
        return {
            "failed solves": sum(int(match.stopped().sum()) for match in matches) + self.unpaired_failures,
            "work": sum(match.extra_work() for match in matches),
            "error": self.new.error is not None,
            "missing solves": self.criteria.require_all and self.missing is not None,
            "time": sum(match.excess("seconds", match.slower) for match in matches if match.slower.any()),
        }

    @cached_property
    def unpaired_failures(self) -> int:
        """How many new solves failed that have no partner, among the kinds that always converged before."""
        return sum(
            int(np.count_nonzero(np.asarray(series.converged)[free] == 0))
            for kind, series, free in self.unpaired("new")
            if kind not in self.old.series or all(self.old.series[kind].converged)
        )

    @cached_property
    def missing(self) -> dict[str, Any] | None:
        """The old run's solves that the new one lacks, from the new one's first trajectory on."""
        if self.new.kind == "record" or self.old.kind == "record":
            return None
        count, firsts = 0, []
        start = trajectories(self.new)[0] if self._by_trajectory else None
        for kind, series, free in self.unpaired("old"):
            trajectory = np.asarray(series.trajectory)
            lacking = free if start is None else free & (trajectory >= start)
            if kind[2] not in (RETRY, UNREAD_FAILURE) and lacking.any():
                count += int(np.count_nonzero(lacking))
                first = int(lacking.argmax())
                occurrence = np.count_nonzero(trajectory[:first] == trajectory[first])
                (name,) = solve_names("", kind, series, np.array([first]), np.array([occurrence]))
                firsts.append((series.position[first], name))
        return {"count": count, "first": min(firsts)[1]} if count else None

    def unpaired(self, side: str) -> Iterator[tuple[SolveKind, Series, Mask]]:
        """The solves of one run that have no partner."""
        is_old = side == "old"
        taken: dict[SolveKind, Any] = {}
        for match in self.matches:  # A mean covers all solves of its kind, and comes after them.
            rows = slice(None) if isinstance(match, PairedMeans) else match.in_old if is_old else match.in_new
            taken[match.old_kind if is_old else match.kind] = rows
        for kind, series in (self.old if is_old else self.new).series.items():
            free = np.ones(len(series), bool)
            if kind in taken:
                free[taken[kind]] = False
            if free.any():
                yield kind, series, free

    def _apart_from(self) -> int | None:
        if self.criteria.pairing == "solves" or self.new.kind == "record" or self.old is self.new:
            return None
        return 0 if self.criteria.pairing == "distributions" else apart_from(self.old, self.new)

    def _matches(self, time_threshold: float | None) -> Iterator[PairedSolves]:
        thresholds = self.criteria.threshold, time_threshold
        for old_kind, kind in partner_kinds(self.old, self.new):
            old, new = self.old.series[old_kind], self.new.series[kind]
            _fail_wrong_residues(old, new)
            if self.apart_from != 0:
                in_old, in_new = pair_solves(old, new, self._by_trajectory)
                if self.apart_from is not None:
                    together = np.asarray(new.trajectory)[in_new] < self.apart_from
                    in_old, in_new = in_old[together], in_new[together]
                if len(in_old):
                    yield PairedSolves(kind, old_kind, old, new, in_old, in_new, *thresholds)
            if self.apart_from is not None:
                yield PairedMeans.of(kind, old, new, *thresholds)

    def _time_threshold(self) -> float | None:
        if self.criteria.time_threshold is None:
            return None
        if changed := [name for name in _DEVICE if name in self.changes.environment]:
            self.notes.append(f"time is not judged, since the runs differ in {' and '.join(changed)}")
            return None
        for run in (self.old, self.new):
            if run.series and not any(np.isfinite(series.seconds).any() for series in run.series.values()):
                self.notes.append(f"time is not judged, since {run.path} gives none")
                return None
        if not all(run.environment.get("device") for run in (self.old, self.new)):
            self.notes.append("time is judged as if the device were the same, which the runs do not show")
        return self.criteria.time_threshold


def _fail_wrong_residues(old: Series, new: Series) -> None:
    """Where a log gives a residue but no bound for it, the old run shows what to expect."""
    if not old.checked or not new.checked:
        return
    trusted = np.asarray(old.converged, bool)[np.asarray(old.checked)]
    if not trusted.any():
        return
    old_target = float(np.fmax.reduce(np.asarray(old.targets)[trusted]))
    usual = np.fmax(max(float(np.asarray(old.residues)[trusted].max()), 1e-30), old_target)
    with np.errstate(all="ignore"):
        loosened = np.fmax(1, np.asarray(new.targets, float) / old_target)
        wrong = np.asarray(new.residues) > _WRONG_RESIDUE * usual * loosened
    for row in np.asarray(new.checked)[wrong]:
        new.converged[row] = False
