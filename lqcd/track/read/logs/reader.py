"""Splitting a log into lines, and handing each line to the dialects that know it."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.track.read.logs.chroma import Chroma
from lqcd.track.read.logs.crashes import Crashes
from lqcd.track.read.logs.ddalphaamg import DDalphaAMG
from lqcd.track.read.logs.dialect import Handler
from lqcd.track.read.logs.gpt import Gpt
from lqcd.track.read.logs.grid import Grid
from lqcd.track.read.logs.milc import Milc
from lqcd.track.read.logs.openqcd import OpenQcd
from lqcd.track.read.logs.patterns import Patterns
from lqcd.track.read.logs.quda import Quda
from lqcd.track.read.logs.state import LogState
from lqcd.track.read.logs.tmlqcd import Tmlqcd
from lqcd.track.read.logs.unknown import looks_like_a_solve, tells_of_a_failure
from lqcd.track.runs import Owner, Run

DIALECTS = (Quda, Tmlqcd, DDalphaAMG, Chroma, Grid, Milc, OpenQcd, Gpt, Crashes)

_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CHUNK_CHARACTERS = 2**16
_LONGEST_LINE = 4096
_LONGEST_SHAPE = 512
_MOST_SHAPES = 2**13
_NUMERALS = b"0123456789+-"
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


@dataclass(frozen=True)
class Reading:
    """How logs are to be read."""

    patterns: Sequence[str] = ()
    """Regular expressions for the lines of a program that has no dialect."""
    ignore: Sequence[str] = ()
    """Regular expressions for lines to pass over."""
    histories: bool = False
    progress: Callable[[int], object] = lambda size: None
    """It is called with the number of bytes that have been read since the last call."""

    def __post_init__(self) -> None:
        Patterns(self.patterns, self.ignore)


def read_log(path: Path, reading: Reading | None = None, limits: Mapping[Owner, int] | None = None) -> Run:
    """`limits` gives MaxSolverIterations by monomial and phase, for solvers that print no residual."""
    reading = reading or Reading()
    reader = _Reader(LogState(Run(path, "log"), limits or {}, reading.histories), reading)
    is_text = True
    for text in _whole_lines(path, reading.progress):
        is_text = is_text and "\N{REPLACEMENT CHARACTER}" not in text and "\0" not in text
        reader.read(text)
    run = reader.finish()
    if not is_text:
        run.is_text = False
        run.notes.append(f"parts of {path} are not UTF-8 text, and were passed over")
    return run


def _whole_lines(path: Path, progress: Callable[[int], object]) -> Iterator[str]:
    decompress, rest, position = _DECOMPRESSORS.get(path.suffix.lower()), "", 0
    with (
        path.open("rb") as stored,
        io.TextIOWrapper(decompress(stored) if decompress else stored, "utf-8-sig", "replace") as file,
    ):
        try:
            while chunk := file.read(_CHUNK_CHARACTERS):
                text, _, rest = (rest + chunk).rpartition("\n")
                rest = rest[:_LONGEST_LINE]
                if text:
                    yield text
                before, position = position, stored.tell() if decompress else position + len(chunk)
                progress(position - before)
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise InputError(f"{path} is damaged, or not a {path.suffix} file: {error}") from None
    yield rest + "\n"


class _Reader:
    """A log repeats a few shapes of line with other numbers, so the rules are searched once for each shape.

    A shape is a line without its digits and signs. So the number of dialects does not affect the speed.
    """

    def __init__(self, log: LogState, reading: Reading) -> None:
        self.log = log
        self.dialects = [dialect(log) for dialect in DIALECTS]
        self.rules = [dialect.rules() for dialect in self.dialects]
        self.solve_marks = [mark for dialect in DIALECTS for mark in dialect.solve_marks]
        self.patterns = Patterns(reading.patterns, reading.ignore)
        self.handlers: dict[bytes, Handler | None] = {}

    def read(self, text: str) -> None:
        text = text.replace("\N{NO-BREAK SPACE}", " ")
        if "\x1b" in text:
            text = _COLOUR.sub("", text)
        log, handlers, patterns = self.log, self.handlers, self.patterns or None
        for line, shape in zip(text.split("\n"), _shape(text).split(b"\n"), strict=True):
            if log.follow:
                follow, log.follow = log.follow, None
                line = follow(line)
                shape = _shape(line)
            if patterns and patterns.read(line[:_LONGEST_LINE], log):
                continue
            try:
                handler = handlers[shape]
            except KeyError:
                line = line[:_LONGEST_LINE]
                handler = self.learn(shape, line)
            if handler:
                handler(line)

    def learn(self, shape: bytes, line: str) -> Handler | None:
        if any(line.count(mark) > 1 for mark in self.solve_marks):
            raise InputError(
                f"{self.log.run.path} has two solves on one line, as from diff -y: save each column as a file"
            )
        found = [each for rules in self.rules if (each := _first_rule(rules, line))]
        if self.is_unknown(line):
            found.append(self.report_unknown)
        handler = None if not found else found[0] if len(found) == 1 else _all_of(found)
        if len(shape) <= _LONGEST_SHAPE and len(line) < _LONGEST_LINE:
            if len(self.handlers) == _MOST_SHAPES:
                self.handlers.clear()
            self.handlers[shape] = handler
        return handler

    @staticmethod
    def is_unknown(line: str) -> bool:
        known = (pattern.search(line) for dialect in DIALECTS for pattern in dialect.known_lines)
        return looks_like_a_solve(line) and not any(known)

    def report_unknown(self, line: str) -> None:
        if self.is_unknown(line):  # A line of the same shape may differ in the numbers that it lacks.
            self.log.not_understood(line, tells_of_a_failure(line))

    def finish(self) -> Run:
        for dialect in self.dialects:
            dialect.finish()
        return self.log.finish()


def _shape(text: str) -> bytes:
    return text.encode().translate(None, _NUMERALS)


def _first_rule(rules: Mapping[str, Handler | None], line: str) -> Handler | None:
    for text in rules:
        if text in line:
            return rules[text]
    return None


def _all_of(handlers: Sequence[Handler]) -> Handler:
    return lambda line: [handler(line) for handler in handlers]
