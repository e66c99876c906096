"""Chroma's lines. It prints a solve's residual, but not its target."""

import re

from lqcd.track.read.logs.dialect import COUNT, FLOAT, NUMBER, Dialect, Rules
from lqcd.track.runs import PASS

_SOLVE = re.compile(rf"_SOLVER: +{COUNT} iterations\.(?: Rsd = {NUMBER}(?: +Relative Rsd = {NUMBER})?)?")
_MULTI_SHIFT = re.compile(rf"MInvCG\w*: +{COUNT} iterations")
_SECONDS = re.compile(rf"_SOLVER_TIME: +({FLOAT}) sec")
_UPDATE = re.compile(rf"Doing Update: {COUNT}")


class Chroma(Dialect):
    def rules(self) -> Rules:
        return {
            "_SOLVER: ": self.solve,
            "MInvCG": self.multi_shift,
            "_SOLVER_TIME: ": self.time,
            "Nonconvergence": self.warning,
            "ERROR: QUDA": self.outside_tolerance,
            "Doing Update: ": self.trajectory,
        }

    def solve(self, line: str) -> None:
        if not (found := _SOLVE.search(line)):
            return
        log, iterations, part = self.log, int(found[1]), PASS if "MULTI_" in line else ""
        solve = (
            log.repeat(iterations, part) if "QUDA" in line else log.begin(iterations, not log.gave_up, part)
        )
        if found[3]:
            relative = float(found[3])
            log.verify(relative * relative)
            if relative >= 1:
                solve.fail()
        elif found[2] and found[2].endswith(("nan", "inf")):
            solve.fail()

    def multi_shift(self, line: str) -> None:
        if found := _MULTI_SHIFT.search(line):
            self.log.begin(int(found[1]), not self.log.gave_up, PASS)

    def time(self, line: str) -> None:
        if (found := _SECONDS.search(line)) and self.log.last:
            self.log.last.seconds = float(found[1])

    def warning(self, line: str) -> None:
        self.log.gave_up = True

    def outside_tolerance(self, line: str) -> None:
        if "outside tolerance" in line:
            self.log.fail_last()

    def trajectory(self, line: str) -> None:
        if found := _UPDATE.search(line):
            self.log.trajectory = int(found[1])
