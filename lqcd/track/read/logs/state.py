"""What is known while a log is being read. A later line may still name a solve, fail it, or repeat it."""

import math
import re
from collections.abc import Callable, Mapping

from lqcd.records import History
from lqcd.track.runs import (
    ABORTED,
    MOST_HISTORY_POINTS,
    NO_TRAJECTORY,
    RETRY,
    UNREAD_FAILURE,
    Details,
    Owner,
    Run,
    Solve,
    refinement,
)

_MOST_HELD = 128
_MOST_NAMELESS = 16
_MOST_RIGHT_HAND_SIDES = 4096
_MOST_VALUES = 64
_MOST_ITERATIONS = 2**31 - 1
_LONGEST_WRAPPED = 1000
_LONGEST_ERROR = 300
_OWN_LINE = re.compile(r"#|^\s*\d+:|CG|QUDA|WARNING|ERROR|rror|Done:|Conver|shift=|Refining|^$")


class OpenSolve(Solve):
    """A solve about which more lines may come."""

    target: float = math.nan
    """The squared residual that was asked for."""
    judged: bool = False
    """Whether the log gives a residual for it."""
    awaits_caller: bool = False
    """Whether a library printed it, so that the calling program may print it again."""
    shifts: dict[int, tuple[int, bool] | None] | None = None
    """Refinement iterations and convergence by shift, or None where the outcome is still to come."""

    @property
    def iterations(self) -> int:
        return self.parts[0][1]

    @property
    def part(self) -> str:
        return self.parts[0][0]

    @property
    def converged(self) -> bool:
        return self.parts[0][2]

    def fail(self) -> None:
        self.go_on(0, False)

    def fail_shift(self, shift: int) -> None:
        if self.shifts and (outcome := self.shifts.get(shift)):
            self.shifts[shift] = (outcome[0], False)

    def go_on(self, iterations: int, converged: bool) -> None:
        """Add further iterations, whose outcome is now that of the solve."""
        self.parts[0] = (self.part, min(self.iterations + iterations, _MOST_ITERATIONS), converged)

    def refined(self, shift: int, iterations: int, converged: bool) -> None:
        """The refinements of a multi-shift solve decide its outcome, even if the pass ran into its limit."""
        self.shifts = (self.shifts or {}) | {shift: (iterations, converged)}
        self.go_on(0, True)

    def list_shifts(self) -> None:
        self.parts += [(refinement(n), *outcome) for n, outcome in (self.shifts or {}).items() if outcome]


