"""Comparing two versions, each of which may hold many runs, and collecting the verdicts in one document."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lqcd.errors import InputError
from lqcd.files import strict_json
from lqcd.track.judge.changes import merged
from lqcd.track.judge.partners import occurrences, pair_records
from lqcd.track.judge.run_verdict import THRESHOLD, Criteria, RunPair
from lqcd.track.judge.solve_verdicts import Mask, PairedMeans, PairedSolves, solve_names
from lqcd.track.read.logs import Reading
from lqcd.track.read.versions import read_versions
from lqcd.track.runs import Run, Series, SolveKind

_SLOWER = 1.1
_BATCH = 10_000
_StrPath = str | os.PathLike[str]


def compare(
    old: _StrPath,
    new: _StrPath,
    old_input: _StrPath | None = None,
    new_input: _StrPath | None = None,
    threshold: float = THRESHOLD,
    progress: Callable[[int], object] = lambda size: None,
    *,
    time_threshold: float | None = None,
    pairing: str = "auto",
    require_all: bool = False,
    patterns: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> "Comparison":
    """Compare records, folders of records, lqcd-hmc output folders, or other programs' logs."""
    criteria = Criteria(threshold, time_threshold, pairing, require_all)
    reading = Reading(patterns, ignore, progress=progress)
    versions = read_versions([Path(old), Path(new)], input_pair(old_input, new_input), reading)
    before, after = versions
    partners = [(0, 0)] if len(before) == len(after) == 1 else pair_records(before, after)
    pairs = [RunPair(before[i], after[j], criteria) for i, j in partners]
    if not any(pair.matches or pair.new.error for pair in pairs):
        raise InputError(f"{old} and {new} have no solve in common")
    comparison = Comparison(pairs)
    for side, runs, paired in zip(("old", "new"), versions, zip(*partners, strict=True), strict=True):
        comparison.alone += [(side, runs[index]) for index in sorted(set(range(len(runs))) - set(paired))]
    return comparison


def input_pair(old: _StrPath | None, new: _StrPath | None) -> list[Path | None]:
    if (old is None) != (new is None):
        raise InputError("give both --old-input and --new-input, or neither")
    return [None if path is None else Path(path) for path in (old, new)]


