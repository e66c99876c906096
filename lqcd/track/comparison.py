"""The verdict on two sets of solves."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.files import strict_json
from lqcd.track.changes import Changes, changes_between, merged
from lqcd.track.matching import (
    Indices,
    name_last_solve,
    occurrences,
    pair_records,
    pair_solves,
    share_trajectories,
)
from lqcd.track.model import NO_TRAJECTORY, Key, Run, Series, key_name
from lqcd.track.sources import Progress, read_versions

THRESHOLD = 1.05
FREE_ITERATIONS = 3
"""A short solve gains a few iterations from rounding alone."""

_SLOWER = 1.1
_BATCH = 20_000
_StrPath = str | os.PathLike[str]


def compare(
    old: _StrPath,
    new: _StrPath,
    old_input: _StrPath | None = None,
    new_input: _StrPath | None = None,
    threshold: float = THRESHOLD,
    progress: Progress = lambda characters: None,
) -> "Comparison":
    """Compare records, folders of records, lqcd-hmc output folders, or QUDA or tmLQCD logs."""
    require_threshold(threshold)
    versions = read_versions([Path(old), Path(new)], input_pair(old_input, new_input), progress=progress)
    before, after = versions
    partners = [(0, 0)] if len(before) == len(after) == 1 else pair_records(before, after)
    pairs = [Pair.of(before[i], after[j], threshold) for i, j in partners]
    if not any(pair.matches for pair in pairs):
        raise InputError(f"{old} and {new} have no solve in common")
    comparison = Comparison(pairs)
    for side, runs, paired in zip(("old", "new"), versions, zip(*partners, strict=True), strict=True):
        comparison.alone += [(side, runs[index]) for index in sorted(set(range(len(runs))) - set(paired))]
    return comparison


def require_threshold(threshold: float, name: str = "--threshold") -> None:
    if not 1 <= threshold < math.inf:
        raise InputError(f"{name} is a ratio of iterations and must be at least 1, not {threshold}")


def input_pair(old: _StrPath | None, new: _StrPath | None) -> list[Path | None]:
    if (old is None) != (new is None):
        raise InputError("give both --old-input and --new-input, or neither")
    return [None if path is None else Path(path) for path in (old, new)]


@dataclass
class Match:
    """The solves of one key that have a partner."""

    key: Key
    old: Series
    new: Series
    in_old: Indices
    in_new: Indices
    threshold: float

    def __len__(self) -> int:
        return len(self.in_old)

    def columns(self, name: str, rows: Indices | slice = slice(None)) -> tuple[NDArray[Any], NDArray[Any]]:
        old, new = np.asarray(getattr(self.old, name)), np.asarray(getattr(self.new, name))
        return old[self.in_old[rows]], new[self.in_new[rows]]

    @cached_property
    def regressed(self) -> NDArray[np.bool_]:
        old, new = self.columns("iterations")
        converged_before, converged_now = self.columns("converged")
        longer = (new - old > FREE_ITERATIONS) & (new > old * (self.threshold + 1e-12))
        # A solve that used to give up has no count that a converged one could be held to.
        return (converged_now < converged_before) | (longer & (converged_now == converged_before))

    def severity(self) -> NDArray[np.float32]:
        """Larger for the solves that a reader should see first."""
        old, new = self.columns("iterations")
        converged_before, converged_now = self.columns("converged")
        ratio = (new.astype(np.float32) + FREE_ITERATIONS) / (old + FREE_ITERATIONS).astype(np.float32)
        ratio[self.regressed] *= 1e3
        ratio[converged_now < converged_before] = np.inf
        return ratio

    def rows(self, label: str, rows: Indices | slice) -> Iterator[dict[str, Any]]:
        names = _names(label, self.key, self.new, self.occurrence, self.in_new[rows])
        old, new = (column.tolist() for column in self.columns("iterations", rows))
        converged = np.stack(self.columns("converged", rows), axis=1).astype(bool).tolist()
        times = np.stack(self.columns("seconds", rows), axis=1).astype(float).round(6)
        seconds = np.where(np.isfinite(times), times, None).tolist()  # type: ignore[call-overload]
        for row in zip(names, old, new, self.regressed[rows].tolist(), converged, seconds, strict=True):
            yield dict(zip(("name", "old", "new", "regressed", "converged", "seconds"), row, strict=False))

    @cached_property
    def occurrence(self) -> Indices:
        return occurrences(self.new)


def series_name(label: str, key: Key) -> str:
    return " ".join(filter(None, (label, *key))) or key_name(key)


def _names(label: str, key: Key, series: Series, occurrence: Indices, indices: Indices) -> list[str]:
    name = series_name(label, key)
    trajectories, numbers = np.asarray(series.trajectory)[indices].tolist(), occurrence[indices].tolist()
    if len(series) == 1 and trajectories == [NO_TRAJECTORY]:
        return [name]
    return [
        f"{name} #{number + 1}" if t == NO_TRAJECTORY else f"{name}, trajectory {t} #{number + 1}"
        for t, number in zip(trajectories, numbers, strict=True)
    ]


@dataclass
class Pair:
    """Two runs, with their solves matched."""

    old: Run
    new: Run
    matches: list[Match]
    changes: Changes

    @classmethod
    def of(cls, old: Run, new: Run, threshold: float) -> "Pair":
        name_last_solve(new, old)
        name_last_solve(old, new)
        by_trajectory = share_trajectories(old, new)
        comparable = (old.kind == "record") == (new.kind == "record")
        matches = [
            Match(
                key, series, new.series[key], *pair_solves(series, new.series[key], by_trajectory), threshold
            )
            for key, series in old.series.items()
            if comparable and key in new.series
        ]
        return cls(old, new, [match for match in matches if len(match)], changes_between(old, new))

    @property
    def regressed(self) -> bool:
        return any(match.regressed.any() for match in self.matches)


@dataclass
class Comparison:
    """The result of `compare`: see `regressed`, `cause`, `solves()` and `document()`."""

    pairs: Sequence[Pair]
    alone: list[tuple[str, Run]] = field(default_factory=list)
    """Records without a partner, and the side that each is on."""
    always_label: bool = False

    @property
    def regressed(self) -> bool:
        return any(pair.regressed for pair in self.pairs)

    @property
    def cause(self) -> str | None:
        """Only what changed for the regressed solves can be their cause."""
        changes = merged(("", pair.changes) for pair in self.pairs if pair.regressed)
        return changes.cause if self.regressed else None

    def solves(self) -> Iterator[dict[str, Any]]:
        """`{name, old, new, regressed, converged, seconds}` for each solve that has a partner."""
        for label, match in self.matches:
            for start in range(0, len(match), _BATCH):
                yield from match.rows(label, slice(start, start + _BATCH))

    def unmatched(self) -> Iterator[dict[str, Any]]:
        """`{name, side, iterations, converged}` for each solve that has no partner."""
        for side, label, key, series, free in self._left_over():
            occurrence = occurrences(series)
            for start in range(0, len(free), _BATCH):
                batch = start + np.flatnonzero(free[start : start + _BATCH])
                names = _names(label, key, series, occurrence, batch)
                for name, index in zip(names, batch.tolist(), strict=True):
                    iterations, converged = series.iterations[index], bool(series.converged[index])
                    yield {"name": name, "side": side, "iterations": iterations, "converged": converged}

    def worst(self, most: int) -> list[dict[str, Any]]:
        """The solves that stopped converging, and then those whose iterations rose most."""
        ranked = []
        for number, (_, match) in enumerate(self.matches):
            severity = match.severity()
            rows = np.argpartition(severity, -most)[-most:] if len(match) > most else range(len(match))
            ranked += [(-float(severity[row]), number, int(row)) for row in rows]
        chosen = [(*self.matches[number], row) for _, number, row in sorted(ranked)[:most]]
        return [next(match.rows(label, slice(row, row + 1))) for label, match, row in chosen]

    def summary(self) -> dict[str, Any]:
        """All of `document()` but its two long lists."""
        regressed_first = sorted(zip(self._labels, self.pairs, strict=True), key=lambda x: not x[1].regressed)
        left_over = [np.asarray(series.converged)[free] for *_, series, free in self._left_over()]
        return {
            "regressed": self.regressed,
            "cause": self.cause,
            **merged((label, pair.changes) for label, pair in regressed_first).document(),
            "counts": {
                "matched": sum(len(match) for _, match in self.matches),
                "regressed": sum(int(match.regressed.sum()) for _, match in self.matches),
                "unmatched": sum(len(converged) for converged in left_over),
                "unmatched_not_converged": sum(int((converged == 0).sum()) for converged in left_over),
            },
            "time": self._time(),
            "notes": [note for pair in self.pairs for note in (*pair.old.notes, *pair.new.notes)],
        }

    def document(self) -> dict[str, Any]:
        """What `lqcd-track compare --json` prints."""
        return self.summary() | {"solves": list(self.solves()), "unmatched": list(self.unmatched())}

    def json_pieces(self) -> Iterator[str]:
        """`document()` as JSON, without holding millions of solves in memory."""
        yield strict_json(self.summary()).removesuffix("\n}")
        for name, rows in (("solves", self.solves()), ("unmatched", self.unmatched())):
            yield f',\n "{name}": ['
            separator = ""
            while batch := list(islice(rows, _BATCH)):
                yield separator + json.dumps(batch, allow_nan=False)[1:-1]
                separator = ", "
            yield "]"
        yield "\n}\n"

    @cached_property
    def matches(self) -> list[tuple[str, Match]]:
        return [
            (label, match)
            for label, pair in zip(self._labels, self.pairs, strict=True)
            for match in pair.matches
        ]

    @cached_property
    def _labels(self) -> list[str]:
        if len(self.pairs) + len(self.alone) == 1 and not self.always_label:
            return [""]
        seen: Counter[str] = Counter()
        labels = []
        for pair in self.pairs:
            seen[label := pair.new.label] += 1
            labels.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
        return labels

    def _left_over(self) -> Iterator[tuple[str, str, Key, Series, NDArray[np.bool_]]]:
        sides = [(side, run.label, run, dict[Key, Indices]()) for side, run in self.alone]
        for label, pair in zip(self._labels, self.pairs, strict=True):
            sides.append(("old", label, pair.old, {match.key: match.in_old for match in pair.matches}))
            sides.append(("new", label, pair.new, {match.key: match.in_new for match in pair.matches}))
        for side, label, run, matched in sides:
            for key, series in run.series.items():
                free = np.ones(len(series), bool)
                if key in matched:
                    free[matched[key]] = False
                if free.any():
                    yield side, label, key, series, free

    def _time(self) -> dict[str, Any] | None:
        """Seconds, which never decide the verdict. Kernel tuning inflates the total, but not the median."""
        totals, ratios, slower = np.zeros(2), [], 0
        for pair in self.pairs:
            regressed = np.zeros(pair.new.solve_count, bool)  # in any part, since the parts share one time
            for match in pair.matches:
                regressed[match.columns("position")[1][match.regressed]] = True
            for match in pair.matches:
                old, new = match.columns("seconds")
                timed = (old > 0) & (new > 0) & np.isfinite(old) & np.isfinite(new)
                totals += old.sum(where=timed, dtype=float), new.sum(where=timed, dtype=float)
                ratios.append(new[timed] / old[timed])
                slower += int(
                    ((ratios[-1] > _SLOWER) & ~regressed[match.columns("position")[1][timed]]).sum()
                )
        if not totals.all():
            return None
        return {
            "old_seconds": round(float(totals[0]), 6),
            "new_seconds": round(float(totals[1]), 6),
            "median_ratio": round(float(np.median(np.concatenate(ratios), overwrite_input=True)), 4),
            "only_slower": slower,
        }
