"""The record of a solve on disk: reading one, and adding one to a history folder."""

import json
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from lqcd.errors import InputError
from lqcd.files import require_writable, strict_json, write_text

FORMAT = 1
LARGEST_BYTES = 64 * 2**20
DEEPEST = 32

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]

Work = Annotated[float, Meta(ge=0, le=1e18)]

_Schema = TypeVar("_Schema")

# These schemas list only the keys that readers rely on, so that a format can gain keys and keep its number.


class Shift(Struct):
    shift: float
    converged: bool
    iterations: Count
    refinement_iterations: Count


class Mass(Struct):
    two_kappa_mu: float
    converged: bool
    iterations: Count
    applications: list[Count] | None = None
    work: Work | None = None
    seconds: float | None = None


class Update(Struct):
    iteration: Count
    residual: float | None = None


class History(Struct):
    iterations: list[Count]
    residuals: list[float | None]
    updates: list[Update] | None = None


class Outcome(Struct, kw_only=True):
    converged: bool
    iterations: Count
    applications: list[Count] | None = None
    work: Work | None = None
    true_residual: float | None = None
    seconds: float | None = None
    shifts: list[Shift] | None = None
    history: History | None = None
    notes: list[str] = []


class LoggedSolve(Struct, array_like=True):
    """One part of a solve in another program's log."""

    position: Count
    trajectory: int
    monomial: str
    phase: str
    part: str
    iterations: Count
    converged: bool
    seconds: float | None
    residue: float | None
    target: float | None


class Record(Outcome, kw_only=True):
    inputs: dict[str, Any]
    code: dict[str, Any] | None = None
    environment: dict[str, Any] | None = None
    created: str | None = None
    lattice: list[Count] | None = None
    masses: list[Mass] | None = None
    problem: str | None = None
    """The name that the solved problem has in its suite."""
    logged: list[LoggedSolve] | None = None
    """If the suite's problem is a command, the solves that were found in its output."""
    error: str | None = None


def read_record(path: Path) -> dict[str, Any]:
    """The record in a file, as `lqcd-solve --json` printed it."""
    return read_document(path, "record", FORMAT, Record)


def make_history_folder(folder: Path) -> None:
    """Create the folder if need be, and refuse one to which no record can be added."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot add a record to {folder}: it is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder / "record.json")


def add_record(folder: Path, record: Mapping[str, Any]) -> Path:
    """Add a record to a history folder, in which names sort by time. Many jobs may do so at once."""
    make_history_folder(folder)
    # A random suffix needs no lock, which the file systems of clusters often lack.
    path = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{uuid.uuid4().hex[:12]}.json"
    write_text(path, strict_json(dict(record)) + "\n")
    return path


def read_document(path: Path, kind: str, newest: int, schema: type) -> dict[str, Any]:
    """A JSON object whose `format` is at most `newest` and that fits `schema`. Other keys are kept."""
    content = read_bytes(path, kind, LARGEST_BYTES)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or not a {kind}: it is not JSON ({error})") from None
    require_format(document, str(path), kind, newest)
    checked(document, schema, f"{path} is damaged or not a {kind}")
    return document


def read_bytes(path: Path, kind: str, most: int) -> bytes:
    too_large = InputError(f"{path} is not a {kind}: it is larger than {most >> 20} MiB")
    if Path(path).stat().st_size > most:
        raise too_large
    with Path(path).open("rb") as file:
        content = file.read(most + 1)  # a pipe has no size
    if len(content) > most:
        raise too_large
    return content


def require_format(document: Any, origin: str, kind: str, newest: int) -> None:
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{origin} is not a {kind}: it has no format number, such as format = {newest}")
    if version > newest:
        raise InputError(
            f"{origin} is a {kind} of format {version}, and this lqcd reads up to format {newest}: upgrade it"
        )
    if _is_too_deep(document):
        raise InputError(f"{origin} is not a {kind}: it is nested more than {DEEPEST} deep")


def checked(value: Any, schema: type[_Schema], complaint: str) -> _Schema:
    try:
        return msgspec.convert(value, schema)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{complaint}: {error}") from None


def _is_too_deep(document: dict[str, Any]) -> bool:
    """The parser accepts nesting that would overflow the stack of the code that compares or prints it."""
    level: list[Any] = [document]
    for _ in range(DEEPEST):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [value for values in members for value in values if isinstance(value, dict | list)]
    return bool(level)
