"""A dialect that users give as regular expressions, whose named groups say what a line means."""

import re
from collections.abc import Mapping, Sequence

from lqcd.errors import InputError
from lqcd.track.read.logs.dialect import COUNT, RESIDUAL_SLACK
from lqcd.track.read.logs.state import LogState

_MEANINGS = ("iterations", "trajectory", "error")
_GROUPS = (*_MEANINGS, "name", "residual", "target", "failed", "seconds")


class Patterns:
    def __init__(self, patterns: Sequence[str], ignore: Sequence[str]) -> None:
        self.ignored = [_compiled(text) for text in ignore]
        self.patterns = [_compiled(text) for text in patterns]
        for pattern in self.patterns:
            if unknown := sorted(pattern.groupindex.keys() - _GROUPS):
                raise InputError(
                    f"the pattern {pattern.pattern} has a group {unknown[0]}, "
                    f"which is none of {', '.join(_GROUPS)}"
                )
            if not pattern.groupindex.keys() & _MEANINGS:
                raise InputError(rf"the pattern {pattern.pattern} needs a group such as (?P<iterations>\d+)")

    def __bool__(self) -> bool:
        return bool(self.patterns or self.ignored)

    def read(self, line: str, log: LogState) -> bool:
        """Returns whether a pattern has dealt with the line, which the built-in dialects then never see."""
        if any(pattern.search(line) for pattern in self.ignored):
            return True
        for pattern in self.patterns:
            if found := pattern.search(line):
                try:
                    _enter({name: text for name, text in found.groupdict().items() if text}, line, log)
                except ValueError as error:
                    fault = f"the pattern {pattern.pattern} misreads {line.strip()[:200]!r}"
                    raise InputError(f"{log.run.path}: {fault}: {error}") from None
                return True
        return False


def _compiled(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"{text[:200]} is not a regular expression: {error}") from None


def _enter(groups: Mapping[str, str], line: str, log: LogState) -> None:
    if "trajectory" in groups:
        log.trajectory = _count(groups["trajectory"])
    if "iterations" in groups:
        residual = _real(groups.get("residual", "0"))
        reached = residual <= RESIDUAL_SLACK * _real(groups["target"]) if "target" in groups else residual < 1
        solve = log.begin(_count(groups["iterations"]), reached and "failed" not in groups)
        solve.seconds = _real(groups.get("seconds", "nan"))
        if "residual" in groups and "target" not in groups:
            log.verify(residual * residual)
        if "name" in groups:
            log.name_last((groups["name"].strip(), ""))
    if "error" in groups:
        log.abort(line)


def _count(text: str) -> int:
    if not re.fullmatch(COUNT, text.strip()):
        raise ValueError(f"{text[:40]!r} is not a count")
    return int(text)


def _real(text: str) -> float:
    return float(text.lower().replace("d", "e"))  # Fortran writes an exponent with a D.
