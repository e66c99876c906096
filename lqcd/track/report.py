"""One self-contained HTML page about several versions of the same solves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from lqcd.errors import InputError
from lqcd.files import require_writable, write_text
from lqcd.track import plots, text
from lqcd.track.changes import GROUPS, changes_between
from lqcd.track.comparison import THRESHOLD, Comparison, Match, Pair, require_threshold
from lqcd.track.matching import pair_records
from lqcd.track.model import Run, key_name
from lqcd.track.sources import Progress, read_versions

_MOST_PROBLEMS = 40
_MOST_SOLVES = 200
_MOST_CHARTS = 12
_MOST_HISTORIES = 6
_MOST_LINES = len(plots.COLOURS)


@dataclass
class _Version:
    number: int
    label: str
    run: Run

    @property
    def legend(self) -> str:
        return f"{self.number}: {self.label}"


def write_report(
    paths: Sequence[Path],
    output: Path,
    input_paths: Sequence[Path | None] = (),
    threshold: float = THRESHOLD,
    progress: Progress = lambda characters: None,
) -> dict[str, Any]:
    """Each path is a version, oldest first. A folder of records on its own is a history of versions."""
    require_threshold(threshold)
    require_writable(output)
    if output.resolve() in [path.resolve() for path in (*paths, *input_paths) if path]:
        raise InputError(f"the report would overwrite {output}, which it is made from")
    versions = read_versions(paths, input_paths or [None] * len(paths), histories=True, progress=progress)
    problems = [_Problem(chain, threshold) for chain in _chains(paths, versions)]
    if len(paths) > 1 and not any(pair.matches for problem in problems for pair in problem.pairs):
        raise InputError(f"{' and '.join(map(str, paths))} have no solve in common")
    problems.sort(key=lambda problem: not problem.regressed)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("lqcd.track", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        problems=problems[:_MOST_PROBLEMS], total=len(problems), threshold=threshold, text=text
    )
    write_text(output, page.encode(errors="replace").decode())  # a file name need not be valid Unicode
    return {"report": str(output), "regressed": problems[0].regressed, "problems": len(problems)}


def _chains(paths: Sequence[Path], versions: Sequence[Sequence[Run]]) -> list[list[_Version]]:
    """The runs of each problem, through the versions."""
    if len(paths) == 1:
        labelled = [(_record_label(run), [run]) for run in versions[0]]
    else:
        labelled = [(str(path), list(runs)) for path, runs in zip(paths, versions, strict=True)]
    one_problem = all(len(runs) == 1 for runs in versions)
    chains: list[list[_Version]] = []
    for label, runs in labelled:
        latest = [chain[-1].run for chain in chains]
        partners = {0: 0} if one_problem and chains else {j: i for i, j in pair_records(latest, runs)}
        for index, run in enumerate(runs):
            if index not in partners:
                chains.append([])
            chain = chains[partners.get(index, -1)]
            chain.append(_Version(len(chain) + 1, label, run))
    return chains


def _record_label(run: Run) -> str:
    commit = run.code.get("commit")
    return f"{run.path.name} at {str(commit)[:7]}" if commit else run.path.name


class _Problem:
    """A section of the page. Its verdict is that of the last version against the first."""

    def __init__(self, versions: list[_Version], threshold: float) -> None:
        self.versions = versions
        self.first = versions[0].run
        self.title = self.first.label or "Solves"
        self.pairs = [Pair.of(self.first, version.run, threshold) for version in versions[1:]]
        # A version on its own is paired with itself, which gives its charts the same shape.
        self.last = self.pairs[-1] if self.pairs else Pair.of(self.first, self.first, threshold)
        self.comparison = Comparison([self.last])
        self.regressed = self.comparison.regressed

    def solves(self) -> list[dict[str, Any]]:
        return self.comparison.worst(_MOST_SOLVES)

    def steps(self) -> Iterator[dict[str, Any]]:
        """Each version with its total, and with what changed since the one before."""
        for index, version in enumerate(self.versions):
            changes = changes_between(self.versions[max(index - 1, 0)].run, version.run)
            yield {
                "version": version,
                "iterations": sum(sum(series.iterations) for series in version.run.series.values()),
                "regressed": index > 0 and self.pairs[index - 1].regressed,
                "changes": [
                    (g, name, *values) for g in GROUPS for name, values in getattr(changes, g).items()
                ],
            }

    def count_charts(self) -> Iterator[str]:
        matches = self._worst_first()
        if matches and all(len(match.old) == 1 for match in matches) and len(matches) <= _MOST_LINES:
            yield plots.counts_by_version(
                {
                    key_name(match.key): {
                        version.number: (series.iterations[0], bool(series.converged[0]))
                        for version in self.versions
                        if (series := version.run.series.get(match.key))
                    }
                    for match in matches
                }
            )
            return
        for match in matches[:_MOST_CHARTS]:
            lines = {
                version.legend: (np.asarray(series.iterations), np.asarray(series.converged))
                for version in self._drawn()
                if (series := version.run.series.get(match.key))
            }
            yield plots.counts_by_occurrence(key_name(match.key), lines)

    def history_charts(self) -> Iterator[str]:
        """For each kind of solve that has histories, those of its worst occurrence."""
        matches = [match for match in self._worst_first() if match.old.histories or match.new.histories]
        for match in matches[:_MOST_HISTORIES]:
            kept = np.isin(match.in_old, list(match.old.histories)) | np.isin(
                match.in_new, list(match.new.histories)
            )
            row = int(np.argmax(match.severity() * kept))
            histories = {
                version.legend: history
                for version in self._drawn()
                if (history := self._history(version, match, int(match.in_old[row])))
            }
            if histories:
                name = next(match.rows("", slice(row, row + 1)))["name"]
                yield plots.residual_histories(f"Residual: {name}", histories)

    def _history(self, version: _Version, match: Match, index_in_first: int) -> dict[str, Any] | None:
        if version.number == 1:
            return match.old.histories.get(index_in_first)
        for other in self.pairs[version.number - 2].matches:
            if other.key == match.key:
                for index in other.in_new[other.in_old == index_in_first]:
                    return other.new.histories.get(int(index))
        return None

    def _worst_first(self) -> list[Match]:
        return sorted(self.last.matches, key=lambda match: -float(match.severity().max()))

    def _drawn(self) -> list[_Version]:
        return self.versions[:1] + self.versions[1:][1 - _MOST_LINES :]
