"""The record of a solve on disk: reading one, and adding one to a history folder."""

import json
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.files import strict_json, write_text

FORMAT = 1

_LARGEST_BYTES = 64 * 2**20

# A layout is a type, a list of one layout, or a table of layouts in which "?" marks a key that may be
# null or absent. Only what readers rely on is listed, so that a format can gain keys.
OUTCOME_LAYOUT: dict[str, Any] = {
    "converged": bool,
    "iterations": int,
    "true_residual?": float,
    "seconds?": float,
    "shifts?": [{"shift": float, "converged": bool, "iterations": int, "refinement_iterations": int}],
    "history?": {
        "iterations": [int],
        "residuals": [float | None],
        "updates?": [{"iteration": int, "residual?": float}],
    },
}
SETTING_LAYOUT: dict[str, Any] = {"inputs": dict, "code?": dict, "environment?": dict}
_LAYOUT = OUTCOME_LAYOUT | SETTING_LAYOUT | {"created?": str, "lattice?": [int]}


def read_record(path: Path) -> dict[str, Any]:
    """The record in a file, as `lqcd-solve --json` printed it."""
    return read_document(path, "record", FORMAT, _LAYOUT)


def add_record(folder: Path, record: Mapping[str, Any]) -> Path:
    """Add a record to a history folder, in which names sort by time. Many jobs may do so at once."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot add a record to {folder}: it is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    # A random suffix needs no lock, which the file systems of clusters often lack.
    path = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{uuid.uuid4().hex[:12]}.json"
    write_text(path, strict_json(dict(record)) + "\n")
    return path


def read_document(path: Path, kind: str, newest: int, layout: Mapping[str, Any]) -> dict[str, Any]:
    """A JSON object that has a `format` of at most `newest`, and the keys of `layout`."""
    with Path(path).open("rb") as file:
        content = file.read(_LARGEST_BYTES + 1)
    if len(content) > _LARGEST_BYTES:
        raise InputError(f"{path} is not a {kind}: it is larger than {_LARGEST_BYTES >> 20} MiB")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or not a {kind}: it is not JSON ({error})") from None
    require_format(document, str(path), kind, newest)
    require_layout(document, layout, f"{path} is damaged or not a {kind}")
    return document


def require_format(document: Any, origin: str, kind: str, newest: int) -> None:
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{origin} is not a {kind}: it has no format number")
    if version > newest:
        raise InputError(
            f"{origin} is a {kind} of format {version}, and this lqcd reads up to format {newest}: upgrade it"
        )


def require_layout(value: Any, layout: Any, complaint: str, where: str = "") -> None:
    if isinstance(layout, dict) and isinstance(value, dict):
        for marked, inner in layout.items():
            key = marked.removesuffix("?")
            if key == marked or value.get(key) is not None:
                require_layout(value.get(key), inner, complaint, f"{where}.{key}".lstrip("."))
    elif isinstance(layout, list) and isinstance(value, list):
        for item in value:
            require_layout(item, layout[0], complaint, where)
    elif isinstance(layout, dict | list) or not _has_type(value, layout):
        fault = "is missing" if value is None else f"cannot be {json.dumps(value)[:40]}"
        raise InputError(f"{complaint}: {where or 'its content'} {fault}")


def _has_type(value: Any, expected: Any) -> bool:
    if type(value) is int:  # every integer in these files is a count, and JSON may write 1.0 as 1
        return 0 <= value < 2**63 if expected is int else isinstance(0.0, expected) and abs(value) < 2**63
    return expected is bool if type(value) is bool else isinstance(value, expected)
