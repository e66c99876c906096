"""Reading the solves out of a QUDA or tmLQCD log, in one pass and in bounded memory."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.track.model import MOST_HISTORY_POINTS, NO_TRAJECTORY, PASS, Run, Solve, refinement

# QUDA stops on the iterated residual, so a healthy solve's true one can be a little above the target.
RESIDUAL_SLACK = 1.05

_CHUNK_CHARACTERS = 2**22
_LONGEST_LINE = 4096
_LONGEST_WRAPPED = 1000
_MOST_HELD = 256
_MOST_VALUES = 64
_UNNAMED = ("", "")

_COUNT = r"(\d{1,9})"
_FLOAT = r"\d+(?:\.\d*)?(?:e[-+]?\d+)?"
# A number that a killed job cut short has neither a whole exponent nor punctuation after it.
_RESIDUAL = rf"(\d\.\d+e[-+]\d\d+|-?nan|inf|{_FLOAT}(?=[,)]| ?\())"
_SUMMARY = re.compile(rf"Converge(?:nce at|d after)\s+{_COUNT} ")
_WHOLE_SUMMARY = re.compile(rf"true = ({_FLOAT}|-?nan|inf) \(requested = ({_FLOAT})\)\s*$")
_ITERATED = re.compile(rf"iterated\s*=\s*{_RESIDUAL}")
_TRUE = re.compile(rf"true(?:_r2)?\s*=\s*{_RESIDUAL}")
_REQUESTED = re.compile(rf"\(requested\s*=\s*({_FLOAT})\)")
_HEAVY_QUARK = re.compile(rf"\s*residual\s*=\s*{_RESIDUAL}")
_SHIFT = re.compile(rf"shift={_COUNT},\s*(?:{_COUNT} iterations)?")
_REFINING = re.compile(rf"Refining shift {_COUNT}(?:: L2 residual \S+ / |.* requested |[: ]){_RESIDUAL}?")
_DONE = re.compile(rf"one:\s+(-?\d{{1,9}}) (?:iter / ({_FLOAT}) s)?")
_CHECK = re.compile(rf"Inversion done in (-?\d{{1,9}}) iterations, squared residue = {_RESIDUAL}?")
_NATIVE = re.compile(rf": iter: (-?\d{{1,9}}) (?:eps_sq: \S+ (?:t/s: {_RESIDUAL}|({_FLOAT}) t/s))?")
_STEP = re.compile(rf"{_COUNT} iterations,.*\|r\|/\|b\| = {_RESIDUAL}")
_TIMER = re.compile(rf"Time for (\S+)\s+({_FLOAT})\s*s\s*level:\s*\d+\s*proc_id:\s*(\d+)\s*(/.*)")
_MONOMIAL = re.compile(r"/[^/]*/(.+?):(\w+)(/|$)")
_TRAJECTORY = re.compile(rf"Starting trajectory no {_COUNT}")
_GAVE_UP = re.compile("Exceeded maximum iterations|solver exiting due to")
_OWN_LINE = re.compile(r"#|^\s*\d+:|CG|QUDA|WARNING|ERROR|Done:|Conver|shift=|Refining|^$")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")

_QUDA_BANNER = re.compile(r"QUDA (\d[\d.]*)(?: \(git (\S*?)(-dirty)?(?:-((?:sm_|gfx)\w+))?(-debug)?\)|\s*$)")
_TMLQCD_BANNER = re.compile(r"Version (?:tmLQCD )?(\S+), commit (\w+)")
_ENVIRONMENT = re.compile(
    r"Using device \d+: (?P<device>.*\S)|CUDA Driver version = (?P<cuda_driver>\d+)"
    r"|CUDA Runtime version = (?P<cuda_runtime>\d+)|Graphic driver version = (?P<graphics_driver>\S+)"
    r"|The local lattice size is (?P<local_lattice>.*\S)"
)
_PRINTED_CHOICE = re.compile(
    r"Using (?:(?P<sloppy_precision>\w+) prec\. as sloppy|(?P<refinement_precision>\S+) refinement in)"
    r"|The lattice size is (?P<lattice>.*\S)"
)
# The couplings that tmLQCD prints, and the parameters in QUDA's dump that bear on convergence.
_PRINTED_NAMES = {
    *("mu", "epsilon", "kappa", "csw", "pipeline", "maxiter", "inv_type", "cuda_prec_sloppy"),
    *("reliable_delta", "reliable_delta_refinement", "use_alternative_reliable", "max_res_increase"),
    *("max_res_increase_total", "solution_accumulator_pipeline", "use_sloppy_partial_accumulator"),
}
_PRINTED_NUMBER = re.compile(rf"\b(\w+) = (-?{_FLOAT})")


def read_log(
    path: Path,
    limits: Mapping[tuple[str, str], int] | None = None,
    histories: bool = False,
    progress: Callable[[int], object] = lambda characters: None,
) -> Run:
    """`limits` gives MaxSolverIterations by monomial and phase, for solvers that print no residual."""
    reader = _Reader(Run(path, "log"), limits or {}, histories)
    for lines in _batches(path, progress):
        reader.read(lines)
    return reader.finish()


def _batches(path: Path, progress: Callable[[int], object]) -> Iterator[list[str]]:
    rest = ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while chunk := file.read(_CHUNK_CHARACTERS):
            text = (rest + chunk).replace("\N{NO-BREAK SPACE}", " ")
            *lines, rest = (_COLOUR.sub("", text) if "\x1b" in text else text).split("\n")
            rest = rest[:_LONGEST_LINE]
            yield lines
            progress(len(chunk))
    yield [rest, ""]


@dataclass(slots=True)
class _Held(Solve):
    """A solve about which more lines may come."""

    owner: tuple[str, str] | None = None
    judged: bool = False
    """Whether the log gives a residual for it."""
    awaits_done: bool = False
    awaits_check: bool = True
    shifts: dict[int, tuple[int, bool] | None] | None = None
    """Refinement iterations and convergence by shift, or None where the outcome is still to come."""


class _Reader:
    def __init__(self, run: Run, limits: Mapping[tuple[str, str], int], histories: bool) -> None:
        self.run, self.limits, self.histories = run, limits, histories
        self.held: list[_Held] = []
        self.needs_name = False
        self.has_timers = False
        self.silent_owner: tuple[str, str] | None = None
        self.trajectory = NO_TRAJECTORY
        self.gave_up = False
        self.refining: tuple[int, float] | None = None
        self.unchecked_shifts: set[int] = set()
        self.steps: list[tuple[int, float]] = []
        self.wrapped = ""

    def read(self, lines: list[str]) -> None:
        # Substring tests, the commonest first, are several times faster than one pattern for all lines.
        for line in lines:
            if self.wrapped:
                line = self.unwrap(line)
            if "Time for" in line:
                self.has_timers = True
                if self.needs_name or ("Quda " in line and not (self.held and self.held[-1].awaits_done)):
                    self.timer(line)
            elif "MG level" in line:
                continue  # inner solves, which stop short on purpose
            elif "|r|/|b|" in line:
                if self.histories:
                    self.step(line)
            elif " done: " in line or "Done: " in line:
                self.done(line)
            elif "Converge" in line:
                self.summary(line)
            elif ": iter: " in line:
                self.native(line)
            elif "shift=" in line:
                self.shift(line)
            elif "res^2" not in line and "flopcount" not in line:
                self.rare(line[:_LONGEST_LINE])

    def unwrap(self, line: str) -> str:
        """Join the rest of a line that a terminal or a web page has wrapped."""
        start, self.wrapped = self.wrapped, ""
        if not _OWN_LINE.search(line) and len(start) < _LONGEST_WRAPPED:
            return start + line
        if "Converge" in start:
            self.summary(start, whole=True)
        return line

    def begin(self, part: str, iterations: int, converged: bool) -> _Held:
        if not self.needs_name or len(self.held) >= _MOST_HELD:
            self.release()
        solve = _Held([(part, iterations, converged)], math.nan, self.trajectory)
        if self.steps:
            solve.history = {
                "iterations": [iteration for iteration, _ in self.steps],
                "residuals": [residual for _, residual in self.steps],
            }
            self.steps = []
        self.held.append(solve)
        self.needs_name, self.gave_up, self.refining, self.silent_owner = True, False, None, None
        return solve

    def release(self) -> None:
        for solve in self.held:
            owner = solve.owner or _UNNAMED
            if solve.shifts is not None:
                _list_shifts(solve)
            elif self.limits and not solve.judged and solve.parts[0][1] >= self.limits.get(owner, math.inf):
                _fail(solve)
            self.run.add(owner[0], owner[1], solve)
        self.held.clear()

    def timer(self, line: str) -> None:
        """tmLQCD prints a timer when it stops, so the monomial's name comes after the solve."""
        found = _TIMER.search(line)
        if found and found[3] != "0":
            return
        owner = found and _owner(found[1], found[4])
        if not found or not owner:
            self.wrapped = line
            return
        around_solver = found[1].startswith("invert") and found[1].endswith("Quda")
        if around_solver and not (self.held and self.held[-1].awaits_done):
            self.silent_owner = owner  # QUDA is silent, and only tmLQCD's "solve done" will follow
        if self.needs_name:
            for solve in self.held:
                solve.owner = owner
            if around_solver and self.held[-1].awaits_done:
                self.held[-1].seconds = float(found[2])
            self.needs_name = False

    def summary(self, line: str, whole: bool = False) -> None:
        found = _SUMMARY.search(line)
        if not found:
            return
        self.refuse_columns(line, "Converge")
        iterations = int(found[1])
        if "Multi" in line and "after" in line:
            solve = self.begin(PASS, iterations, not self.gave_up)
            solve.shifts, solve.awaits_done, self.unchecked_shifts = {}, True, set()
            return
        if usual := _WHOLE_SUMMARY.search(line, found.end()):
            converged = float(usual[1]) <= RESIDUAL_SLACK * float(usual[2])
        elif whole or line.rstrip().endswith(")"):
            converged = self.judge(line)
        else:
            self.wrapped = line
            return
        self.conclude(iterations, converged)

    def judge(self, line: str) -> bool:
        """QUDA prints "Convergence" after the iteration limit too, so go by the residuals."""
        l2, _, heavy = line.partition("heavy-quark")
        residual, requested = _TRUE.search(l2) or _ITERATED.search(l2), _REQUESTED.search(l2)
        target = float(requested[1]) if requested else self.refining[1] if self.refining else 0.0
        tests = [(float(residual[1]), target)] if residual else []
        if (residual := _HEAVY_QUARK.match(heavy)) and (requested := _REQUESTED.search(heavy)):
            tests.append((float(residual[1]), float(requested[1])))
        if any(target > 0 for _, target in tests):
            return all(value <= RESIDUAL_SLACK * target for value, target in tests if target > 0)
        return not self.gave_up and all(value < 1 for value, _ in tests)

    def conclude(self, iterations: int, converged: bool) -> None:
        shifts = self.held[-1].shifts if self.held else None
        if self.refining and shifts is not None:
            shifts[self.refining[0]] = (iterations, converged)
            # The refinements decide now, even if the pass ran into its limit.
            self.held[-1].parts[0] = (PASS, self.held[-1].parts[0][1], True)
            self.gave_up, self.refining, self.steps = False, None, []
        else:  # an excerpt may show a refinement without its pass
            solve = self.begin(refinement(self.refining[0]) if self.refining else "", iterations, converged)
            solve.awaits_done = solve.judged = True

    def shift(self, line: str) -> None:
        found = _SHIFT.search(line)
        if found and self.held and (shifts := self.held[-1].shifts) is not None:
            _, pass_iterations, pass_converged = self.held[-1].parts[0]
            stopped_early = found[2] is not None and int(found[2]) < pass_iterations
            true = _TRUE.search(line)
            sound = "nan" not in line and (not true or not 1 <= float(true[1]) < math.inf)
            shifts[int(found[1])] = (0, sound and (pass_converged or stopped_early))
            if true:
                self.unchecked_shifts.discard(int(found[1]))
            else:
                self.unchecked_shifts.add(int(found[1]))
                self.wrapped = line

    def done(self, line: str) -> None:
        """tmLQCD's own line for a QUDA solve. It adds only the time, unless QUDA was silent."""
        found = _DONE.search(line)
        if not found:
            return
        self.refuse_columns(line, "one: ")
        if self.held and self.held[-1].awaits_done:
            solve = self.held[-1]
            solve.awaits_done = False
        else:
            owner = self.silent_owner
            solve = self.count_only(int(found[1]))
            if owner:
                solve.owner, self.needs_name = owner, False
        if found[2]:
            solve.seconds = float(found[2])

    def native(self, line: str) -> None:
        if found := _NATIVE.search(line):
            self.refuse_columns(line, ": iter: ")
            solve = self.count_only(int(found[1]), PASS if "shifts)" in line else "")
            solve.seconds = float(found[2] or found[3] or "nan")

    def count_only(self, iterations: int, part: str = "") -> _Held:
        return self.begin(part, max(iterations, 0), iterations >= 0 and not self.gave_up)

    def step(self, line: str) -> None:
        room = MOST_HISTORY_POINTS - self.run.history_points - len(self.steps)
        if room > 0 and (found := _STEP.search(line[:_LONGEST_LINE])):
            self.steps.append((int(found[1]), float(found[2])))

    def rare(self, line: str) -> None:
        if "Refining shift" in line:
            if found := _REFINING.search(line):
                self.refining = (int(found[1]), float(found[2] or 0))
                if self.held and self.held[-1].shifts is not None:
                    self.held[-1].shifts[self.refining[0]] = None
        elif "Starting trajectory" in line:
            if found := _TRAJECTORY.search(line):
                self.trajectory = int(found[1])
        elif "Inversion done" in line:
            self.check(line)
        elif "WARNING" in line or "warning" in line:
            self.gave_up = self.gave_up or _GAVE_UP.search(line) is not None
        elif "appears to have diverged" in line:
            if not self.held or not self.needs_name or self.held[-1].parts[0][1:] != (0, False):
                self.conclude(0, False)  # every rank prints this, and QUDA aborts without a count
        elif (
            "QUDA " in line
            or "Using " in line
            or "ersion " in line
            or "size is" in line
            or (" = " in line and line.partition(" = ")[0].rpartition(" ")[2] in _PRINTED_NAMES)
        ):
            for group, name, value in _facts(line):
                if group != "printed":
                    getattr(self.run, group).setdefault(name, value)
                elif len(values := self.run.printed.setdefault(name, set())) < _MOST_VALUES:
                    values.add(value)

    def check(self, line: str) -> None:
        """The last word on a propagator, whichever solver computed it."""
        if found := _CHECK.search(line):
            if not (self.held and self.held[-1].awaits_check):
                self.count_only(int(found[1]))
            self.held[-1].awaits_check = False
            if int(found[1]) < 0 or not math.isfinite(float(found[2] or 0)):
                _fail(self.held[-1])

    def refuse_columns(self, line: str, mark: str) -> None:
        if line.count(mark) > 1:
            raise InputError(
                f"{self.run.path} has two solves on one line, as from diff -y: save each column as a file"
            )

    def finish(self) -> Run:
        if self.needs_name and self.held[-1].awaits_done and (shifts := self.held[-1].shifts):
            for shift in self.unchecked_shifts:
                if shifts[shift] == (0, True):  # the job may have died before refining it
                    shifts[shift] = None
        if self.needs_name and self.has_timers and len(self.held) == 1:
            self.run.nameless = _list_shifts(self.held.pop())
        self.release()
        return self.run


