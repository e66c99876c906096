"""Grid's conjugate gradients: plain, with reliable updates, in mixed precision, and multi-shift."""

import re

from lqcd.track.read.logs.dialect import COUNT, NUMBER, Dialect, Rules
from lqcd.track.runs import PASS

# Grid does not iterate on until the true residual is reached, so healthy solves miss it by more than QUDA's.
_RESIDUAL_SLACK = 10

_CONVERGED = re.compile(rf"Converged on iteration {COUNT}")
_GAVE_UP = re.compile(rf"did NOT converge(?: {COUNT} /)?")
_TRUE = re.compile(rf"[Tt]rue residual {NUMBER}")
_TARGET = re.compile(rf"Target {NUMBER}")
_MIXED = re.compile(rf"Inner CG iterations {COUNT} Restarts {COUNT} Final CG iterations {COUNT}")
_MULTI_SHIFT = re.compile(rf"All shifts have converged iteration {COUNT}")
_STEP = re.compile(rf"Iteration {COUNT} residual {NUMBER}")
_TRAJECTORY = re.compile(rf"# Trajectory = {COUNT}")
_PLAQUETTE = re.compile(rf"Plaquette: \[ *\d+ *\] +{NUMBER}")
_COMMIT = re.compile(r"Grid git commit hash=([0-9a-f]+)")


class Grid(Dialect):
    true_residual = 0.0

    def rules(self) -> Rules:
        return {
            "Converged on iteration ": self.converged,
            "did NOT converge": self.gave_up,
            "Inner CG iterations ": self.mixed,
            "All shifts have converged": self.multi_shift,
            "multi shift did not converge": lambda line: self.log.begin(0, False, PASS),
            "] true residual ": self.residuals,
            "True residual ": self.residuals,
            "Target ": self.residuals,
            "ConjugateGradient: Iteration ": self.step if self.log.histories else None,
            "# Trajectory = ": self.trajectory,
            "Plaquette: [": self.plaquette,
            "Grid git commit hash=": self.commit,
        }

    def converged(self, line: str) -> None:
        if found := _CONVERGED.search(line):
            self.log.begin(int(found[1]), True).judged = True
            self.true_residual = 0.0
            self.residuals(line)

    def residuals(self, line: str) -> None:
        """On the solve's own line, or one on each of the next."""
        if found := _TRUE.search(line):
            self.true_residual = float(found[1])
            if not self.true_residual < 1:
                self.log.fail_last()
            elif "shift[" in line:  # which has no target
                self.log.verify(self.true_residual * self.true_residual)
        if found := _TARGET.search(line):
            if self.true_residual > _RESIDUAL_SLACK * float(found[1]) > 0:
                self.log.fail_last()
            self.true_residual = 0.0

    def gave_up(self, line: str) -> None:
        if found := _GAVE_UP.search(line):
            self.log.begin(int(found[1] or 0), False)

    def mixed(self, line: str) -> None:
        """One solve, in place of the inner solves and the final one that were printed before it."""
        if not (found := _MIXED.search(line)):
            return
        inner, restarts, final = map(int, found.groups())
        log, counted, converged = self.log, 0, True
        for count, solve in enumerate(
            reversed(log.held[len(log.held) - min(restarts + 2, log.unnamed) :]), 1
        ):
            counted += solve.iterations
            if abs(counted - inner - final) <= count and (count > restarts or counted == inner + final):
                converged = log.held[-1].parts[0][2]
                log.withdraw(count)
                break
        log.begin(inner + final, converged)

    def multi_shift(self, line: str) -> None:
        if found := _MULTI_SHIFT.search(line):
            self.log.begin(int(found[1]), True, PASS)

    def step(self, line: str) -> None:
        if found := _STEP.search(line):
            self.log.step(int(found[1]), float(found[2]))

    def trajectory(self, line: str) -> None:
        if found := _TRAJECTORY.search(line):
            self.log.trajectory = int(found[1])

    def plaquette(self, line: str) -> None:
        if found := _PLAQUETTE.search(line):
            self.log.measure("plaquette", float(found[1]))

    def commit(self, line: str) -> None:
        if found := _COMMIT.search(line):
            self.log.run.code.setdefault("grid_commit", found[1])
            self.log.run.code.setdefault("grid_dirty", "ted changes" in line)  # Grid misspells "uncommitted"
