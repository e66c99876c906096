"""Reading one version to be compared: a record, a folder of records, an lqcd-hmc folder, or a log."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lqcd.errors import InputError
from lqcd.records import read_record
from lqcd.tmlqcd.file_names import OUTPUT
from lqcd.tmlqcd.syntax import InputFile, read_input
from lqcd.track.read.hmc_folder import is_hmc_folder, read_hmc_folder, read_tmlqcd_folder
from lqcd.track.read.logs import Reading, read_log
from lqcd.track.read.records import record_run
from lqcd.track.read.tmlqcd_settings import flatten, iteration_limits
from lqcd.track.runs import Run

_LARGEST_RECORD_BY_CONTENT = 8 * 2**20


def read_versions(
    paths: Sequence[Path], input_paths: Sequence[Path | None], reading: Reading
) -> list[list[Run]]:
    """The runs in each path. `input_paths` has a tmLQCD input file, or None, for each."""
    files = [read_input(path) if path else None for path in input_paths]
    first = next(filter(None, files), None)
    versions = []
    for number, (path, file) in enumerate(zip(map(Path, paths), files, strict=True)):
        if not path.is_dir() and not _is_record(path):
            run = read_program_log(path, reading, file, first)
            # A later version may have died before its first solve, which is a verdict.
            if run.is_empty and not (number and run.error and run.is_text):
                raise InputError(f"{path} has no solves: {_why_empty(run)}")
            versions.append([run])
        elif file:
            raise InputError(f"{path} holds its own inputs: an input file goes only with a log")
        else:
            versions.append(_read_own(path, reading))
    return versions


def read_program_log(path: Path, reading: Reading, file: InputFile | None, like: InputFile | None) -> Run:
    """A log with the settings of its input file, whose blocks are named after those of `like`."""
    run = read_log(path, reading, iteration_limits(file) if file else None)
    run.inputs = flatten(file, like) if file else None
    return run


def _why_empty(run: Run) -> str:
    if run.path.is_file() and not run.path.stat().st_size:
        return "it is empty"
    if not run.is_text:
        return "it is not UTF-8 text. Save it as that; a compressed log must end in .gz, .bz2 or .xz"
    if run.error:
        return f"it ends in an error: {run.error}"
    if run.unread_lines:
        return f"lines such as {run.first_unread_line!r} are in no known dialect: use --pattern"
    return "it is neither a record nor a log in a known dialect, and --pattern can describe others"


def _read_own(path: Path, reading: Reading) -> list[Run]:
    if not path.is_dir():
        return [record_run(read_record(path), path, reading.histories)]
    if is_hmc_folder(path):
        return [read_hmc_folder(path, reading)]
    dated = []
    for member in sorted(path.glob("[!.]*.json")):
        record = read_record(member)
        dated.append((record.get("created") or "", record_run(record, member, reading.histories)))
    if not dated and (path / OUTPUT).exists():
        return [read_tmlqcd_folder(path)]
    if not dated:
        raise InputError(f"{path} has no solves: it holds no records (*.json) and no lqcd-hmc output")
    return [run for _, run in sorted(dated, key=lambda pair: pair[0])]


def _is_record(path: Path) -> bool:
    """A record is named *.json, or else is one JSON object with a format number."""
    if path.suffix.lower() == ".json":
        return True
    with suppress(ValueError, TypeError, RecursionError):
        is_small_file = path.is_file() and path.stat().st_size <= _LARGEST_RECORD_BY_CONTENT
        return is_small_file and "format" in json.loads(path.read_bytes())
    return False
