"""QUDA's own lines, from 2009 to October 2024, under whichever program calls it."""

import math
import re
from functools import lru_cache
from typing import Any

from lqcd.track.read.logs.dialect import COUNT, FLOAT, RESIDUAL_SLACK, WHOLE_NUMBER, Dialect, Rules
from lqcd.track.read.logs.state import LogState, OpenSolve
from lqcd.track.runs import PASS, refinement

_SUMMARY = re.compile(rf"Converge(?:nce at|d after)\s+{COUNT} (?:iterations, n = {COUNT})?")
_USUAL_SUMMARY = re.compile(
    rf"Convergence at {COUNT} iterations, L2 [^,]*+, true = ({FLOAT}) \(requested = ({FLOAT})\)$"
)
_ITERATED = re.compile(rf"iterated\s*=\s*{WHOLE_NUMBER}")
_TRUE = re.compile(rf"true(?:_r2)?\s*=\s*{WHOLE_NUMBER}")
_REQUESTED = re.compile(rf"\(requested\s*=\s*({FLOAT})\)")
_HEAVY_QUARK = re.compile(rf"\s*residual\s*=\s*{WHOLE_NUMBER}")
_SHIFT = re.compile(rf"shift={COUNT},\s*(?:{COUNT} iterations)?")
_REFINING = re.compile(rf"Refining shift {COUNT}(?:: L2 residual \S+ / |.* requested |[: ]){WHOLE_NUMBER}?")
_STEP = re.compile(rf"{COUNT} iterations,(?: n = {COUNT},)?[^|]*\|r\|/\|b\| = {WHOLE_NUMBER}")
_GAVE_UP = re.compile("Exceeded maximum iterations|solver exiting due to")
_ERROR = re.compile(r"(?:QUDA|MultiShiftCG|\([CG]PU\)): ERROR: |ERROR: (?:Solver appears|.*\(rank \d+, host)")

_BANNER = re.compile(r"QUDA (\d[\d.]*)(?: \(git (\S*?)(-dirty)?(?:-((?:sm_|gfx)\w+))?(-debug)?\)|\s*$)")
_ENVIRONMENT = re.compile(
    r"Using device \d+: (?P<device>.*\S)|CUDA Driver version = (?P<cuda_driver>\d+)"
    r"|CUDA Runtime version = (?P<cuda_runtime>\d+)|Graphic driver version = (?P<graphics_driver>\S+)"
)
# These entries of QUDA's parameter dump bear on convergence.
_PARAMETERS = (
    *("mu", "epsilon", "kappa", "csw", "pipeline", "maxiter", "inv_type", "cuda_prec_sloppy"),
    *("reliable_delta", "reliable_delta_refinement", "use_alternative_reliable", "max_res_increase"),
    *("max_res_increase_total", "solution_accumulator_pipeline", "use_sloppy_partial_accumulator"),
)
_PARAMETER = re.compile(rf"\b(\w+) = (-?{FLOAT})")
_REMARKS = re.compile(
    r"MG level|\d iterations, (?:n = \d+, )?(?:<r,r>|r2| ?=)|Shift \d+ converged after|CG +stat: "
)


