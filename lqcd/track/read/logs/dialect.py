"""A dialect is the set of lines that one program prints. All dialects share these patterns for numbers."""

import re
from collections.abc import Callable

from lqcd.track.read.logs.state import LogState

Handler = Callable[[str], object]
Rules = dict[str, Handler | None]

# Solvers stop on the iterated residual, so a healthy solve's true one can be a little above the target.
RESIDUAL_SLACK = 1.05

COUNT = r"([0-9]{1,9}+)"
SIGNED_COUNT = r"(-?[0-9]{1,9}+)"
FLOAT = r"[0-9]++\.?+[0-9]*+(?:e[-+]?+[0-9]++|)"
NUMBER = rf"(-?(?:{FLOAT}|nan|inf))"
# This matches C's %e only in full: a number that a killed job cut short lacks its exponent or what follows.
WHOLE_NUMBER = rf"(\d\.\d+e[-+]\d\d+|-?nan|inf|{FLOAT}(?=[,)!]| ?\())"


class Dialect:
    """The lines that one program prints."""

    solve_marks: tuple[str, ...] = ()
    """Texts that mark a solve. A line that has one of them twice holds two logs side by side."""
    known_lines: tuple[re.Pattern[str], ...] = ()
    """The lines about solves that this dialect reads, or passes over on purpose. Others are reported."""

    def __init__(self, log: LogState) -> None:
        self.log = log

    def rules(self) -> Rules:
        """A line goes to the handler of the first text that it contains; None drops it.

        Lines that differ only in their digits and signs are taken to contain the same texts.
        """
        raise NotImplementedError

    def finish(self) -> None:
        """Called at the end of the log."""
