"""The tracker's results in words and tables, for the terminal and the report."""

import json
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from tabulate import tabulate

from lqcd.track.judge.changes import GROUPS
from lqcd.track.judge.comparison import Comparison
from lqcd.track.judge.solve_verdicts import PairedMeans
from lqcd.track.runs import kind_name

MOST_ROWS = 40

_MOST_WORST = 10
_MOST_FAULTS = 3
_WIDEST_CELL = 100
_CAUSES = {
    "inputs": "the inputs; nothing else is known to have changed",
    "code": "the code; the inputs and the environment are the same",
    "environment": "the environment; nothing else is known to have changed",
    "confounded": "confounded; several things changed, so none can be blamed yet",
    "unknown": "unknown",
}
_Document = Mapping[str, Any]


def value(setting: Any) -> str:
    if setting is None:
        return "unset"
    return setting if isinstance(setting, str) else json.dumps(setting, ensure_ascii=False)


def ratio(old: float, new: float) -> str:
    return f"{new / old:.2f}" if old else "-"


def counts(solve: _Document) -> tuple[int, int]:
    """The old and the new count by which the solve was judged: work, applications or else iterations."""
    old, new = solve.get("work") or solve.get("applications") or (solve["old"], solve["new"])
    return round(old), round(new)


def verdict(solve: _Document) -> str:
    before, now = solve["converged"]
    if solve["regressed"]:
        words = "REGRESSED" if now else "REGRESSED, not converged"
    else:
        words = "not converged, as before" if not now else "ok" if before else "converges now"
    if solve.get("slower"):
        words += f", {ratio(*solve['seconds'])} times as slow"
    if spread := solve.get("distribution"):
        words += f" (limit {spread['allowed_ratio']:.2f})"
    return words + next((f" (in {cost})" for cost in ("work", "applications") if cost in solve), "")


def headline(summary: _Document) -> list[str]:
    """A sentence for each fault. A run is cleared only if it is complete and all its solves converged."""
    count = summary["counts"]
    kinds = ((count["matched"] - count["means"], "solve"), (count["means"], "mean"))
    judged = " and ".join(_several(number, kind) for number, kind in kinds if number)
    faults = [_ending(error) for error in summary["errors"] if error["side"] == "new"][:_MOST_FAULTS]
    faults += [
        f"Incomplete: {lack['name']} lacks {_several(lack['count'], 'solve')}. The first is {lack['first']}."
        for lack in summary["missing"][:_MOST_FAULTS]
    ]
    faults += list(dict.fromkeys(map(_unread, summary["unread"])))[:_MOST_FAULTS]
    if count["not_converged"] and not count["regressed"]:
        faults.append(f"{_several(count['not_converged'], 'solve')} did not converge.")
    if summary["regressed"]:
        found = (
            f"Regression in {count['regressed']} of {judged}." if count["regressed"] else "The run failed."
        )
        return [*faults, f"{found} Cause: {_CAUSES[summary['cause']]}."]
    if faults:
        return [*faults, f"Of {judged} with a partner, none got worse."]
    return [f"No iteration regression in {judged}."]


def failure(error: str | None, failed_solves: int) -> str:
    """Say how a run failed that is not compared with any other."""
    faults = [_ending({"name": "It", "message": error})] if error else []
    return " ".join(faults + [f"{_several(failed_solves, 'solve')} did not converge."] * bool(failed_solves))


def remarks(summary: _Document) -> list[str]:
    """The lines that qualify the verdict, such as times and solves without a partner."""
    lines = [_ending(error) for error in summary["errors"] if error["side"] == "old"]
    if (first := summary["apart_from"]) is not None:
        since = f" from trajectory {first} on" if first else ""
        lines.append(f"The chains are apart{since}, so means are judged, with room for their scatter.")
    if time := summary["time"]:
        lines.append(
            f"Time{'' if time['judged'] else ', which is not judged'}: {time['old_seconds']:.4g} s -> "
            f"{time['new_seconds']:.4g} s, median ratio {time['median_ratio']:.2f}."
            + (f" Slower without regressing: {time['only_slower']}." if time["only_slower"] else "")
        )
    if unmatched := summary["counts"]["unmatched"]:
        failed = summary["counts"]["unmatched_not_converged"]
        lines.append(
            f"Solves without a partner: {unmatched}" + (f", {failed} NOT CONVERGED." if failed else ".")
        )
    if summary["regressed"] and summary["unknown"]:
        hint = " For logs, give --old-input and --new-input." if "inputs" in summary["unknown"] else ""
        lines.append(f"Not fully known: {', '.join(summary['unknown'])}.{hint}")
    return lines + [f"Note: {note}." for note in summary["notes"]]


def describe_comparison(comparison: Comparison) -> str:
    summary = comparison.summary()
    if summary["counts"]["matched"] <= MOST_ROWS:
        sections = [_solves(list(comparison.solves()))]
    else:
        sections = [_totals(comparison)]
        if worst := [solve for solve in comparison.worst(_MOST_WORST) if solve["regressed"]]:
            sections.append(_solves(worst, "worst solves"))
    if unmatched := list(islice(comparison.unmatched(), _MOST_WORST)):
        rows = [
            (s["name"], s["side"], s["iterations"], "" if s["converged"] else "not converged")
            for s in unmatched
        ]
        header = ("without a partner", "only in", "iterations", "")
        sections.append(_table(header, rows, summary["counts"]["unmatched"]))
    return _joined(*sections, _changes(summary), "\n".join([*remarks(summary), *headline(summary)]))


