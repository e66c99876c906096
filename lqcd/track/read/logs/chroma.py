"""Chroma's lines, for its own solvers and for those of QUDA and QPhiX. They give residuals but no targets."""

import re

from lqcd.track.read.logs.dialect import COUNT, FLOAT, NUMBER, Dialect, Rules
from lqcd.track.read.logs.state import LogState
from lqcd.track.runs import PASS

_RESIDUALS = rf"(?: Rsd = {NUMBER})?(?: +Relative Rsd = {NUMBER})?"
# The multigrid solvers put the name of their subspace in brackets.
_SOLVE = re.compile(rf"_SOLVER(?:\([^()]*\))?: +{COUNT} iterations\.{_RESIDUALS}")
_TWO_STEPS = re.compile(rf"iterations: {COUNT} \+ {COUNT} = \d+{_RESIDUALS}")
_STEP_FAILED = re.compile(r"([XY])-Solve failed|Re Solve for [XY] Failed")
_MULTI_SHIFT = re.compile(rf"MInvCG\w*: +{COUNT} iterations")
_QPHIX_SOLVE = re.compile(rf"QPHIX_\w+: +(?:{COUNT} iters, +rsd_sq_final={NUMBER}|Iters={COUNT})")
_QPHIX_RESIDUAL = re.compile(rf"\|\| r \|\| / \|\| b \|\| = {NUMBER}")
_SECONDS = re.compile(rf"(?:_SOLVER_TIME: +|Solver Time=)({FLOAT}) \(?sec")
_UPDATE = re.compile(rf"Doing Update: {COUNT}")
_REMARKS = re.compile("Nonconvergence (?:Warning|of )|SOLVE FAILED|Solver iters = ")


class Chroma(Dialect):
    known_lines = (_SOLVE, _TWO_STEPS, _STEP_FAILED, _MULTI_SHIFT, _QPHIX_SOLVE, _REMARKS)

    def __init__(self, log: LogState) -> None:
        super().__init__(log)
        self.failed_steps: set[str] = set()
        """Those of the two steps, Y and X, that failed without a line from QUDA."""
        self.shift_residuals: list[float] = []
        """QPhiX's multi-shift solver prints them before its count."""

    def rules(self) -> Rules:
        return {
            "QPHIX_": self.qphix,
            "]  Actual || r ||": self.shift_residual,
            "SOLVE FAILED": self.qphix_failed,
            " iterations: ": self.two_steps,
            "-Solve failed": self.step_failed,
            "Re Solve for": self.step_failed,
            "Refreshing Subspace": self.refresh,
            "_SOLVER_TIME: ": self.time,
            "_SOLVER": self.solve,
            "MInvCG": self.multi_shift,
            "Nonconvergence": self.warning,
            "ERROR: QUDA": self.outside_tolerance,
            "Doing Update: ": self.trajectory,
        }

    def solve(self, line: str) -> None:
        if not (found := _SOLVE.search(line)):
            return
        iterations, part = int(found[1]), PASS if "MULTI_" in line else ""
        if "QUDA" in line:
            self.log.repeat(iterations, part)
        else:
            self.log.begin(iterations, not self.log.gave_up, part)
        self.check(found[2], found[3])

    def check(self, absolute: str | None, relative: str | None) -> None:
        if relative:
            self.log.verify_relative(float(relative))
        elif absolute and absolute.endswith(("nan", "inf")):
            self.log.fail_last()

    def two_steps(self, line: str) -> None:
        """Multigrid inverts M^dagger and then M. These are two solves, as in QUDA's own lines."""
        if not (found := _TWO_STEPS.search(line)):
            return
        if self.log.last and self.log.last.awaits_caller:
            self.log.last.awaits_caller = False
        else:
            for step, count in (("Y", found[1]), ("X", found[2])):
                self.log.begin(int(count), step not in self.failed_steps)
        self.failed_steps.clear()
        self.check(found[3], found[4])

    def step_failed(self, line: str) -> None:
        """Chroma makes a new subspace and tries the step again. A second failure ends the job."""
        if not (found := _STEP_FAILED.search(line)):
            return
        if self.log.last and self.log.last.awaits_caller:
            self.log.fail_and_retry()
        elif found[1]:
            self.failed_steps.add(found[1])
        else:
            self.log.begin(0, False)

    def refresh(self, line: str) -> None:
        self.log.refreshed = True

    def multi_shift(self, line: str) -> None:
        if found := _MULTI_SHIFT.search(line):
            self.log.begin(int(found[1]), not self.log.gave_up, PASS)

    def qphix(self, line: str) -> None:
        if found := _QPHIX_SOLVE.search(line):
            self.log.begin(int(found[1] or found[3]), True, PASS if found[3] else "")
            self.check(found[2], None)
            while self.shift_residuals:
                self.log.verify_relative(self.shift_residuals.pop())
        elif found := _QPHIX_RESIDUAL.search(line):
            self.check(None, found[1])
        self.time(line)

    def shift_residual(self, line: str) -> None:
        if found := _QPHIX_RESIDUAL.search(line):
            self.shift_residuals.append(float(found[1]))

    def qphix_failed(self, line: str) -> None:
        """The job ends here, which for a multi-shift solve is before its count."""
        if self.shift_residuals:
            self.log.begin(0, False, PASS)
            self.shift_residuals.clear()
        self.log.fail_last()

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
