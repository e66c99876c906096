"""The tracker's results in words and tables, for the terminal and the report."""

import json
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from lqcd.track.changes import GROUPS
from lqcd.track.comparison import Comparison, series_name

MOST_ROWS = 40

_MOST_WORST = 10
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


def verdict(solve: _Document) -> str:
    before, now = solve["converged"]
    if solve["regressed"]:
        return "REGRESSED" if now else "REGRESSED, not converged"
    if not now:
        return "not converged, as before"
    return "ok" if before else "converges now"


def headline(summary: _Document) -> str:
    counts = summary["counts"]
    solves = f"{counts['matched']} solve{'s' * (counts['matched'] != 1)}"
    if not summary["regressed"]:
        return f"No iteration regression in {solves}."
    return f"Regression in {counts['regressed']} of {solves}. Cause: {_CAUSES[summary['cause']]}."


def remarks(summary: _Document) -> list[str]:
    """What qualifies the verdict."""
    lines = []
    if time := summary["time"]:
        lines.append(
            f"Time, which is not judged: {time['old_seconds']:.4g} s -> {time['new_seconds']:.4g} s,"
            f" median ratio {time['median_ratio']:.2f}."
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
    return _joined(*sections, _changes(summary), "\n".join([*remarks(summary), headline(summary)]))


def describe_explanation(document: _Document) -> str:
    rows = [
        (_settings(trial["changed_inputs"]) or "(none)", trial["iterations"], _outcome(trial))
        for trial in document["experiments"]
    ]
    experiments = _table(("old inputs, but with", "iterations", ""), rows) if rows else ""
    return _joined(_solves(document["solves"]), _changes(document), experiments, document["conclusion"])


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
            s.get("reason", s["subject"]),
        )
        for s in document["steps"]
    ]
    steps = {step["commit"]: step for step in document["steps"] if step["problem"] == document["problem"]}
    suspects = [f"{commit[:12]} {steps[commit]['subject']}" for commit in document["candidates"]]
    lines = [f"Note: {note}" for note in document["notes"]]
    if not document["regressed"]:
        lines.append("No regression between the two commits.")
    elif document["commit"]:
        lines.append(f"First bad commit: {suspects[0]}")
    else:
        lines += ["Some commits do not run. The first bad commit is one of:", *suspects]
    if suspects and (defaults := steps[document["candidates"][-1]]["changed_inputs"]):
        lines.append(f"Changed defaults: {_settings(defaults)}")
    return _joined(_table(("problem", "commit", "iterations", "verdict", ""), rows), "\n".join(lines))


def _outcome(trial: _Document) -> str:
    return ("REGRESSED" if trial["regressed"] else "ok") + ("" if trial["converged"] else ", not converged")


def _settings(changed: _Document) -> str:
    return ", ".join(f"{name} = {value(new)}" for name, (_, new) in changed.items())


def _solves(solves: Sequence[_Document], title: str = "solve") -> str:
    rows = [(s["name"], s["old"], s["new"], ratio(s["old"], s["new"]), verdict(s)) for s in solves]
    return _table((title, "old", "new", "ratio", ""), rows)


def _totals(comparison: Comparison) -> str:
    rows = []
    for label, match in sorted(comparison.matches, key=lambda x: not x[1].regressed.any())[:MOST_ROWS]:
        old, new = (int(column.sum()) for column in match.columns("iterations"))
        regressed = int(match.regressed.sum())
        outcome = f"{regressed} REGRESSED" if regressed else "ok"
        rows.append((series_name(label, match.key), len(match), old, new, ratio(old, new), outcome))
    return _table(("totals", "solves", "old", "new", "ratio", ""), rows, len(comparison.matches))


def _changes(summary: _Document) -> str:
    rows = [
        (group, name, value(old), value(new))
        for group in GROUPS
        for name, (old, new) in summary[f"changed_{group}"].items()
    ]
    return _table(("changed", "name", "old", "new"), rows[:MOST_ROWS], len(rows)) if rows else ""


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]], total: int = 0) -> str:
    cells = [[_cell(item) for item in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(isinstance(item, int) for item in column) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    ]
    if total > len(rows):
        lines.append(f"... and {total - len(rows)} more, which --json lists")
    return "\n".join(lines)


def _cell(item: Any) -> str:
    text = str(item).replace("\n", r"\n")  # a name must not be able to forge a row
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def _joined(*sections: str) -> str:
    return "\n\n".join(filter(None, sections))
