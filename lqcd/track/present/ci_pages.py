"""The result of `check` as CI systems show it: JUnit XML, and a Markdown summary."""

import html
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from lqcd.io.outputs import beginning_with
from lqcd.track.judge.changes import GROUPS
from lqcd.track.judge.comparison import Comparison
from lqcd.track.present import text

SUMMARY = beginning_with("a summary of lqcd-track check", rb"## Solver iterations")

_MARKUP = re.compile(r"[\\`*_\[\]|~$]")


def junit_xml(comparison: Comparison, suite: str) -> str:
    """A JUnit report in which each problem is a test case."""
    root = ElementTree.Element("testsuites")
    failures = sum(pair.regressed for pair in comparison.pairs)
    counts = {"tests": str(len(comparison.pairs)), "failures": str(failures), "errors": "0"}
    cases = ElementTree.SubElement(root, "testsuite", counts, name=_plain(suite))
    for name, part in _problems(comparison):
        summary = part.summary()
        case = ElementTree.SubElement(cases, "testcase", classname=_plain(suite), name=_plain(name))
        if summary["time"]:
            case.set("time", str(summary["time"]["new_seconds"]))
        if part.regressed:
            headline = _plain(" ".join(text.headline(summary)))
            element = ElementTree.SubElement(case, "failure", message=headline)
        else:
            element = ElementTree.SubElement(case, "system-out")
        element.text = "\n".join(map(_plain, text.describe_comparison(part).split("\n")))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"


def markdown_summary(comparison: Comparison, suite: str) -> str:
    summary = comparison.summary()
    lines = [
        f"## Solver iterations: {_escaped(suite)}",
        "",
        f"**{_escaped(' '.join(text.headline(summary)))}**",
        "",
    ]
    lines += ["| Problem | Old | New | Ratio | Verdict |", "|---|--:|--:|--:|---|"]
    for name, part in sorted(_problems(comparison), key=lambda each: not each[1].regressed):
        (pair,) = part.pairs
        if len(solves := part.worst(2)) == 1 and not pair.new.error and not pair.missing:
            (old, new), verdict = text.counts(solves[0]), text.verdict(solves[0])
        else:
            old, new = pair.old.iterations, pair.new.iterations
            verdict = "FAILED" if pair.new.error else "REGRESSED" if pair.regressed else "ok"
        lines.append(_row(name, old, new, text.ratio(old, new), verdict))
    if changes := [(group, *change) for group in GROUPS for change in summary[f"changed_{group}"].items()]:
        lines += ["", "| Changed | Name | Old | New |", "|---|---|---|---|"]
        lines += [
            _row(group, name, *map(text.value, values)) for group, name, values in changes[: text.MOST_ROWS]
        ]
    for remark in text.remarks(summary):
        lines += ["", _escaped(remark)]
    return "\n".join(lines) + "\n"


def _problems(comparison: Comparison) -> Iterator[tuple[str, Comparison]]:
    for pair in comparison.pairs:
        yield pair.new.label, Comparison([pair], always_label=True)


def _row(*cells: Any) -> str:
    return f"| {' | '.join(_escaped(str(cell)) for cell in cells)} |"


def _escaped(words: str) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", _plain(words)), quote=False)


def _plain(words: str) -> str:
    """The text on one line, with the control characters that XML forbids spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in words)
