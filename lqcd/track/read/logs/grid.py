"""Grid's solvers: the conjugate gradients, BiCGSTAB, the minimal-residual methods, GCR and HDCG.

Grid's solvers call one another, and the inner ones print the same lines as they would alone. Only the
outermost solve counts.
"""

import re

from lqcd.track.read.logs.dialect import COUNT, NUMBER, Dialect, Rules
from lqcd.track.read.logs.state import LogState, OpenSolve
from lqcd.track.runs import PASS

# Grid does not iterate on until the true residual is reached, so healthy solves miss it by more than QUDA's.
_RESIDUAL_SLACK = 10

_CONVERGED = re.compile(
    rf"(?:Converged on iteration|(?:BlockCG\w*|MultiRHS solver|Pcg) converged in) {COUNT}"
    r"|guess (?:is converged already|was REALLY good)"
)
_GAVE_UP = re.compile(
    rf"did NOT converge(?: {COUNT} /)?|(?:GCR|multi shift) did not converge|HDCG: (?:\w+ )*not converged"
)
_TRUE = re.compile(rf"[Tt]rue residual (?:\[\d+\] )?(?:is )?{NUMBER}")
_TARGET = re.compile(rf"[Tt]arget {NUMBER}")
_SHIFT = re.compile(rf"shift\[{COUNT}\] true residual {NUMBER}(?: target {NUMBER})?")
_MIXED = re.compile(
    rf"(?:solve {COUNT} )?Inner CG iterations {COUNT} Restarts {COUNT} Final CG iterations {COUNT}"
)
_MULTI_SHIFT = re.compile(rf"(All|Not all) shifts have converged iteration {COUNT}")
_SHIFT_CLEAN_UP = re.compile(rf"cleanup step for shift {COUNT}")
_COARSE_LEVEL = re.compile(r" Level (?![01] )\d+ ")
_OUTER_SOLVER = re.compile("GCR|HDCG|Batched")
_STEP = re.compile(rf"Iteration {COUNT} residual {NUMBER}")
_TRAJECTORY = re.compile(rf"# Trajectory = {COUNT}")
_PLAQUETTE = re.compile(rf"Plaquette: \[ *\d+ *\] +{NUMBER}")
_COMMIT = re.compile(r"Grid git commit hash=([0-9a-f]+)")
_REMARKS = re.compile("Outer iteration converged on|HDCG: non-converged solution")


