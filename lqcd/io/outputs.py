"""The one rule for the files that a command writes, which it applies before it does any work.

An output never replaces a file that the command reads, or another of its outputs, by whatever path or link
it is named. Without --force it also never replaces a gauge field, or a file of another kind than its own.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from lqcd.errors import InputError
from lqcd.files import require_writable
from lqcd.geometry.world import ALONE, World
from lqcd.io import lime, npy, open_gauge
from lqcd.io.sites import reading

_SIGNATURE_BYTES = 1024
_LARGEST_JSON_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Kind:
    """A kind of file, which is known by its content and never by its name."""

    name: str
    """As it stands in a message, such as "an HTML page"."""
    may_replace: Callable[[BinaryIO], bool]
    """Whether an output of this kind may replace the open file without --force."""


@dataclass(frozen=True)
class Output:
    flag: str
    """The flag or argument by which the user named it."""
    path: Path | None
    """None if the user did not ask for this output."""
    kind: Kind


def beginning_with(name: str, pattern: bytes) -> Kind:
    """The files whose first bytes match a regular expression."""
    return Kind(name, lambda file: bool(re.match(pattern, file.read(_SIGNATURE_BYTES), re.DOTALL)))


def json_with_keys(name: str, *keys: str) -> Kind:
    """The files that hold a JSON object with all these keys."""

    def has_the_keys(file: BinaryIO) -> bool:
        document = json.loads(file.read(_LARGEST_JSON_BYTES))
        return isinstance(document, dict) and document.keys() >= set(keys)

    return Kind(name, has_the_keys)


def _lime_beginning_with(name: str, record_type: str) -> Kind:
    return Kind(name, lambda file: lime.list_records(file)[0].type == record_type)


GAUGE_FIELD = Kind("a gauge field", lambda file: False)
SPINOR_ARRAY = Kind("a .npy file of spinors", npy.holds_spinors)
PROPAGATOR = _lime_beginning_with("a propagator", "propagator-type")
MULTIGRID_SETUP = _lime_beginning_with("a multigrid set-up", "lqcd-multigrid")
HTML = beginning_with("an HTML page", rb"(?i)\s*<!doctype html")
JUNIT_XML = beginning_with("a JUnit report", rb"(<\?xml[^>]*>)?\s*<testsuites?\b")
# A PDF counts only with the second line that Matplotlib writes, so that a plot never replaces a paper.
PLOT = beginning_with("a plot", rb"\x89PNG|<\?xml.*<svg\b|%PDF-[\d.]+\n%\xac\xdc \xab\xba")


def plot_output(path: Path | None) -> Output:
    """The output of a flag --plot, whose ending chooses the format."""
    if path is not None and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError("--plot must end in .png, .svg, .pdf")
    return Output("--plot", path, PLOT)


def check_outputs(
    outputs: Iterable[Output], reads: Iterable[Path | None], force: bool, world: World = ALONE
) -> None:
    """Raise InputError if an output cannot be written, or would break the rule. Collective.

    A folder among `reads` stands for all the files in it, except those of the output's own kind. So a
    report on a folder can be written into that folder, and written again.
    """
    wanted = [(output.flag, output.path, output.kind) for output in outputs if output.path is not None]
    inputs = [path for path in reads if path is not None]
    if force and not wanted:
        raise InputError("--force applies only when a file is to be written")

    def check_all() -> None:
        for place, (flag, path, kind) in enumerate(wanted):
            require_writable(path)
            for other_flag, other, _ in wanted[:place]:
                if _same_file(path, other):
                    raise InputError(f"{other_flag} {other} and {flag} {path} are the same file")
            _check_what_it_replaces(flag, path, kind, inputs, force)

    world.on_root(check_all)


def _check_what_it_replaces(flag: str, path: Path, kind: Kind, inputs: list[Path], force: bool) -> None:
    is_other_kind = path.exists() and path.stat().st_size > 0 and not _may_replace(kind, path)
    if is_other_kind:
        inputs = [*inputs, *(file for folder in inputs if folder.is_dir() for file in folder.rglob("*"))]
    for read in inputs:
        if _same_file(path, read):
            raise InputError(f"{flag} {path} would overwrite {read}, which this command reads")
    if is_other_kind and not force:
        what = "a gauge field" if _is_gauge_field(path) else f"a file that does not look like {kind.name}"
        raise InputError(f"{flag} {path} would overwrite {what}: choose another name, or add --force")


def _same_file(one: Path, other: Path) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def _may_replace(kind: Kind, path: Path) -> bool:
    try:
        with reading(path) as file:
            return kind.may_replace(file)
    except (ValueError, RecursionError):  # an InputError is a ValueError too
        return False


def _is_gauge_field(path: Path) -> bool:
    try:
        open_gauge(path)
    except InputError:
        return False
    return True
