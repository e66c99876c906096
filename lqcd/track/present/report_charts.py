"""Which charts the report draws for a problem."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lqcd.records import History
from lqcd.track.judge.partners import occurrences
from lqcd.track.judge.run_verdict import Pair
from lqcd.track.judge.solve_verdicts import Match, MeanMatch, solve_names
from lqcd.track.present import svg
from lqcd.track.present.svg import Counts
from lqcd.track.runs import NO_TRAJECTORY, RETRY, Key, Run, Series, key_name

_MOST_CHARTS = 24
_MOST_HISTORIES = 6
_MOST_RIGHT_HAND_SIDES = 24
_MOST_LINES = len(svg.COLOURS)


@dataclass
class Version:
    number: int
    label: str
    pair: Pair
    """With the first version."""

    @property
    def run(self) -> Run:
        return self.pair.new

    @property
    def legend(self) -> str:
        return f"{self.number}: {self.label}"


def counts(versions: Sequence[Version]) -> Iterator[str]:
    keys = _keys(versions[-1].pair)
    by_key = {
        key: [(v, series) for v in versions if (series := _series(v, key, versions))]
        for key in keys[:_MOST_CHARTS]
    }
    everything = [series for found in by_key.values() for _, series in found]
    if keys and len(keys) <= _MOST_LINES and all(len(series) == 1 for series in everything):
        measure = _measure(everything)
        lines = {
            key_name(key): Counts(
                np.array([version.number for version, _ in found]),
                np.array([getattr(series, measure)[0] for _, series in found]),
                np.array([series.converged[0] for _, series in found]),
            )
            for key, found in by_key.items()
        }
        yield svg.counts(f"{measure.capitalize()} by version", "version", measure, lines)
        return
    drawn = {version.number for version in _drawn(versions)}
    for key, found in by_key.items():
        found = [(version, series) for version, series in found if version.number in drawn]
        measure = _measure([series for _, series in found])
        in_chain = all(min(series.trajectory) > NO_TRAJECTORY for _, series in found)
        lines = {version.legend: _counts(series, measure, in_chain) for version, series in found}
        yield svg.counts(key_name(key), "trajectory" if in_chain else "occurrence", measure, lines)


def along_the_chain(versions: Sequence[Version]) -> Iterator[str]:
    """dH, the plaquette, each monomial's force and the multigrid set-ups, where the runs have them."""
    drawn = _drawn(versions)
    curves = dict.fromkeys(name for version in reversed(drawn) for name in version.run.curves)

    def lines(quantity: str, monomial: str) -> dict[str, svg.Line | None]:
        found = {version.legend: version.run.curves.get((quantity, monomial)) for version in drawn}
        return {
            name: (np.asarray(curve.trajectory), np.asarray(curve.values)) if curve else None
            for name, curve in found.items()
        }

    for quantity in ("dH", "plaquette"):
        if (quantity, "") in curves:
            yield svg.along_chain(quantity, quantity, lines(quantity, ""))
    for monomial in [monomial for quantity, monomial in curves if quantity == "average force"][:_MOST_CHARTS]:
        average, largest = lines("average force", monomial), lines("largest force", monomial)
        yield svg.along_chain(f"Force of {monomial}", "squared norm per link", average, largest)
    refreshes = {version.legend: _refreshes(version.run) for version in drawn}
    if any(refreshes.values()):
        yield svg.along_chain("Multigrid refreshes", "set-ups so far", refreshes)


def histories(versions: Sequence[Version]) -> Iterator[str]:
    """For each kind of solve that has histories, those of its worst solve: one for each right-hand side."""
    last = versions[-1].pair
    with_histories = [key for key in _keys(last) if _anchor(last, key).histories]
    for key in with_histories[:_MOST_HISTORIES]:
        series = _anchor(last, key)
        rows = _solved_together(series, _worst_row(last, key, series))
        names = solve_names("", key, series, np.array(rows), occurrences(series)[rows])
        for row, name in zip(rows, names, strict=True):
            first_row = row if series is last.old.series.get(key) else _partner(last, key, row, in_old=True)
            found = {
                version.legend: series.histories[row][0]
                if version.run.series.get(key) is series
                else _history(version, key, first_row)
                for version in _drawn(versions)
            }
            side = f", right-hand side {series.histories[row][1]}" if len(rows) > 1 else ""
            yield svg.residual_histories(f"Residual: {name}{side}", found)