class Grid(Dialect):
    known_lines = (_CONVERGED, _GAVE_UP, _MIXED, _MULTI_SHIFT, _REMARKS)

    def __init__(self, log: LogState) -> None:
        super().__init__(log)
        self.true_residual = 0.0
        self.outer_solver: str | None = None
        """The solver that has begun and not yet ended, if it is one that calls others."""
        self.inner_converged: list[bool] = []
        """The outcomes of the solves that it has called. In a batch, the final ones decide."""
        self.cleaning_up: OpenSolve | None = None
        """A solve with reliable updates, which the next conjugate gradient completes."""
        self.refining: tuple[OpenSolve, int] | None = None
        """A multi-shift solve, and the shift that the next mixed-precision solve refines."""

    def rules(self) -> Rules:
        return {
            "Converged on iteration ": self.converged,
            " converged in ": self.converged,
            "guess is converged": self.converged,
            "guess was REALLY": self.converged,
            "did NOT converge": self.gave_up,
            "not converge": self.gave_up,
            "Inner CG iterations ": self.mixed,
            "shifts have converged": self.multi_shift,
            "performing final cleanup": self.clean_up,
            "cleanup step for shift": self.refine,
            "PGCR nStep": self.outer_begins,
            "cg starting": self.outer_begins,
            "Batched: Outer iteration": self.outer_begins,
            "Batched: Starting final": lambda line: self.inner_converged.clear(),
            "] true residual ": self.shift,
            "HDCG: true residual ": self.residuals,
            "True residual ": self.residuals,
            "Target ": self.residuals,
            "ConjugateGradient: Iteration ": self.step if self.log.histories else None,
            "# Trajectory = ": self.trajectory,
            "Plaquette: [": self.plaquette,
            "Grid git commit hash=": self.commit,
        }

    def outer_begins(self, line: str) -> None:
        if not self.outer_solver and not _COARSE_LEVEL.search(line) and (found := _OUTER_SOLVER.search(line)):
            self.outer_solver, self.inner_converged = found[0], []

    def is_inner(self, line: str) -> bool:
        """Whether the line ends a solve within another one. The outer solver's own line ends that one."""
        if _COARSE_LEVEL.search(line):
            return True
        if self.outer_solver and self.outer_solver in line:
            self.outer_solver = None
        return self.outer_solver is not None

    def converged(self, line: str) -> None:
        if (found := _CONVERGED.search(line)) and self.conclude(line, int(found[1] or 0), True):
            self.residuals(line)

    def gave_up(self, line: str) -> None:
        if found := _GAVE_UP.search(line):
            self.conclude(line, int(found[1] or 0), False, PASS if "multi shift" in line else "")

    def conclude(self, line: str, iterations: int, converged: bool, part: str = "") -> bool:
        """Enter a solve unless it is an inner one, and say whether it was entered."""
        if self.is_inner(line):
            if self.outer_solver == "Batched":
                self.inner_converged.append(converged)
            return False
        if self.cleaning_up and self.cleaning_up is self.log.last:
            self.cleaning_up.go_on(iterations, converged)
        else:
            self.log.begin(iterations, converged, part).judged = True
        self.true_residual, self.cleaning_up = 0.0, None
        return True

    def residuals(self, line: str) -> None:
        """The true residual and the target stand on the solve's own line, or on two of the next."""
        if self.outer_solver:
            return
        if found := _TRUE.search(line):
            self.true_residual = float(found[1])
            if not self.true_residual < 1:
                self.log.fail_last()
            elif " is " in found[0]:  # The block solvers print no target.
                self.log.verify(self.true_residual * self.true_residual)
        if found := _TARGET.search(line):
            if self.true_residual > _RESIDUAL_SLACK * float(found[1]) > 0:
                self.log.fail_last()
            self.true_residual = 0.0

    def clean_up(self, line: str) -> None:
        self.cleaning_up = None if self.outer_solver else self.log.last

    def mixed(self, line: str) -> None:
        """A mixed-precision solve takes the place of the inner solves and the final one before this line."""
        if not (found := _MIXED.search(line)) or self.is_inner(line):
            return
        inner, restarts, final = map(int, found.groups()[1:])
        if found[1]:
            converged = all(self.inner_converged[int(found[1]) :][:1])
        else:
            converged = self.withdraw_inner_solves(inner + final, restarts)
        refining, self.refining = self.refining, None
        if refining and refining[0] is self.log.last:
            refining[0].refined(refining[1], inner + final, converged)
        else:
            self.log.begin(inner + final, converged)

    def withdraw_inner_solves(self, iterations: int, restarts: int) -> bool:
        """Take back the last solves, if their counts add up. Returns whether the final one converged."""
        log, counted = self.log, 0
        candidates = log.held[len(log.held) - min(restarts + 2, log.unnamed) :]
        for count, solve in enumerate(reversed(candidates), 1):
            counted += solve.iterations
            if abs(counted - iterations) <= count and (count > restarts or counted == iterations):
                log.withdraw(count)
                return candidates[-1].converged
        return True

    def multi_shift(self, line: str) -> None:
        if found := _MULTI_SHIFT.search(line):
            self.conclude(line, int(found[2]), found[1] == "All", PASS)

    def shift(self, line: str) -> None:
        """In mixed precision a shift has a target, and is refined if it misses that."""
        if not (found := _SHIFT.search(line)) or not (solve := self.log.last) or self.outer_solver:
            return
        residual = float(found[2])
        if found[3]:
            solve.shifts = solve.shifts or {}
            solve.shifts[int(found[1])] = (0, residual <= _RESIDUAL_SLACK * float(found[3]))
        else:
            self.log.verify_relative(residual)

    def refine(self, line: str) -> None:
        if (found := _SHIFT_CLEAN_UP.search(line)) and self.log.last and not self.outer_solver:
            self.refining = (self.log.last, int(found[1]))

    def step(self, line: str) -> None:
        if (found := _STEP.search(line)) and not self.outer_solver:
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
