"""A suite: problems for lqcd or for any other program, in a TOML file."""

import io
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from lqcd.errors import InputError
from lqcd.problems.problem import Problem
from lqcd.problems.settings import OPTION_PREFIX
from lqcd.records import DEEPEST, checked, read_bytes, require_format
from lqcd.tmlqcd.syntax import InputFile, read_input
from lqcd.track.judge.run_verdict import THRESHOLD, Criteria
from lqcd.track.read.logs import Reading
from lqcd.track.read.record_inputs import names_a_file
from lqcd.track.search.user_command import INPUT, Command

FORMAT = 1

_LARGEST_BYTES = 2**20
# tomllib's memory grows as the square of the dots in a key.
_DEEP_KEY = re.compile(
    rf"""(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{DEEPEST}}}""",
    re.M,
)


class _Suite(Struct):
    problems: dict[str, dict[str, Any]]
    common: dict[str, Any] = {}


class _Judging(Struct):
    threshold: float = THRESHOLD
    time_threshold: float | None = None


class _Running(Struct):
    run: str
    input: str | None = None
    timeout: float | None = None
    pattern: str | list[str] = []
    ignore: str | list[str] = []
    pairing: str = "auto"


class _Solving(Struct):
    set: dict[str, Any] = {}


@dataclass(frozen=True)
class Case:
    """A problem of a suite. It is a command, or flags of lqcd-solve whose gaps today's defaults fill."""

    name: str
    flags: dict[str, Any]
    criteria: Criteria
    command: Command | None = None
    input_file: InputFile | None = None
    folder: Path | None = None
    """The folder of the suite, in which the command runs."""

    def files(self) -> list[Path]:
        """The files that the problem reads. Of a command, only those that it names are known."""
        if not self.command:
            return list(Problem.resolve(self.flags).input_files)
        return self.command.files(self.folder or Path()) + ([self.input_file.path] if self.input_file else [])

    def judged_by(self, threshold: float | None, time_threshold: float | None) -> "Case":
        given = {"threshold": threshold, "time_threshold": time_threshold}
        changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        return replace(self, criteria=replace(self.criteria, **changes))


def default_suite() -> Path:
    """runs/suite.toml in the working folder, or else in the checkout that holds this code."""
    for root in (Path(), Path(__file__).parents[3]):
        if (path := root / "runs" / "suite.toml").is_file():
            return path
    raise InputError("there is no runs/suite.toml here: run in a checkout of lqcd, or name a suite")


def read_suite(path: Path, only: Collection[str] = ()) -> list[Case]:
    document = _read_toml(path)
    require_format(document, str(path), "suite", FORMAT)
    if strays := sorted(document.keys() - {"format", "common", "problems"}):
        raise InputError(f"{path}: {strays[0]} belongs under [common] or [problems.NAME]")
    suite = checked(document, _Suite, f"{path} is not a suite")
    if not suite.problems:
        raise InputError(f"{path} has no problems")
    if missing := sorted(set(only) - suite.problems.keys()):
        raise InputError(f"{path} has no problem {missing[0]!r}; it has {', '.join(suite.problems)}")
    cases = []
    for name in (name for name in suite.problems if not only or name in only):
        try:
            cases.append(_case(name, _spelled(suite.common), _spelled(suite.problems[name]), path.parent))
        except InputError as error:
            raise InputError(f"{path}, problem {name}: {error}") from None
    return cases


def _read_toml(path: Path) -> dict[str, Any]:
    content = io.BytesIO(read_bytes(path, "suite", _LARGEST_BYTES))
    text = io.TextIOWrapper(content, "utf-8-sig", "replace").read()
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # Text that was copied from a web page has these.
    too_deep = InputError(f"{path} is not a suite: it is nested more than {DEEPEST} deep")
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        reason = "it is not UTF-8 text" if "\0" in text else error
        raise InputError(f"{path} is not a suite: {reason}") from None


def _spelled(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _case(name: str, common: dict[str, Any], own: dict[str, Any], folder: Path) -> Case:
    """[common] may hold the settings of both kinds of problem, and each takes its own."""
    table = common | own
    judging = checked(table, _Judging, "a threshold is wrong")
    criteria = Criteria(judging.threshold, judging.time_threshold)
    if "run" in table:
        if strays := sorted(own.keys() - {*_Judging.__struct_fields__, *_Running.__struct_fields__}):
            raise InputError(f"{strays[0]} does not apply to a command")
        return _command_case(name, checked(table, _Running, "a setting is wrong"), criteria, folder)
    if strays := sorted(own.keys() & _Running.__struct_fields__):
        raise InputError(f"{strays[0]} applies only to a command, and this problem has no run")
    others = {*_Judging.__struct_fields__, *_Solving.__struct_fields__, *_Running.__struct_fields__}
    flags = {key: value for key, value in table.items() if key not in others}
    # Common options belong to the common solver.
    same_solver = table.get("solver") == common.get("solver") or "solver" not in common
    for each in (common, own) if same_solver else (own,):
        flags |= _options(checked(each, _Solving, "a setting is wrong").set, OPTION_PREFIX)
    for key, value in flags.items():
        if names_a_file(key, value):
            flags[key] = str((folder / value).absolute())
    Problem.resolve(flags)
    return Case(name, flags, criteria)


def _options(table: Mapping[str, Any], start: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _options(value, f"{start}{key}.") if isinstance(value, dict) else [(start + key, value)]


def _command_case(name: str, running: _Running, criteria: Criteria, folder: Path) -> Case:
    if INPUT in running.run and running.input is None:
        raise InputError(f"its command has {INPUT}, so it needs an input")
    patterns, ignore = (
        [each] if isinstance(each, str) else each for each in (running.pattern, running.ignore)
    )
    command = Command(running.run, running.timeout, Reading(patterns, ignore))
    input_file = None if running.input is None else read_input((folder / running.input).absolute())
    return Case(name, {}, replace(criteria, pairing=running.pairing), command, input_file, folder)