class LogState:
    def __init__(self, run: Run, limits: Mapping[Owner, int], histories: bool) -> None:
        """`limits` gives MaxSolverIterations by monomial and phase, for solvers that print no residual."""
        self.run, self.limits, self.histories = run, limits, histories
        self.held: list[OpenSolve] = []
        """The latest solves, which are not yet part of the run and so can still be changed."""
        self.last: OpenSolve | None = None
        self.unnamed = 0
        """How many of the last solves have no name yet."""
        self.names_follow = False
        """Whether this log names solves after they end."""
        self.follow: Callable[[str], str] | None = None
        """If set, it is called with the next line, and returns what is to be read in its place."""
        self.trajectory = NO_TRAJECTORY
        # Warnings, set-ups and single iterations are printed before the solve to which they belong.
        self.gave_up = self.refreshed = self.retrying = self._retries_once = False
        self.steps: dict[int, History] = {}
        self._step_count = 0
        self._error: tuple[str, OpenSolve | None, int] | None = None

    def begin(self, iterations: int, converged: bool, part: str = "", right_hand_side: int = 0) -> OpenSolve:
        held = self.held
        if len(held) >= _MOST_HELD:
            self.release(_MOST_HELD // 2)
        if self.retrying or self._retries_once:
            part, self._retries_once = RETRY, False
        solve = OpenSolve([(part, iterations, converged)], self.trajectory)
        if self.steps or self.refreshed:
            solve.details = Details(self.steps.pop(right_hand_side, None), right_hand_side)
            solve.details.refreshes, self.refreshed = int(self.refreshed), False
        held.append(solve)
        self.last, self.gave_up = solve, False
        self.unnamed += 1
        return solve

    def repeat(self, iterations: int, part: str = "") -> OpenSolve:
        """Take a program's line for the solve that QUDA has just printed, or else for a new solve."""
        solve = self.last
        if solve and solve.awaits_caller:
            solve.awaits_caller = False
            return solve
        if iterations < 0:
            return self.begin(0, False, part)
        return self.begin(iterations, not self.gave_up, part)

    def name(self, owner: Owner) -> None:
        """Give this monomial and phase to all solves that have none yet."""
        while self.unnamed:
            self.held[-self.unnamed].owner = owner
            self.unnamed -= 1

    def name_last(self, owner: Owner) -> None:
        self.held[-1].owner, self.unnamed = owner, 0

    def withdraw(self, count: int) -> None:
        """Take back the last solves, which have turned out to be part of another solve or of a set-up."""
        del self.held[len(self.held) - count :]
        self.last = self.held[-1] if self.held else None
        self.unnamed -= count

    def fail_last(self) -> None:
        if self.last:
            self.last.fail()

    def fail_and_retry(self) -> None:
        """The last solve has failed, and the next one is a second attempt at it."""
        self.fail_last()
        self._retries_once = True

    def verify_relative(self, residual: float) -> None:
        """Note the calling program's own relative residual for the last solve."""
        self.verify(residual * residual)
        if residual >= 1:
            self.fail_last()

    def verify(self, residue: float) -> None:
        """Note the squared residue that the calling program has computed for the last solve."""
        if solve := self.last:
            details = solve.details = solve.details or Details()
            details.check = (max(residue, details.check[0]) if details.check else residue, solve.target)
            if not math.isfinite(residue):
                solve.fail()

    def step(self, iteration: int, residual: float, right_hand_side: int = 0) -> None:
        if self._step_count < MOST_HISTORY_POINTS and right_hand_side < _MOST_RIGHT_HAND_SIDES:
            if iteration == 0 or right_hand_side not in self.steps:
                self.steps[right_hand_side] = History([], [])
            self.steps[right_hand_side].iterations.append(iteration)
            self.steps[right_hand_side].residuals.append(residual)
            self._step_count += 1

    def measure(self, quantity: str, value: float) -> None:
        if self.trajectory != NO_TRAJECTORY:
            self.run.curves[quantity, ""].add(self.trajectory, value)

    def note_input(self, name: str, value: object) -> None:
        if len(values := self.run.printed.setdefault(name, set())) < _MOST_VALUES:
            values.add(value)

    def note(self, remark: str) -> None:
        remark = f"in {self.run.path}, {remark}"
        if remark not in self.run.notes and len(self.run.notes) < _MOST_VALUES:
            self.run.notes.append(remark)

    def not_understood(self, line: str, is_failure: bool = False) -> None:
        """A line looks like a solver's, but no dialect reads it. If it tells of a failure, that counts."""
        self.run.unread_lines += 1
        self.run.first_unread_line = self.run.first_unread_line or _tidy(line)
        if is_failure:
            self.run.add(Solve([(UNREAD_FAILURE, 0, False)], self.trajectory))

    def abort(self, message: str) -> None:
        """Note an error that always ends the program. Any solves after it are output that was buffered."""
        self.run.error = self.run.error or _tidy(message)

    def error(self, message: str) -> None:
        """Note an error that counts unless the program goes on to another solve or trajectory."""
        if not self._error_stands():
            self._error = (_tidy(message), self.last, self.trajectory)

    def wrapped(self, start: str, if_whole: Callable[[str], object] | None = None) -> None:
        """Read this line again with the next, in case a terminal or a web page has wrapped it."""

        def join(line: str) -> str:
            if not _OWN_LINE.search(line) and len(start) < _LONGEST_WRAPPED:
                return start + line
            if if_whole:
                if_whole(start)
            return line

        self.follow = join

    def release(self, count: int) -> None:
        """Add the oldest solves that are held to the run."""
        solves, limits = self.held[:count], self.limits
        for solve in solves:
            if solve.shifts is not None:
                solve.list_shifts()
            elif limits and not solve.judged and solve.iterations >= limits.get(solve.owner, math.inf):
                solve.fail()
        self.run.add(*solves)
        del self.held[:count]
        self.unnamed = min(self.unnamed, len(self.held))

    def finish(self) -> Run:
        if self._error and self._error_stands():
            self.abort(self._error[0])
        elif self._error and not self.run.error:
            self.run.notes.append(f"{self.run.path} goes on after an error: {self._error[0]}")
        unnamed = self.unnamed
        if not self.names_follow or unnamed > _MOST_NAMELESS:
            unnamed = int(unnamed > 0 and self.held[-1].parts == [ABORTED])
        self.release(len(self.held) - unnamed)
        for solve in self.held:
            solve.list_shifts()
            self.run.nameless.append(solve)
        return self.run

    def _error_stands(self) -> bool:
        return self._error is not None and self._error[1] is self.last and self._error[2] == self.trajectory


def _tidy(message: str) -> str:
    return " ".join(message.split())[:_LONGEST_ERROR]
