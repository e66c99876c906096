"""The verdict on one kind of solve: on each solve against its partner, or on the two distributions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.track.judge.chain_drift import ratio_error
from lqcd.track.judge.partners import Indices, occurrences
from lqcd.track.runs import NO_TRAJECTORY, Series, SolveKind, kind_name

Mask = NDArray[np.bool_]

ALLOWED_EXTRA = {"iterations": 3, "applications": 6, "work": 6}
"""A solve may always take this many more, since rounding alone adds a few to a short one."""

_ALLOWED_EXTRA_SECONDS = 1e-3
_STANDARD_ERRORS = 2.0
_OUTLIER = 2.0
_COLUMNS = ("name", "old", "new", "regressed", "converged", "seconds")


@dataclass
class PairedSolves:
    """The solves of one kind that have a partner. Row `in_old[i]` of `old` goes with `in_new[i]` of `new`."""

    kind: SolveKind
    old_kind: SolveKind
    old: Series
    new: Series
    in_old: Indices
    in_new: Indices
    threshold: float
    time_threshold: float | None

    def __len__(self) -> int:
        return len(self.in_old)

    @cached_property
    def measure(self) -> str:
        """The cost is judged in place of the iterations wherever an iteration no longer costs what it did.

        That is so if the method or its options differ, and also if a preconditioner has become more
        expensive with the same options. An iteration of CG always costs the same.
        """
        old, new = self.old, self.new
        if not (old.has("applications") and new.has("applications")):
            return "iterations"
        before, now = (sum(series.applications) / max(sum(series.iterations), 1) for series in (old, new))
        is_costlier = old.methods != {"cg"} and now > before * self.threshold
        return cost_measure([old, new]) if old.methods != new.methods or is_costlier else "iterations"

    def columns(self, name: str, rows: Indices | slice = slice(None)) -> tuple[NDArray[Any], NDArray[Any]]:
        old, new = np.asarray(getattr(self.old, name)), np.asarray(getattr(self.new, name))
        return old[self.in_old[rows]], new[self.in_new[rows]]

    def stopped(self) -> Mask:
        """Which solves converged in the old run and fail in the new one."""
        before, now = self.columns("converged")
        return now < before

    def costlier(self) -> Mask:
        (old, new), (before, now) = self.columns(self.measure), self.columns("converged")
        longer = (new - old > ALLOWED_EXTRA[self.measure]) & (new > old * (self.threshold + 1e-12))
        # A solve that used to give up has no count that a converged one could be held to.
        return longer & (now == before)

    @cached_property
    def slower(self) -> Mask:
        """Which solves are slower. None is unless the median is, since tuning slows single solves."""
        slower = np.zeros(len(self), bool)
        if self.time_threshold is not None:
            old, new = self.columns("seconds")
            timed = (old > 0) & (new > 0) & np.isfinite(old) & np.isfinite(new)
            old, new = old[timed].astype(float), new[timed].astype(float)
            ratios = np.sort(new / old)
            if len(ratios) and ratios[(len(ratios) - 1) // 2] > self.time_threshold:
                slower[timed] = (new > old * self.time_threshold) & (new - old > _ALLOWED_EXTRA_SECONDS)
        return slower

    @cached_property
    def regressed(self) -> Mask:
        return self.stopped() | self.costlier() | self.slower

    def excess(self, name: str, rows: Mask) -> float:
        """By how much the sum of a column over the chosen solves has grown."""
        old, new = self.columns(name)
        return float((new[rows] - old[rows]).sum())

    def extra_work(self) -> float:
        """The growth of the costlier solves, scaled so that iterations and applications can be added."""
        rows = self.costlier()
        # At least 1, since a mean with one outlier need not have grown.
        return max(self.excess(self.measure, rows) / ALLOWED_EXTRA[self.measure], 1) if rows.any() else 0

    def severity(self) -> NDArray[np.float32]:
        """A rank for each solve, which is larger for those that a reader should see first."""
        old, new = (
            column.astype(np.float32) + ALLOWED_EXTRA[self.measure] for column in self.columns(self.measure)
        )
        ratio = new / old
        ratio[self.columns("converged")[1] == 0] *= 1e2
        ratio[self.regressed] *= 1e4
        ratio[self.stopped()] = np.inf
        return ratio

    def rows(self, label: str, rows: Indices | slice) -> Iterator[dict[str, Any]]:
        indices = self.in_new[rows]
        names = solve_names(label, self.kind, self.new, indices, self._occurrences[indices])
        old, new = (column.tolist() for column in self.columns("iterations", rows))
        times = np.stack(self.columns("seconds", rows), axis=1).astype(float).round(6)
        columns = [
            *(names, old, new, self.regressed[rows].tolist()),
            np.stack(self.columns("converged", rows), axis=1).astype(bool).tolist(),
            np.where(np.isfinite(times), times, None).tolist(),  # type: ignore[call-overload]
        ]
        titles = list(_COLUMNS)
        for cost in {"applications": ["applications"], "work": ["applications", "work"]}.get(
            self.measure, []
        ):
            titles.append(cost)
            columns.append(np.stack(self.columns(cost, rows), axis=1).tolist())
        if self.time_threshold is not None:
            titles.append("slower")
            columns.append(self.slower[rows].tolist())
        for row in zip(*columns, strict=True):
            yield dict(zip(titles, row, strict=True))

    @cached_property
    def _occurrences(self) -> Indices:
        return occurrences(self.new)


@dataclass
class PairedMeans(PairedSolves):
    """All solves of one kind in two chains that have drifted apart, as one solve that is their mean."""

    whole: tuple[Series, Series]

    @classmethod
    def of(
        cls, kind: SolveKind, old: Series, new: Series, threshold: float, time_threshold: float | None
    ) -> "PairedMeans":
        only = np.zeros(1, np.int32)
        return cls(kind, kind, _mean(old), _mean(new), only, only, threshold, time_threshold, (old, new))

    @cached_property
    def allowed(self) -> float:
        """The largest ratio of the means that the threshold and the chains' scatter account for."""
        return self.threshold * math.exp(_STANDARD_ERRORS * ratio_error(*self.whole, self.measure))

    def stopped(self) -> Mask:
        """Whether solves fail more often by three standard errors, or at all if they never did before."""
        before, now = (series.converged.count(False) for series in self.whole)
        scale = len(self.whole[1]) / len(self.whole[0])
        return np.array([now > scale * before + 3 * math.sqrt(before * scale * (1 + scale))])

    def costlier(self) -> Mask:
        old, new = (_counts(series, self.measure) for series in self.whole)
        free = ALLOWED_EXTRA[self.measure]
        longer = new.mean() > max(old.mean() * self.allowed, old.mean() + free)
        outlier = new.max() > (old.max() + free) * _OUTLIER * self.threshold
        return np.array([(longer or outlier) and any(self.whole[0].converged)])

    def excess(self, name: str, rows: Mask) -> float:
        return super().excess(name, rows) * len(self.whole[0])

    def rows(self, label: str, rows: Indices | slice) -> Iterator[dict[str, Any]]:
        counts = [_counts(series, self.measure) for series in self.whole]
        distribution = {
            "solves": [len(series) for series in self.whole],
            "mean": [round(float(each.mean()), 2) for each in counts],
            "deviation": [round(float(each.std()), 2) for each in counts],
            "largest": [int(each.max()) for each in counts],
            "allowed_ratio": round(self.allowed, 3),
        }
        for row in super().rows(label, rows):
            yield row | {"name": f"{row['name']}, mean", "distribution": distribution}


