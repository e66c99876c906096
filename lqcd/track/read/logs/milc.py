"""MILC's lines. One solve may print a failure, its time and a status for each mass, or only some of these."""

import re

from lqcd.track.read.logs.dialect import COUNT, FLOAT, Dialect, Rules
from lqcd.track.read.logs.state import OpenSolve
from lqcd.track.runs import PASS

_FAILURE = re.compile(rf"CG (?:not converged|NOT CONVERGED) after {COUNT} iterations")
_STATUS = re.compile(rf"\b(OK|NOT) converged .*\biters ?= *{COUNT}")
_TIMING = re.compile(
    rf"(?:CONGRAD5?|CGTIME|ILU): (?:time = ({FLOAT}).*\biters ?= *{COUNT}|NO iterations taken)"
)
_MASSES = re.compile(rf"masses = {COUNT}")
_SOURCES = re.compile(rf"srcs = {COUNT}")
_TERMINATION = re.compile(r"Termination: node \d+, status = -?[1-9]")


class Milc(Dialect):
    known_lines = (_FAILURE, _STATUS, _TIMING)

    solve: OpenSolve | None = None
    """The solve to which the next lines may still belong."""
    is_timed = False
    statuses_due = 0

    def rules(self) -> Rules:
        return {
            "CG not converged": self.failure,
            "CG NOT CONVERGED": self.failure,
            "OK converged ": self.status,
            "NOT converged ": self.status,
            "CONGRAD": self.timing,
            "CGTIME: ": self.timing,
            "ILU: ": self.timing,
            "Termination: node": self.termination,
        }

    def begin(self, iterations: int, is_multi_shift: bool) -> OpenSolve:
        self.solve = self.log.repeat(iterations, PASS if is_multi_shift else "")
        self.is_timed, self.statuses_due = False, 1
        return self.solve

    def failure(self, line: str) -> None:
        if found := _FAILURE.search(line):
            self.begin(int(found[1]), "multicg" in line).fail()

    def timing(self, line: str) -> None:
        if not (found := _TIMING.search(line)):
            return
        iterations, solve = int(found[2] or 0), self.solve
        masses, sources = (int(n[1]) if (n := each.search(line)) else 1 for each in (_MASSES, _SOURCES))
        if not solve or solve is not self.log.last or self.is_timed or solve.iterations != iterations:
            solve = self.begin(iterations, masses > 1)
        solve.seconds, self.is_timed = float(found[1] or "nan"), True
        self.statuses_due += masses * sources - 1

    def status(self, line: str) -> None:
        if not (found := _STATUS.search(line)):
            return
        iterations, solve = int(found[2]), self.solve
        is_due = solve is self.log.last and self.statuses_due > 0
        # A shift's own count differs from that of the pass, and MILC's count may differ from QUDA's.
        if not (solve and is_due and (solve.judged or solve.part == PASS or solve.iterations == iterations)):
            solve = self.begin(iterations, False)
        self.statuses_due -= 1
        if found[1] == "NOT":
            solve.fail()

    def termination(self, line: str) -> None:
        if _TERMINATION.search(line):
            self.log.abort(line)