def _fail(solve: Solve) -> None:
    part, iterations, _ = solve.parts[0]
    solve.parts[0] = (part, iterations, False)


def _list_shifts(solve: _Held) -> _Held:
    for shift, outcome in (solve.shifts or {}).items():
        if outcome:
            solve.parts.append((refinement(shift), *outcome))
    return solve


@lru_cache(maxsize=4096)
def _owner(timer: str, path: str) -> tuple[str, str] | None:
    """The monomial and phase in a timer's path, or None if the line ends before they do."""
    path = path[:_LONGEST_LINE].rstrip()
    if found := _MONOMIAL.match(path):
        monomial, function, more = found.groups()
        if not more and function != timer:
            return None
        phase = function.rpartition("_")[2]
        return monomial, phase if phase in ("heatbath", "derivative", "acc") else function
    if ":" in path or not path.endswith(f"/{timer}"):
        return None
    callers = path.split("/")[2:-1]
    return (callers[0] if callers else "", "")


@lru_cache(maxsize=4096)
def _facts(line: str) -> list[tuple[str, str, Any]]:
    """What a line says of the code, the environment and the inputs."""
    if found := _QUDA_BANNER.search(line):
        version, described, dirty, architecture, _ = found.groups()
        commit = re.search(r"(?:^|-)g?([0-9a-f]{7,40})$", described or "")
        facts = [("code", "quda_version", version), ("code", "quda_commit", commit and commit[1])]
        facts.append(("code", "quda_dirty", bool(dirty) if commit else None))
        return facts + ([("environment", "architecture", architecture)] if architecture else [])
    if found := _TMLQCD_BANNER.search(line):
        return [("code", "tmlqcd_version", found[1]), ("code", "tmlqcd_commit", found[2])]
    for group, pattern in (("environment", _ENVIRONMENT), ("printed", _PRINTED_CHOICE)):
        if found := pattern.search(line):
            return [(group, name, value) for name, value in found.groupdict().items() if value]
    numbers = _PRINTED_NUMBER.findall(line)
    return [("printed", name, float(value)) for name, value in numbers if name in _PRINTED_NAMES]
