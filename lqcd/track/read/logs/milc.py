"""MILC's lines. A solve has a line with its time, a line with its status, or both in either order."""

import re

from lqcd.track.read.logs.dialect import COUNT, FLOAT, Dialect, Rules
from lqcd.track.read.logs.ledger import OpenSolve
from lqcd.track.runs import PASS

_STATUS = re.compile(rf"\b(OK|NOT) converged .*\biters ?= *{COUNT}")
_TIMING = re.compile(rf"CONGRAD5: time = ({FLOAT}).*\biters = {COUNT}")
_MASSES = re.compile(rf"masses = {COUNT}")
_TERMINATION = re.compile(r"Termination: node \d+, status = -?[1-9]")


class Milc(Dialect):
    timed: OpenSolve | None = None
    statuses_due = 0
    """For the solve that was timed: one for each mass."""
    untimed: OpenSolve | None = None

    def rules(self) -> Rules:
        return {
            "OK converged ": self.status,
            "NOT converged ": self.status,
            "CONGRAD": self.timing,
            "Termination: node": self.termination,
        }

    def timing(self, line: str) -> None:
        if not (found := _TIMING.search(line)):
            return
        iterations, masses = int(found[2]), int(given[1]) if (given := _MASSES.search(line)) else 1
        solve = self.untimed
        if not (solve and solve is self.log.last and solve.iterations == iterations):
            solve = self.timed = self.log.repeat(iterations, PASS if masses > 1 else "")
            self.statuses_due = masses
        solve.seconds, self.untimed = float(found[1]), None

    def status(self, line: str) -> None:
        if not (found := _STATUS.search(line)):
            return
        iterations, solve = int(found[2]), self.timed
        is_due = solve is self.log.last and self.statuses_due
        if solve and is_due and (solve.judged or solve.parts[0][0] == PASS or solve.iterations == iterations):
            self.statuses_due -= 1
        else:
            solve = self.untimed = self.log.repeat(iterations)
        if found[1] == "NOT":
            solve.fail()

    def termination(self, line: str) -> None:
        if _TERMINATION.search(line):
            self.log.abort(line)
