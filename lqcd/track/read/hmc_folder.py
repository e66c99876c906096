"""Reading an output folder of lqcd-hmc."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from lqcd.errors import InputError
from lqcd.records import LARGEST_BYTES, Outcome, checked, read_document
from lqcd.tmlqcd.file_names import OUTPUT
from lqcd.track.read.logs import Reading
from lqcd.track.read.record_inputs import IMPLIED, method_name
from lqcd.track.read.records import add_solves, outcome_solve, set_provenance
from lqcd.track.runs import Run

FORMAT = 1
SOLVES = "solves.jsonl"
JUDGED_FILES = ("run.json", SOLVES, OUTPUT)
"""The files of a chain on which a verdict rests."""

_MOST_REFRESHES = 100
_Trajectory = Annotated[int, Meta(ge=0, lt=2**31)]
_Entry = TypeVar("_Entry")


class _Description(Struct):
    inputs: dict[str, Any]
    code: dict[str, Any] | None = None
    environment: dict[str, Any] | None = None


class _Solve(Outcome, kw_only=True):
    trajectory: _Trajectory
    monomial: str
    phase: str
    refreshes: Annotated[int, Meta(ge=0, le=_MOST_REFRESHES)] = 0


class _Force(Struct):
    trajectory: _Trajectory
    monomial: str
    average: float | None
    largest: float | None


def is_hmc_folder(path: Path) -> bool:
    return (path / SOLVES).exists() or ((path / "run.json").exists() and (path / OUTPUT).exists())


def read_hmc_folder(folder: Path, reading: Reading) -> Run:
    run = Run(folder, "hmc")
    document = read_document(folder / "run.json", "run description", FORMAT, _Description)
    set_provenance(run, _with_implied(document["inputs"]), document.get("code"), document.get("environment"))
    _read_solves(run, reading)
    if (folder / OUTPUT).exists():
        _read_rows(run)
    if not run.series and not run.curves:  # A pure gauge chain still has curves to draw.
        raise InputError(f"{folder} has no solves")
    if reading.histories and (folder / "forces.jsonl").exists():
        for force in _entries(run, "forces.jsonl", _Force, reading.progress):
            for name, value in (("average force", force.average), ("largest force", force.largest)):
                run.curves[name, force.monomial].add(force.trajectory, math.nan if value is None else value)
    return run


def read_tmlqcd_folder(folder: Path) -> Run:
    """tmLQCD prints its solves to its log, so its folder gives only the curves along the chain."""
    run = Run(folder, "hmc")
    _read_rows(run)
    if not run.curves:
        raise InputError(f"{folder / OUTPUT} has no rows")
    return run


def _with_implied(recorded: dict[str, Any]) -> dict[str, Any]:
    """run.json leaves out a solver that is CG and a spatial theta that is zero."""
    inputs = {name.lower(): value for name, value in recorded.items() if value is not None}
    solving = [name.rpartition(".")[0] for name in inputs if name.endswith(".maxsolveriterations")]
    solvers = {f"{monomial}.solver": IMPLIED["solver"] for monomial in solving}
    return solvers | dict.fromkeys(("thetax", "thetay", "thetaz"), 0.0) | inputs


def _read_solves(run: Run, reading: Reading) -> None:
    failed = None
    for entry in _entries(run, SOLVES, _Solve, reading.progress):
        # The shifts' values follow from the spectral range, so their numbers are what stays the same.
        shifts = range(len(entry.shifts or []))
        solve = outcome_solve(
            entry, _method(run.inputs or {}, entry.monomial, entry.phase), shifts, reading.histories
        )
        solve.trajectory, solve.owner = entry.trajectory, (entry.monomial, entry.phase)
        if solve.details:
            solve.details.refreshes = entry.refreshes
        failed = None if entry.converged else (solve.trajectory, solve.owner)
        add_solves(run, solve)
    if failed:  # A failed solve stops a chain, so it is an error if it is the last.
        run.error = f"trajectory {failed[0]}: a solve of {failed[1][0]} did not converge"


def _method(inputs: dict[str, Any], monomial: str, phase: str) -> str:
    own = inputs.get(f"{monomial.lower()}.hb_solver") if phase == "heatbath" else None
    return method_name(own or inputs.get(f"{monomial.lower()}.solver"))


def _read_rows(run: Run) -> None:
    for line in _lines(run.path / OUTPUT):
        with suppress(ValueError, msgspec.ValidationError):  # A header, a remark, or a row that was cut off.
            number, plaquette, dh, _ = line.split(maxsplit=3)
            trajectory = msgspec.convert(int(number), _Trajectory)
            for name, value in {"plaquette": float(plaquette), "dH": float(dh)}.items():
                run.curves[name, ""].add(trajectory, value)


def _entries(
    run: Run, name: str, schema: type[_Entry], progress: Callable[[int], object]
) -> Iterator[_Entry]:
    path = run.path / name
    lines = _lines(path)
    for number, line in enumerate(lines, 1):
        progress(len(line))
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            if any(later.strip() for later in lines):
                raise InputError(f"{path}, line {number} is damaged: it is not JSON") from None
            run.notes.append(f"the last line of {path} is cut off")
            return
        yield checked(entry, schema, f"{path}, line {number} is damaged")


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from iter(lambda: file.readline(LARGEST_BYTES), "")
