"""gpt's lines. Solves are named after their solver, as the lines are."""

import re

from lqcd.track.read.logs.dialect import COUNT, FLOAT, NUMBER, Dialect, Rules
from lqcd.track.read.logs.state import LogState, OpenSolve

_LONGEST_SMOOTHER = 32
"""A solver that gives up after more iterations than this was meant to converge."""
_SQUARED_RESIDUAL_SLACK = 100

_SOLVE = re.compile(
    rf"(?:\b([A-Za-z_]\w*): |^\W*|[:>] +)(?:shift ([^A-Z ]+) )?(NOT )?"
    rf"converged (?:in|at iteration|(?<=defect_correcting: converged )after) {COUNT}(?= iterations|;|\s*$)"
)
_TRUE = re.compile(rf"true squared residual {NUMBER} / ({FLOAT})")


class Gpt(Dialect):
    known_lines = (_SOLVE,)

    def __init__(self, log: LogState) -> None:
        super().__init__(log)
        self.multi_shift: OpenSolve | None = None
        self.shifts: set[str] = set()
        """Those that the multi-shift solve has reported so far."""
        self.stopped_early: list[tuple[str, int]] = []
        """The solver and count of each short solve that gave up, until it is clear whether it smoothed."""

    def rules(self) -> Rules:
        return {"MG level": None, "converged ": self.solve}

    def solve(self, line: str) -> None:
        if not (found := _SOLVE.search(line)):
            return
        name, shift, converged, iterations = found[1] or "", found[2], not found[3], int(found[4])
        if converged and (true := _TRUE.search(line)):
            converged = float(true[1]) <= _SQUARED_RESIDUAL_SLACK * float(true[2])
        if shift or name.startswith("multi_shift"):
            self.shifted(name, shift, iterations, converged)
        elif found[3] and iterations <= _LONGEST_SMOOTHER:
            self.stopped_early.append((name, iterations))
        else:
            if name == "defect_correcting":  # It has made up for whatever its inner solves left undone.
                for inner in self.log.held[::-1][:iterations]:
                    inner.go_on(0, True)
            self.begin(name, iterations, converged)

    def shifted(self, name: str, shift: str | None, iterations: int, converged: bool) -> None:
        """The shifts report as they converge, so the last count is that of the whole solve."""
        solve = self.multi_shift
        if solve and solve is self.log.last and shift not in self.shifts and iterations >= solve.iterations:
            solve.go_on(iterations - solve.iterations, converged and solve.converged)
        else:
            solve, self.shifts = self.begin(name, iterations, converged), set()
        self.multi_shift = solve if shift else None
        self.shifts.add(shift or "")

    def begin(self, name: str, iterations: int, converged: bool) -> OpenSolve:
        """The short solves before this one were its smoother, unless they may come from the same solver."""
        stopped, self.stopped_early = self.stopped_early, []
        is_one_for_each_iteration = len(stopped) >= max(iterations, 2)
        for other, limit in stopped:
            if other != name or iterations > limit or is_one_for_each_iteration:
                self.log.note(
                    f"{other or 'a solver'} stops after {limit} iterations, and is taken for a smoother"
                )
            else:
                self.enter(other, limit, False)
        return self.enter(name, iterations, converged)

    def enter(self, name: str, iterations: int, converged: bool) -> OpenSolve:
        solve = self.log.begin(iterations, converged)
        self.log.name_last((name, ""))
        return solve

    def finish(self) -> None:
        for name, iterations in self.stopped_early:
            self.enter(name, iterations, False)
