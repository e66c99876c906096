"""Which charts the report draws for a problem."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lqcd.track.judge.partners import occurrences
from lqcd.track.judge.run_verdict import RunPair
from lqcd.track.judge.solve_verdicts import PairedMeans, PairedSolves, cost_measure, solve_names
from lqcd.track.present import svg
from lqcd.track.present.svg import Counts
from lqcd.track.runs import NO_TRAJECTORY, RETRY, Run, Series, SolveKind, kind_name

_MOST_CHARTS = 24
_MOST_HISTORIES = 6
_MOST_RIGHT_HAND_SIDES = 24
_MOST_LINES = len(svg.COLOURS)


@dataclass
class Version:
    number: int
    label: str
    pair: RunPair
    """This version's run, paired with that of the first version."""

    @property
    def run(self) -> Run:
        return self.pair.new

    @property
    def legend(self) -> str:
        return f"{self.number}: {self.label}"


def counts(versions: Sequence[Version]) -> Iterator[str]:
    kinds = _kinds(versions[-1].pair)
    by_kind = {
        kind: [(v, series) for v in versions if (series := _series(v, kind, versions))]
        for kind in kinds[:_MOST_CHARTS]
    }
    everything = [series for found in by_kind.values() for _, series in found]
    if kinds and len(kinds) <= _MOST_LINES and all(len(series) == 1 for series in everything):
        measure = _measure(everything)
        lines = {
            kind_name(kind): Counts(
                np.array([version.number for version, _ in found]),
                np.array([getattr(series, measure)[0] for _, series in found]),
                np.array([series.converged[0] for _, series in found]),
            )
            for kind, found in by_kind.items()
        }
        yield svg.counts(f"{measure.capitalize()} by version", "version", measure, lines)
        return
    drawn = {version.number for version in drawn_versions(versions)}
    for kind, found in by_kind.items():
        found = [(version, series) for version, series in found if version.number in drawn]
        measure = _measure([series for _, series in found])
        in_chain = all(min(series.trajectory) > NO_TRAJECTORY for _, series in found)
        lines = {version.legend: _counts(series, measure, in_chain) for version, series in found}
        yield svg.counts(kind_name(kind), "trajectory" if in_chain else "occurrence", measure, lines)


def along_the_chain(versions: Sequence[Version]) -> Iterator[str]:
    """dH, the plaquette, each monomial's force and the multigrid set-ups, where the runs have them."""
    drawn = drawn_versions(versions)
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
    with_histories = [kind for kind in _kinds(last) if _leading_series(last, kind).histories]
    for kind in with_histories[:_MOST_HISTORIES]:
        series = _leading_series(last, kind)
        rows = _solved_together(series, _worst_row(last, kind, series))
        names = solve_names("", kind, series, np.array(rows), occurrences(series)[rows])
        for row, name in zip(rows, names, strict=True):
            first_row = row if series is last.old.series.get(kind) else _partner(last, kind, row, in_old=True)
            solves = {
                version.legend: (series, row)
                if version.run.series.get(kind) is series
                else _solve_with_history(version, kind, first_row)
                for version in drawn_versions(versions)
            }
            found = {
                legend: solve[0].histories[solve[1]][0] if solve else None for legend, solve in solves.items()
            }
            side = f", right-hand side {series.histories[row][1]}" if len(rows) > 1 else ""
            yield svg.residual_histories(f"Residual: {name}{side}", found)
            if all(solve[0].has("work") for solve in solves.values() if solve):
                work = [solve[0].work[solve[1]] if solve else 0.0 for solve in solves.values()]
                yield svg.residual_histories(f"Residual against work: {name}{side}", found, work)


def _kinds(pair: RunPair) -> list[SolveKind]:
    """The kinds of solve, worst first. Of the healthy ones, force solves come first and refinements last."""
    troubled = {m.kind: float(m.severity().max()) for m in pair.matches if m.regressed.any()}
    return sorted(
        pair.new.series,
        key=lambda kind: (
            -troubled.get(kind, 0),
            all(pair.new.series[kind].converged),
            kind[2].endswith(("refinement", RETRY)),
            kind[1] != "derivative",
        ),
    )


def _series(version: Version, kind: SolveKind, versions: Sequence[Version]) -> Series | None:
    """This version's solves of the last version's `kind`. A mass may have another name in each version."""
    if kind in version.run.series:
        return version.run.series[kind]
    first_kind = next((match.old_kind for match in versions[-1].pair.matches if match.kind == kind), None)
    return next((version.run.series[m.kind] for m in version.pair.matches if m.old_kind == first_kind), None)


def _measure(drawn: Sequence[Series]) -> str:
    several_methods = len({method for series in drawn for method in series.methods}) > 1
    return cost_measure(drawn) if several_methods else "iterations"


def _counts(series: Series, measure: str, in_chain: bool) -> Counts:
    places = np.arange(1.0, len(series) + 1)
    if in_chain:  # The solves of a trajectory are spread evenly over it.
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


def _leading_series(pair: RunPair, kind: SolveKind) -> Series:
    """The solves from which histories are chosen: the last version's if they have any, else the first's."""
    new = pair.new.series[kind]
    return new if new.histories else pair.old.series.get(kind, new)


def _match(pair: RunPair, kind: SolveKind) -> PairedSolves | None:
    return next((m for m in pair.matches if m.kind == kind and not isinstance(m, PairedMeans)), None)


def _worst_row(pair: RunPair, kind: SolveKind, series: Series) -> int:
    """Among the solves that have a history, the one that regressed most, or else the longest."""
    rows, match = np.array(list(series.histories)), _match(pair, kind)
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


def _partner(pair: RunPair, kind: SolveKind, row: int | None, in_old: bool) -> int | None:
    if row is None or not (match := _match(pair, kind)):
        return None
    wanted, given = (match.in_old, match.in_new) if in_old else (match.in_new, match.in_old)
    return next(map(int, wanted[given == row]), None)


def _solve_with_history(
    version: Version, kind: SolveKind, first_row: int | None
) -> tuple[Series, int] | None:
    """The series and the row of this version's partner of a solve, if that has a history."""
    row = _partner(version.pair, kind, first_row, in_old=False)
    return (
        (version.run.series[kind], row)
        if row is not None and row in version.run.series[kind].histories
        else None
    )


def drawn_versions(versions: Sequence[Version]) -> list[Version]:
    return [*versions[:1], *versions[1:][1 - _MOST_LINES :]]