class Quda(Dialect):
    solve_marks = ("Convergence at", "Converged after")
    known_lines = (_SUMMARY, _SHIFT, _STEP, _ERROR, _REMARKS)

    def __init__(self, log: LogState) -> None:
        super().__init__(log)
        self.refining: tuple[int, float, OpenSolve | None] | None = None
        """A shift, its target, and the solve that was last when its refinement began."""
        self.unchecked_shifts: set[int] = set()
        self.aborted: OpenSolve | None = None
        self.last_summary = ""
        self.eigcg: OpenSolve | None = None
        """The last solve of incremental eigCG."""
        self.eigcg_goes_on = False

    def rules(self) -> Rules:
        return {
            "ERROR: ": self.error,
            "last kernel called was": self.abort,
            "MG level": None,  # Set-up and coarse solves stop short on purpose.
            "|r|/|b|": self.step if self.log.histories else None,
            ":: Convergence at": self.any_summary,
            "Convergence at": self.summary,
            "Converged after": self.any_summary,
            "shift=": self.shift,
            "Refining shift": self.refine,
            "WARNING": self.warning,
            "QUDA warning": self.warning,
            "Using device": self.environment,
            " version = ": self.environment,
            "QUDA ": self.banner,
            " secs = ": None,  # This line comes with every solve, and holds no parameter.
            " = ": self.parameters,
        }

    def summary(self, line: str) -> None:
        if found := _USUAL_SUMMARY.search(line):
            iterations, true, requested = found.groups()
            target, self.last_summary = float(requested), line
            self.conclude(int(iterations), float(true) <= RESIDUAL_SLACK * target, target)
        else:
            self.any_summary(line)

    def any_summary(self, line: str, whole: bool = False) -> None:
        log, found = self.log, _SUMMARY.search(line)
        if not found:
            return
        if "Multi" in line and "after" in line:
            solve = log.begin(int(found[1]), not log.gave_up, PASS)
            solve.shifts, solve.awaits_caller, self.unchecked_shifts = {}, True, set()
        elif not whole and not line.rstrip().endswith(")"):
            log.wrapped(line, lambda start: self.any_summary(start, whole=True))
        elif "EigCG:: " in line or "cycle):: " in line:
            self.eigcg_cycle(line, int(found[1]))
        else:
            self.last_summary = line
            self.conclude(int(found[1]), *self.judge(line), int(found[2] or 0))

    def eigcg_cycle(self, line: str, iterations: int) -> None:
        """eigCG repeats its inner solver's summary, and in mixed precision takes several cycles."""
        log, inner = self.log, self.log.last
        converged, target = self.judge(line)
        if inner and inner is not self.eigcg and inner.awaits_caller and log.unnamed:
            iterations = inner.iterations
            log.withdraw(1)
        if self.eigcg and self.eigcg is log.last and self.eigcg_goes_on and self.eigcg.awaits_caller:
            self.eigcg.go_on(iterations, converged)
        else:
            self.conclude(iterations, converged, target)
        # In one precision there is a single cycle, and the two lines give the same true residual.
        self.eigcg = log.last
        self.eigcg_goes_on = not converged and _TRUE.findall(line) != _TRUE.findall(self.last_summary)

    def judge(self, line: str) -> tuple[bool, float]:
        """Whether the solve converged, and its target. QUDA prints "Convergence" at its limit too."""
        l2, _, heavy = line.partition("heavy-quark")
        residual, requested = _TRUE.search(l2) or _ITERATED.search(l2), _REQUESTED.search(l2)
        target = float(requested[1]) if requested else self.refining[1] if self.refining else 0.0
        tests = [(float(residual[1]), target)] if residual else []
        if (residual := _HEAVY_QUARK.match(heavy)) and (requested := _REQUESTED.search(heavy)):
            tests.append((float(residual[1]), float(requested[1])))
        if any(goal > 0 for _, goal in tests):
            return all(
                value <= RESIDUAL_SLACK * goal for value, goal in tests if goal > 0
            ), target or math.nan
        return not self.log.gave_up and all(value < 1 for value, _ in tests), math.nan

    def conclude(self, iterations: int, converged: bool, target: float, right_hand_side: int = 0) -> None:
        log, refining, part = self.log, self.refining, ""
        if refining:
            self.refining = None
            shift, _, solve = refining
            if solve is log.last and solve and solve.shifts is not None:
                solve.refined(shift, iterations, converged)
                solve.target, log.gave_up, log.steps = target * target, False, {}
                return
            if solve is log.last:  # An excerpt may show a refinement without its pass.
                part = refinement(shift)
        solve = log.begin(iterations, converged, part, right_hand_side)
        solve.awaits_caller = solve.judged = True
        solve.target = target * target

    def shift(self, line: str) -> None:
        found, solve = _SHIFT.search(line), self.log.last
        if found and solve and solve.shifts is not None:
            _, pass_iterations, pass_converged = solve.parts[0]
            stopped_early = found[2] is not None and int(found[2]) < pass_iterations
            true = _TRUE.search(line)
            sound = "nan" not in line and (not true or not 1 <= float(true[1]) < math.inf)
            solve.shifts[int(found[1])] = (0, sound and (pass_converged or stopped_early))
            if true:
                self.unchecked_shifts.discard(int(found[1]))
            else:
                self.unchecked_shifts.add(int(found[1]))
                self.log.wrapped(line)

    def refine(self, line: str) -> None:
        if found := _REFINING.search(line):
            solve = self.log.last
            self.refining = (int(found[1]), float(found[2] or 0), solve)
            if solve and solve.shifts is not None:
                solve.shifts[int(found[1])] = None

    def step(self, line: str) -> None:
        if found := _STEP.search(line):
            self.log.step(int(found[1]), float(found[3]), int(found[2] or 0))

    def warning(self, line: str) -> None:
        if _GAVE_UP.search(line):
            self.log.gave_up = True

    def error(self, line: str) -> None:
        if _ERROR.search(line):
            self.abort(line)

    def abort(self, line: str) -> None:
        """Any error ends the job, and the solve under way prints no count. Every rank says so."""
        self.log.abort(line)
        if not self.aborted or self.aborted is not self.log.last:
            self.conclude(0, False, math.nan)
            self.aborted = self.log.last

    def banner(self, line: str) -> None:
        if found := _BANNER.search(line):
            version, described, dirty, architecture, _ = found.groups()
            commit = re.search(r"(?:^|-)g?([0-9a-f]{7,40})$", described or "")
            code = self.log.run.code
            code.setdefault("quda_version", version)
            code.setdefault("quda_commit", commit and commit[1])
            code.setdefault("quda_dirty", bool(dirty) if commit else None)
            if architecture:
                self.log.run.environment.setdefault("architecture", architecture)

    def environment(self, line: str) -> None:
        if (found := _ENVIRONMENT.search(line)) and found.lastgroup:
            self.log.run.environment.setdefault(found.lastgroup, found[found.lastgroup])

    def parameters(self, line: str) -> None:
        """tmLQCD prints its couplings in the same form."""
        if line.partition(" = ")[0].rpartition(" ")[2] in _PARAMETERS:
            for name, value in _parameters(line):
                self.log.note_input(name, value)

    def finish(self) -> None:
        solve = self.log.last
        if self.log.unnamed and solve and solve.awaits_caller and solve.shifts:
            for shift in self.unchecked_shifts:
                if solve.shifts[shift] == (0, True):  # The job may have died before refining it.
                    solve.shifts[shift] = None


@lru_cache(maxsize=1024)
def _parameters(line: str) -> list[tuple[str, Any]]:
    return [(name, float(value)) for name, value in _PARAMETER.findall(line) if name in _PARAMETERS]