@dataclass
class Comparison:
    """The result of `compare`: see `regressed`, `cause`, `solves()` and `document()`."""

    pairs: Sequence[RunPair]
    alone: list[tuple[str, Run]] = field(default_factory=list)
    """The records that have no partner, each with its side, "old" or "new"."""
    always_label: bool = False

    @property
    def regressed(self) -> bool:
        """Whether a solve regressed, a new run ends in an error, or a solve without a partner failed."""
        unpaired_failures = any(run.error or run.failed_solves for side, run in self.alone if side == "new")
        return unpaired_failures or any(pair.regressed for pair in self.pairs)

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
        for side, label, kind, series, free in self._unpaired():
            occurrence = occurrences(series)
            for start in range(0, len(free), _BATCH):
                batch = start + np.flatnonzero(free[start : start + _BATCH])
                names = solve_names(label, kind, series, batch, occurrence[batch])
                for name, index in zip(names, batch.tolist(), strict=True):
                    iterations, converged = series.iterations[index], bool(series.converged[index])
                    yield {"name": name, "side": side, "iterations": iterations, "converged": converged}

    def worst(self, most: int) -> list[dict[str, Any]]:
        """The solves that stopped converging, and then those whose counts rose most."""
        ranked = []
        for number, (_, match) in enumerate(self.matches):
            severity = match.severity()
            rows = np.argpartition(severity, -most)[-most:] if len(match) > most else range(len(match))
            ranked += [(-float(severity[row]), number, int(row)) for row in rows]
        chosen = [(*self.matches[number], row) for _, number, row in sorted(ranked)[:most]]
        return [next(match.rows(label, slice(row, row + 1))) for label, match, row in chosen]

    def summary(self) -> dict[str, Any]:
        """All of `document()` but its two long lists."""
        labelled = list(zip(self._labels, self.pairs, strict=True))
        regressed_first = sorted(labelled, key=lambda each: not each[1].regressed)
        notes = [note for pair in self.pairs for note in (*pair.old.notes, *pair.new.notes, *pair.notes)]
        apart = [pair.apart_from for pair in self.pairs if pair.apart_from is not None]
        return {
            "regressed": self.regressed,
            "cause": self.cause,
            **merged((label, pair.changes) for label, pair in regressed_first).document(),
            "errors": [
                {"side": side, "name": label or str(run.path), "message": run.error}
                for side, label, run in self._runs()
                if run.error
            ],
            "missing": [
                {"name": label or str(pair.new.path), **pair.missing}
                for label, pair in labelled
                if pair.missing
            ],
            "unread": [
                {
                    "side": side,
                    "name": str(run.path),
                    "count": run.unread_lines,
                    "first": run.first_unread_line,
                }
                for side, _, run in self._runs()
                if run.unread_lines
            ],
            "apart_from": min(apart, default=None),
            "counts": self._counts(),
            "time": self._time(),
            "notes": list(dict.fromkeys(notes)),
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
    def matches(self) -> list[tuple[str, PairedSolves]]:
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

    def _runs(self) -> Iterator[tuple[str, str, Run]]:
        yield from ((side, run.label, run) for side, run in self.alone)
        for label, pair in zip(self._labels, self.pairs, strict=True):
            yield from (("old", label, pair.old), ("new", label, pair.new))

    def _unpaired(self) -> Iterator[tuple[str, str, SolveKind, Series, Mask]]:
        for side, run in self.alone:
            for kind, series in run.series.items():
                yield side, run.label, kind, series, np.ones(len(series), bool)
        for label, pair in zip(self._labels, self.pairs, strict=True):
            for side in ("old", "new"):
                for kind, series, free in pair.unpaired(side):
                    yield side, label, kind, series, free

    def _counts(self) -> dict[str, int]:
        unpaired = [np.asarray(series.converged)[free] for *_, series, free in self._unpaired()]
        return {
            "matched": sum(len(match) for _, match in self.matches),
            "means": sum(isinstance(match, PairedMeans) for _, match in self.matches),
            "regressed": sum(int(match.regressed.sum()) for _, match in self.matches),
            "not_converged": sum(run.failed_solves for side, _, run in self._runs() if side == "new"),
            "unmatched": sum(len(converged) for converged in unpaired),
            "unmatched_not_converged": sum(int((converged == 0).sum()) for converged in unpaired),
        }

    def _time(self) -> dict[str, Any] | None:
        """The total times, and the median ratio, which kernel tuning in a first solve does not inflate."""
        totals, ratios, slower = np.zeros(2), [], 0
        for pair in self.pairs:
            regressed = np.zeros(pair.new.solve_count, bool)  # The parts of a solve share one time.
            for match in pair.matches:
                regressed[match.columns("position")[1][match.regressed]] = True
            for match in pair.matches:
                old, new = match.columns("seconds")
                timed = (old > 0) & (new > 0) & np.isfinite(old) & np.isfinite(new)
                if isinstance(match, PairedMeans):
                    totals += [np.nansum(series.seconds, dtype=float) * timed[0] for series in match.whole]
                elif pair.apart_from is None:
                    totals += old.sum(where=timed, dtype=float), new.sum(where=timed, dtype=float)
                with np.errstate(over="ignore"):
                    ratios.append(new[timed] / old[timed])
                positions = match.columns("position")[1][timed]
                slower += int(((ratios[-1] > _SLOWER) & ~regressed[positions]).sum())
        if not totals.all():
            return None
        return {
            "old_seconds": round(float(totals[0]), 6),
            "new_seconds": round(float(totals[1]), 6),
            "median_ratio": round(float(np.median(np.concatenate(ratios), overwrite_input=True)), 4),
            "only_slower": slower,
            "judged": any(match.time_threshold is not None for _, match in self.matches),
        }