def _keys(pair: Pair) -> list[Key]:
    """The worst first. Among the rest, an HMC's force solves lead, and refinements follow the solves."""
    troubled = {m.key: float(m.severity().max()) for m in pair.matches if m.regressed.any()}
    return sorted(
        pair.new.series,
        key=lambda key: (
            -troubled.get(key, 0),
            all(pair.new.series[key].converged),
            key[2].endswith(("refinement", RETRY)),
            key[1] != "derivative",
        ),
    )


def _series(version: Version, key: Key, versions: Sequence[Version]) -> Series | None:
    """The one that stands for the last version's `key`. A mass may have another name in each."""
    if key in version.run.series:
        return version.run.series[key]
    first_key = next((match.old_key for match in versions[-1].pair.matches if match.key == key), None)
    return next((version.run.series[m.key] for m in version.pair.matches if m.old_key == first_key), None)


def _measure(drawn: Sequence[Series]) -> str:
    several_methods = len({method for series in drawn for method in series.methods}) > 1
    counted = all(len(series.applications) == len(series) for series in drawn)
    return "applications" if several_methods and counted else "iterations"


def _counts(series: Series, measure: str, in_chain: bool) -> Counts:
    places = np.arange(1.0, len(series) + 1)
    if in_chain:  # spread evenly over their trajectory
        _, which, sizes = np.unique(series.trajectory, return_inverse=True, return_counts=True)
        places = np.asarray(series.trajectory) + occurrences(series) / sizes[which]
    values = np.asarray(getattr(series, measure))
    return Counts(places, values, np.asarray(series.converged), np.asarray(series.refreshed))


def _refreshes(run: Run) -> svg.Line | None:
    at = np.sort([series.trajectory[row] for series in run.series.values() for row in series.refreshed])
    if not len(at) or at[0] == NO_TRAJECTORY:
        return None
    numbers = np.unique(np.concatenate([series.trajectory for series in run.series.values()]))
    return numbers, np.searchsorted(at, numbers, side="right")


def _anchor(pair: Pair, key: Key) -> Series:
    """The series whose histories lead: the last version's, if it has any."""
    new = pair.new.series[key]
    return new if new.histories else pair.old.series.get(key, new)


def _match(pair: Pair, key: Key) -> Match | None:
    return next((m for m in pair.matches if m.key == key and not isinstance(m, MeanMatch)), None)


def _worst_row(pair: Pair, key: Key, series: Series) -> int:
    """Of those with a history: the most regressed, or else the longest."""
    rows, match = np.array(list(series.histories)), _match(pair, key)
    if match:
        own = match.in_new if series is match.new else match.in_old
        if (candidates := np.isin(own, rows) & match.regressed).any():
            return int(own[candidates][match.severity()[candidates].argmax()])
    return int(rows[np.asarray(series.iterations)[rows].argmax()])


def _solved_together(series: Series, row: int) -> list[int]:
    def side(row: int) -> int | None:
        return series.histories[row][1] if row in series.histories else None

    first = row - series.histories[row][1]
    rows: list[int] = []
    while len(rows) < _MOST_RIGHT_HAND_SIDES and side(first + len(rows)) == len(rows):
        rows.append(first + len(rows))
    return rows if row in rows else [*rows[:-1], row]


def _partner(pair: Pair, key: Key, row: int | None, in_old: bool) -> int | None:
    if row is None or not (match := _match(pair, key)):
        return None
    wanted, given = (match.in_old, match.in_new) if in_old else (match.in_new, match.in_old)
    return next(map(int, wanted[given == row]), None)


def _history(version: Version, key: Key, first_row: int | None) -> History | None:
    row = _partner(version.pair, key, first_row, in_old=False)
    found = None if row is None else version.run.series[key].histories.get(row)
    return found[0] if found else None


def _drawn(versions: Sequence[Version]) -> list[Version]:
    return [*versions[:1], *versions[1:][1 - _MOST_LINES :]]
