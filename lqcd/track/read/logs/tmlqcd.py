"""tmLQCD's lines: its solvers, its report on QUDA's, its residual checks, and the timers that name solves."""

import math
import re
from functools import lru_cache

from lqcd.track.read.logs.dialect import (
    COUNT,
    FLOAT,
    RESIDUAL_SLACK,
    SIGNED_COUNT,
    WHOLE_NUMBER,
    Dialect,
    Rules,
)
from lqcd.track.read.logs.state import LogState, OpenSolve
from lqcd.track.runs import PASS, Owner

# A propagator's squared residue is absolute and its target may be relative, to a source of at most this norm.
_LARGEST_SOURCE_NORM2 = 1e12

_DONE = re.compile(rf"one: ++{SIGNED_COUNT} (?:iter / ({FLOAT}) s|)")
_NATIVE = re.compile(rf": iter: {SIGNED_COUNT} (?:eps_sq: ({FLOAT}) (?:t/s: {WHOLE_NUMBER}|({FLOAT}) t/s))?")
_INVERSION = re.compile(rf"Inversion done in {SIGNED_COUNT} iterations, squared residue = {WHOLE_NUMBER}?")
_LAST_NUMBER = re.compile(rf"(?:norm:|residual:|res\.) {WHOLE_NUMBER}")
_SHIFT = re.compile(rf"check: shift {COUNT}")
_TIMER = re.compile(rf"Time for ([^ ]++) ++({FLOAT})")
_TIMER_PATH = re.compile(r"\s*s\s*level:\s*\d+\s*proc_id:\s*(\d+)\s*(/.*)")
_MONOMIAL = re.compile(r"/[^/]*/(.+?):(\w+)(/|$)")
_SET_UP = re.compile("MG_Preconditioner_Setup|MultigridQuda")
_TRAJECTORY = re.compile(rf"Starting trajectory no {COUNT}")
_BANNER = re.compile(r"Version (?:tmLQCD )?(\S+), commit (\w+)")
_CHOICE = re.compile(
    r"Using (?:(?P<sloppy_precision>\w+) prec\. as sloppy|(?P<refinement_precision>\S+) refinement in)"
    r"|The lattice size is (?P<lattice>.*\S)"
)
_REMARKS = re.compile(r"iterations: \d+ res\^2|MG did not converge")