def describe_explanation(document: _Document) -> str:
    trials, solves = document["experiments"], document["solves"]
    rows = [
        (
            _settings(trial["changed_inputs"]) or "(none)",
            trial["iterations"],
            _outcome(trial) + " (second run)" * trial.get("second_run", False),
        )
        for trial in trials
    ]
    experiments = _table(("old inputs, but with", "iterations", ""), rows) if rows else ""
    notes = [*map(_unread, document["unread"]), *(f"Note: {note}." for note in document["notes"])]
    if len(solves) > MOST_ROWS:
        solves = sorted(solves, key=lambda solve: not solve["regressed"])
    return _joined(
        _solves(solves[:MOST_ROWS], total=len(solves)),
        _changes(document),
        experiments,
        "\n".join([*notes, *_kept_logs(trials), document["conclusion"]]),
    )


def describe_update(document: _Document) -> str:
    rows = [
        (row["name"], "-" if row["old"] is None else row["old"], row["new"]) for row in document["problems"]
    ]
    return _joined(_table(("problem", "old", "new"), rows), f"Wrote {document['baseline']}.")


def describe_bisection(document: _Document) -> str:
    rows = [
        (
            s["problem"],
            s["commit"][:12],
            s.get("iterations", "-"),
            s["verdict"],
            "(second run)" if s["second_run"] else s.get("reason", s["subject"]),
        )
        for s in document["steps"]
    ]
    steps = {step["commit"]: step for step in document["steps"] if step["problem"] == document["problem"]}
    suspects = [f"{commit[:12]} {steps[commit]['subject']}" for commit in document["candidates"]]
    lines = [f"Note: {note}" for note in document["notes"]] + _kept_logs(document["steps"])
    if not document["regressed"]:
        lines.append("No regression between the two commits.")
    elif not suspects:
        lines.append("The runs are not repeatable, so no commit is blamed.")
    elif document["commit"]:
        lines.append(f"First bad commit: {suspects[0]}")
    else:
        lines += ["Some commits do not run. The first bad commit is one of:", *suspects]
    if suspects and (defaults := steps[document["candidates"][-1]]["changed_inputs"]):
        lines.append(f"Changed defaults: {_settings(defaults)}")
    return _joined(_table(("problem", "commit", "iterations", "verdict", ""), rows), "\n".join(lines))


def _several(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _ending(error: _Document) -> str:
    return f"{error['name']} ends in an error: {error['message'].rstrip('.!')}."


def _unread(lines: _Document) -> str:
    return (
        f"Not understood: {_several(lines['count'], 'line')} of {lines['name']} that may tell of solves, "
        f"as in {lines['first']!r}. --pattern reads such lines, and --ignore passes over them."
    )


def _kept_logs(trials: Sequence[_Document]) -> list[str]:
    folders = dict.fromkeys(Path(trial["log"]).parent for trial in trials if "log" in trial)
    lines = [f"The logs are in {folder}." for folder in folders]
    if reused := sum(trial.get("reused", False) for trial in trials):
        lines.append(f"Taken from the interrupted search: {_several(reused, 'run')}. --fresh repeats them.")
    return lines


def _outcome(trial: _Document) -> str:
    if trial.get("error"):
        return f"FAILED: {trial['error']}"
    return ("REGRESSED" if trial["regressed"] else "ok") + ("" if trial["converged"] else ", not converged")


def _settings(changed: _Document) -> str:
    return ", ".join(f"{name} = {value(new)}" for name, (_, new) in changed.items())


def _solves(solves: Sequence[_Document], title: str = "solve", total: int = 0) -> str:
    rows = [(s["name"], *counts(s), ratio(*counts(s)), verdict(s)) for s in solves]
    return _table((title, "old", "new", "ratio", ""), rows, total) if rows else ""


def _totals(comparison: Comparison) -> str:
    rows = []
    for label, match in sorted(comparison.matches, key=lambda x: not x[1].regressed.any())[:MOST_ROWS]:
        old, new = (int(column.sum()) for column in match.columns(match.measure))
        regressed = int(match.regressed.sum())
        outcome = f"{regressed} REGRESSED" if regressed else "ok"
        name = kind_name(match.kind, label) + ", mean" * isinstance(match, PairedMeans)
        outcome += f" (in {match.measure})" * (match.measure != "iterations")
        rows.append((name, len(match), old, new, ratio(old, new), outcome))
    return _table(("totals", "solves", "old", "new", "ratio", ""), rows, len(comparison.matches))


def _changes(summary: _Document) -> str:
    rows = [
        (group, name, value(old), value(new))
        for group in GROUPS
        for name, (old, new) in summary[f"changed_{group}"].items()
    ]
    return _table(("changed", "name", "old", "new"), rows[:MOST_ROWS], len(rows)) if rows else ""


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]], total: int = 0) -> str:
    sides = ["right" if int in map(type, column) else "left" for column in zip(*rows, strict=True)]
    cells = [list(map(_cell, row)) for row in (header, *rows)]
    table = tabulate(cells, tablefmt="plain", colalign=sides, disable_numparse=True)
    return table + f"\n... and {total - len(rows)} more, which --json lists" * (total > len(rows))


def _cell(item: Any) -> str:
    text = str(item).replace("\n", r"\n")  # A line break in a name must not make a row.
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def _joined(*sections: str) -> str:
    return "\n\n".join(filter(None, sections))