def cost_measure(compared: Sequence[Series]) -> str:
    """The best measure of cost that all these solves have. Older records have no work, and logs neither."""
    return next(name for name in ("work", "applications", "iterations") if all(s.has(name) for s in compared))


def solve_names(
    label: str, kind: SolveKind, series: Series, indices: Indices, occurrence: Indices
) -> list[str]:
    name, trajectories = kind_name(kind, label), np.asarray(series.trajectory)[indices].tolist()
    if len(series) == 1 and trajectories == [NO_TRAJECTORY]:
        return [name]
    return [
        f"{name} #{number + 1}" if t == NO_TRAJECTORY else f"{name}, trajectory {t} #{number + 1}"
        for t, number in zip(trajectories, occurrence.tolist(), strict=True)
    ]


def _counts(series: Series, measure: str) -> NDArray[Any]:
    """The counts of the solves that converged, or of all if none did."""
    counts, converged = np.asarray(getattr(series, measure)), np.asarray(series.converged, bool)
    return counts[converged] if converged.any() else counts


def _mean(series: Series) -> Series:
    mean, seconds = Series(), np.asarray(series.seconds)
    seconds = seconds[np.isfinite(seconds)]
    mean.iterations.append(round(_counts(series, "iterations").mean()))
    if series.has("work"):
        mean.work.append(_counts(series, "work").mean())
    if series.has("applications"):
        mean.applications.append(min(round(_counts(series, "applications").mean()), max(series.applications)))
    mean.converged.append(all(series.converged))
    mean.seconds.append(float(np.median(seconds)) if len(seconds) else math.nan)
    mean.trajectory.append(NO_TRAJECTORY)
    mean.position.append(series.position[0])
    mean.methods = series.methods
    return mean