class Tmlqcd(Dialect):
    solve_marks = (" solve done: ", "Done: ", ": iter: ")
    known_lines = (_DONE, _NATIVE, _INVERSION, _REMARKS)

    def __init__(self, log: LogState) -> None:
        super().__init__(log)
        self.silent_owner: Owner | None = None
        """The monomial and phase of a solve that has a timer but no summary from QUDA."""
        self.inverted: OpenSolve | None = None
        self.strict_target = math.nan
        self.worst_shift: tuple[OpenSolve, int, float] | None = None
        """The last multi-shift solve that was checked, its worst shift, and that shift's residue."""
        self.refused: OpenSolve | None = None
        """The propagator that failed the strict check, which every rank prints."""
        self.qphix_line = ""
        """QPhiX prints only its time. A count follows for a propagator, but not in the HMC."""

    def rules(self) -> Rules:
        return {
            "Time for invertQuda ": self.quda_timer,
            "Time for invertMultiShiftQuda ": self.quda_timer,
            "Time for invert_": self.inverter_timer,
            "Time for solve_": self.inverter_timer,
            "Time for": self.timer,
            " done: ": self.done,
            "Done: ": self.done,
            "shifts): iter: ": lambda line: self.native(line, PASS),
            ": iter: ": self.native,
            "Inversion done": self.inversion,
            " target residual: ": self.target,
            " residual check": self.residual_check,
            " exceeds target": self.strict_check_failed,
            "Reached precision larger": self.strict_check_failed,
            "QPHIX: Solver Time": self.qphix,
            "Starting trajectory": self.trajectory,
            "trying again": self.retry,
            "MG Preconditioner Setup": self.set_up,
            "FATAL ERROR": self.fatal,
            "(reported by node": self.fatal_origin,
            ", commit ": self.banner,
            "local lattice size is ": self.local_lattice,
            "Using ": self.choice,
            "lattice size is": self.choice,
        }

    def timer(self, line: str) -> None:
        """A timer is printed when it stops, so the monomial's name comes after the solve."""
        if self.log.unnamed:
            self.read_timer(line)
        else:
            self.log.names_follow = True

    def inverter_timer(self, line: str) -> None:
        self.log.retrying = False
        if self.log.unnamed:
            self.read_timer(line)

    def quda_timer(self, line: str) -> None:
        solve = self.log.last
        if found := self.read_timer(line):
            if solve and solve.awaits_caller:
                solve.seconds = float(found[1])
            else:  # QUDA was silent, so only tmLQCD's "solve done" will follow.
                self.silent_owner = found[0]

    def read_timer(self, line: str) -> tuple[Owner, str] | None:
        """Name the solves before this timer, and return their monomial and phase with the seconds."""
        log, found = self.log, _TIMER.search(line)
        log.names_follow = True
        place = found and _timer_owner(found[1], line[found.end() :])
        if not found or not place:
            log.wrapped(line)
            return None
        owner, is_set_up = place
        if not owner:
            return None
        if is_set_up:
            log.withdraw(log.unnamed)
        elif log.unnamed:
            log.name(owner)
        return owner, found[2]

    def done(self, line: str) -> None:
        """tmLQCD's line for a solve by QUDA adds only the time, unless QUDA printed nothing."""
        if found := _DONE.search(line):
            log = self.log
            iterations, seconds = found.groups()
            solve = log.repeat(int(iterations))
            if seconds:
                solve.seconds = float(seconds)
            if self.silent_owner:
                if not solve.judged and log.unnamed:
                    log.name_last(self.silent_owner)
                self.silent_owner = None
            if log.retrying and "Qp solve" not in line:  # "Qp solve" is the first of two solves.
                log.retrying = False

    def native(self, line: str, part: str = "") -> None:
        if found := _NATIVE.search(line):
            log = self.log
            count, target, seconds, shifted_seconds = found.groups()
            iterations = int(count)
            solve = (
                log.begin(iterations, not log.gave_up, part) if iterations >= 0 else log.begin(0, False, part)
            )
            if target:
                solve.target, solve.seconds = float(target), float(seconds or shifted_seconds)

    def inversion(self, line: str) -> None:
        """This line closes the solve for a propagator, whichever solver computed it."""
        if found := _INVERSION.search(line):
            iterations, solve, is_refused = int(found[1]), self.log.last, "rel_nrm" in line
            if is_refused and solve and solve is self.refused:
                return
            if not solve or solve is self.inverted or self.qphix_line:
                solve = self.log.begin(max(iterations, 0), not self.log.gave_up)
            self.inverted, self.qphix_line, solve.awaits_caller = solve, "", False
            if found[2]:
                self.verify(float(found[2]), _LARGEST_SOURCE_NORM2 * solve.target)
            if iterations < 0 or is_refused:
                solve.fail()
            self.refused = solve if is_refused else None

    def qphix(self, line: str) -> None:
        self.finish()
        self.qphix_line = line

    def target(self, line: str) -> None:
        if found := _LAST_NUMBER.search(line):
            self.strict_target = float(found[1])

    def residual_check(self, line: str) -> None:
        if (found := _LAST_NUMBER.search(line)) and (solve := self.log.last) and not self.qphix_line:
            target, self.strict_target = self.strict_target, math.nan
            most = RESIDUAL_SLACK**2 * target if target > 0 else _LARGEST_SOURCE_NORM2 * solve.target
            residue, worst = float(found[1]), self.worst_shift
            self.verify(residue, most)
            if shift := _SHIFT.search(line):
                if not worst or worst[0] is not solve or residue > worst[2] or math.isnan(residue):
                    self.worst_shift = (solve, int(shift[1]), residue)
                if residue > most > 0 or math.isnan(residue):
                    solve.fail_shift(int(shift[1]))

    def strict_check_failed(self, line: str) -> None:
        """All shifts share one bound, which is not printed. So the largest residue is at fault."""
        self.log.fail_last()
        if self.worst_shift and self.worst_shift[0] is self.log.last:
            self.worst_shift[0].fail_shift(self.worst_shift[1])

    def verify(self, residue: float, most: float) -> None:
        self.log.verify(residue)
        if residue > most > 0:
            self.log.fail_last()

    def trajectory(self, line: str) -> None:
        if found := _TRAJECTORY.search(line):
            self.log.trajectory, self.log.retrying = int(found[1]), False

    def retry(self, line: str) -> None:
        if "MG did not converge" in line:
            self.log.fail_last()
            self.log.retrying = True

    def set_up(self, line: str) -> None:
        if "Performing" in line or "Refreshing" in line:
            self.log.refreshed = True

    def fatal(self, line: str) -> None:
        if line.rstrip().endswith("FATAL ERROR"):
            self.log.abort("FATAL ERROR")

    def fatal_origin(self, origin: str) -> None:
        """The reason is on the next line."""

        def reason(line: str) -> str:
            if not line.strip():
                self.log.follow = reason
                return line
            if self.log.run.error in (None, "FATAL ERROR"):
                self.log.run.error = None
                self.log.abort(f"FATAL ERROR {origin} {line}")
            if "residu" in line.lower():
                self.strict_check_failed(line)
            return line

        self.log.follow = reason

    def banner(self, line: str) -> None:
        if found := _BANNER.search(line):
            self.log.run.code.setdefault("tmlqcd_version", found[1])
            self.log.run.code.setdefault("tmlqcd_commit", found[2])

    def local_lattice(self, line: str) -> None:
        self.log.run.environment.setdefault("local_lattice", line.partition(" size is ")[2].strip())

    def choice(self, line: str) -> None:
        if (found := _CHOICE.search(line)) and found.lastgroup:
            self.log.note_input(found.lastgroup, found[found.lastgroup])

    def finish(self) -> None:
        if self.qphix_line:
            self.log.not_understood(self.qphix_line)


@lru_cache(maxsize=1024)
def _timer_owner(timer: str, rest: str) -> tuple[Owner | None, bool] | None:
    """The monomial and phase (on rank 0 only), and whether a set-up was timed. None if the line is cut."""
    if not (found := _TIMER_PATH.match(rest)):
        return None
    path, is_set_up = found[2].rstrip(), _SET_UP.search(timer) is not None
    if found[1] != "0":
        return None, False
    if found := _MONOMIAL.match(path):
        monomial, function, more = found.groups()
        if not more and function != timer:
            return None
        phase = function.rpartition("_")[2]
        return (monomial, phase if phase in ("heatbath", "derivative", "acc") else function), is_set_up
    if ":" in path or not path.endswith(f"/{timer}"):
        return None
    callers = path.split("/")[2:-1]
    return (callers[0] if callers else "", ""), is_set_up
