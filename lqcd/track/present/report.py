"""One self-contained HTML page about several versions of the same solves."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jinja2

from lqcd.errors import InputError
from lqcd.files import write_text
from lqcd.io.outputs import HTML, Output, check_outputs
from lqcd.tmlqcd.file_names import OUTPUT
from lqcd.track.judge.changes import GROUPS, changes_between
from lqcd.track.judge.comparison import Comparison
from lqcd.track.judge.partners import pair_records, system_identity
from lqcd.track.judge.run_verdict import Criteria, RunPair
from lqcd.track.present import report_charts, text
from lqcd.track.present.labels import labelled_by_settings
from lqcd.track.present.report_charts import Version
from lqcd.track.read.logs import Reading
from lqcd.track.read.versions import read_versions
from lqcd.track.runs import Run

_MOST_PROBLEMS = 40
_MOST_SOLVES = 200
_STATES = ("regressed", "failed", "incomplete", "fine", "single")
"""Worst first."""

_ProblemRuns = list[tuple[str, Run]]
"""The runs of one problem through the versions, each with its version's label."""


def write_report(
    paths: Sequence[Path],
    output: Path,
    input_paths: Sequence[Path | None] = (),
    criteria: Criteria | None = None,
    reading: Reading | None = None,
    force: bool = False,
    skip: int | None = None,
    fit_range: tuple[int, int] | None = None,
) -> dict[str, Any]:
    """Each path is a version, oldest first. A folder of records on its own is a history of versions."""
    criteria, reading = criteria or Criteria(), reading or Reading(histories=True)
    check_outputs([Output("--output", output, HTML)], [*paths, *input_paths], force)
    if (skip is not None or fit_range) and not any((path / OUTPUT).is_file() for path in paths):
        raise InputError("--skip and --fit-range apply only to the folder of a chain")
    versions = read_versions(paths, input_paths or [None] * len(paths), reading)
    problem_runs = _through_history(versions[0]) if len(paths) == 1 else _through_versions(paths, versions)
    problems = [_Problem(labelled, criteria) for labelled in problem_runs]
    pairs = [version.pair for problem in problems for version in problem.versions[1:]]
    if len(paths) > 1 and not any(pair.matches or pair.new.error for pair in pairs):
        raise InputError(f"{' and '.join(map(str, paths))} have no solve in common")
    problems.sort(key=lambda problem: _STATES.index(problem.state))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("lqcd.track.present", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        problems=problems[:_MOST_PROBLEMS],
        states=[problem.state for problem in problems],
        criteria=criteria,
        text=text,
        charts=report_charts,
        means=partial(_means_of_chains, skip=skip, fit_range=fit_range),
    )
    write_text(output, page.encode(errors="replace").decode())  # A file's name need not be valid Unicode.
    return {"report": str(output), "regressed": problems[0].state == "regressed", "problems": len(problems)}


def _means_of_chains(
    versions: Sequence[Version], skip: int | None, fit_range: tuple[int, int] | None
) -> Iterator[tuple[Version, list[tuple[str, ...]], list[str]]]:
    """The table and the remarks of lqcd-analyse, for each chain that is drawn."""
    for version in report_charts.drawn_versions(versions):
        if version.run.kind == "hmc" and version.run.curves:
            from lqcd.analysis import text as analysis_text  # Other reports need not wait for its libraries.
            from lqcd.analysis.ensemble import analyse

            try:
                analysis = analyse([version.run.path], skip, fit_range)
            except InputError as error:
                if skip is not None or fit_range:
                    raise
                yield version, [], [f"There are none, since {error}."]  # The solves are still worth a page.
            else:
                rows = [analysis_text.HEADINGS, *analysis_text.table_rows(analysis)]
                yield version, rows, analysis_text.remarks(analysis)


def _through_history(runs: Sequence[Run]) -> list[_ProblemRuns]:
    problem_runs: dict[str, _ProblemRuns] = {}
    for run in runs:
        commit = run.code.get("commit")
        label = f"{run.path.name} at {str(commit)[:7]}" if commit else run.path.name or str(run.path)
        problem_runs.setdefault(run.problem or system_identity(run), []).append((label, run))
    return [labelled_by_settings(each) for each in problem_runs.values()]


def _through_versions(paths: Sequence[Path], versions: Sequence[Sequence[Run]]) -> list[_ProblemRuns]:
    if all(len(runs) == 1 for runs in versions):
        return [
            labelled_by_settings([(str(path), runs[0]) for path, runs in zip(paths, versions, strict=True)])
        ]
    problem_runs: list[_ProblemRuns] = []
    for path, runs in zip(paths, versions, strict=True):
        partners = {j: i for i, j in pair_records([labelled[-1][1] for labelled in problem_runs], runs)}
        for index, run in enumerate(runs):
            if index not in partners:
                problem_runs.append([])
            problem_runs[partners.get(index, -1)].append((str(path), run))
    return problem_runs


class _Problem:
    """A section of the page. Its verdict is that of the last version against the first."""

    def __init__(self, labelled: _ProblemRuns, criteria: Criteria) -> None:
        first = labelled[0][1]
        self.title = first.label or "Solves"
        # The first version is paired with itself last, once the others have named its unfinished solves.
        pairs = [RunPair(first, run, criteria) for _, run in (*labelled[1:], labelled[0])]
        self.versions = [
            Version(index + 1, label, pairs[index - 1]) for index, (label, _) in enumerate(labelled)
        ]
        self.last = self.versions[-1].pair
        self.comparison = Comparison([self.last])

    @cached_property
    def state(self) -> str:
        last, is_single = self.last, len(self.versions) == 1
        if last.regressed and not is_single:
            return "regressed"
        if last.new.error or last.new.failed_solves:
            return "failed"
        is_whole = last.matches and not (last.missing or last.old.unread_lines or last.new.unread_lines)
        return "single" if is_single else "fine" if is_whole else "incomplete"

    def solves(self) -> list[dict[str, Any]]:
        return self.comparison.worst(_MOST_SOLVES)

    def steps(self) -> Iterator[dict[str, Any]]:
        """Each version with its total, and with what changed since the one before."""
        for index, version in enumerate(self.versions):
            changes = changes_between(self.versions[max(index - 1, 0)].run, version.run)
            yield {
                "version": version,
                "regressed": index > 0 and version.pair.regressed,
                "changes": [
                    (g, name, *values) for g in GROUPS for name, values in getattr(changes, g).items()
                ],
            }
