"""The errors of any program, and those of the shell, MPI and the batch system around it."""

import re

from lqcd.track.read.logs.dialect import Dialect, Rules

_ERROR = re.compile(
    r"\b(?:ERROR|FATAL)\b"
    r"|(?:^|[:\]>#*!]) *(?i:(?:(?:fatal|cuda|hip|mpi|runtime) )?error)(?: ?[:!]| in | *$)"
    r"|Traceback \(most recent call last\)|terminate called|Assertion .* failed|GRID_ASSERT"
    r"|(?i:MPI_Abort|QDP_abort)|\b(?:Program aborted|Aborted|Aborting)\b|BAD TERMINATION"
    r"|Segmentation fault|Bus error|core dumped|exited on signal|\bKilled\b|(?i:out of memory)"
    r"|Floating point exception\b|Illegal instruction|double free or corruption|forrtl: severe|error: abort"
    r"|(?i:caught (?:\S+ )?exception\b|job killed)|(?:^|\d )Terminated(?:\s*$|  )"
)
# In a line such as "Error: 1.2e-14" the word names a result.
_ENDS_IN_A_VALUE = re.compile(r"(?i:error)[^:=]*[:=] *[-+]?(?:0|\d+\.\d*(?:e[-+]?\d+)?|\de[-+]?\d+)\s*$")
_HINTS = (
    *("rror", "RROR", "FATAL", "Traceback", "terminate", "Assert", "ASSERT", "bort", "BORT", "TERMINATION"),
    *("Segmentation", "dumped", "signal", "Killed", "of memory", "Of Memory"),
    *("xception", "Illegal", "corruption", "severe", "killed", "Terminated"),
)


class Crashes(Dialect):
    def rules(self) -> Rules:
        return {"WARNING": None, "arning": None} | dict.fromkeys(_HINTS, self.error)

    def error(self, line: str) -> None:
        if _ERROR.search(line) and not _ENDS_IN_A_VALUE.search(line):
            self.log.error(line)
