"""Reading the rows and the measurements of a chain, which lqcd and tmLQCD write in the same layout."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.records import read_bytes, read_document
from lqcd.tmlqcd.file_names import OUTPUT, measured_trajectory

Reals = NDArray[np.float64]

_LARGEST_BYTES = 256 * 2**20
_PP, _PA = 1, 2  # their codes in the first column of onlinemeas
_FLOW_COLUMNS = 9
_TIME, _T_SQUARED_ENERGY, _W = 1, 6, 7  # the columns t, tsqEsym and Wsym of gradflow


class Row(NamedTuple):
    trajectory: int
    plaquette: float
    exp_minus_dh: float
    accepted: int


class _Inputs(Struct):
    thermalisationsweeps: int = 0


class _Description(Struct):
    inputs: _Inputs


@dataclass(frozen=True)
class ChainFiles:
    """Whatever is left out of a chain's files is remarked on in `notes`."""

    folder: Path
    notes: list[str]

    def rows(self) -> list[Row]:
        """The trajectories in order. After a restart tmLQCD repeats some, and their last rows count."""
        path = self.folder / OUTPUT
        if not path.is_file():
            raise InputError(f"{self.folder} is not the folder of a chain: it has no {OUTPUT}")
        rows: list[Row] = []
        repeated = width = 0
        for place, words, is_unfinished in _numeric_lines(path):
            row = _row(words)
            if is_unfinished and (row is None or len(words) < width):
                self.notes.append(f"the last row of {path} is cut off")
            elif row is None:
                raise InputError(
                    f"{path}, line {place} is not a trajectory's row: mend it, or put # before it"
                )
            else:
                while rows and rows[-1].trajectory >= row.trajectory:
                    repeated += bool(rows.pop())
                rows.append(row)
                width = len(words)
        if not rows:
            raise InputError(f"{path} has no rows: it must be UTF-8 text, with spaces between its columns")
        if repeated:
            self.notes.append(
                f"{repeated} rows of {path} are left out, since a restart went back before them"
            )
        return rows

    def thermalisation_sweeps(self) -> int:
        """How many trajectories skipped the accept step. Only a chain of lqcd records that."""
        if not (path := self.folder / "run.json").exists():
            return 0
        return read_document(path, "run description", 1, _Description)["inputs"].get(
            "thermalisationsweeps", 0
        )

    def correlators(self, first: int) -> list[Reals]:
        """For each measured trajectory from `first` on, the mean [PP or PA, t] of its files, up to T / 2."""
        found = self._measurements("onlinemeas", first, _folded_correlators)
        if len({table.shape for tables in found for table in tables}) > 1:
            raise InputError(f"the files onlinemeas.* in {self.folder} differ in their number of time slices")
        return [np.mean(tables, axis=0) for tables in found]

    def flows(self, first: int) -> list[Reals]:
        """For each measured trajectory from `first` on, the three arrays t, t^2 E and W."""
        return [tables[0] for tables in self._measurements("gradflow", first, _flow)]

    def _measurements(self, stem: str, first: int, read: Callable[[Path], Reals]) -> list[list[Reals]]:
        by_trajectory, damaged = defaultdict(list), []
        for path in sorted(self.folder.glob(f"{stem}.*")):
            if (trajectory := measured_trajectory(path.name)) is not None and trajectory >= first:
                try:
                    by_trajectory[trajectory].append(read(path))
                except ValueError:
                    damaged.append(path)
        if damaged:
            others = f", and so are {len(damaged) - 1} more like it" * (len(damaged) > 1)
            self.notes.append(f"{damaged[0]} is left out as incomplete or damaged{others}")
        return [tables for _, tables in sorted(by_trajectory.items()) if tables]


def _numeric_lines(path: Path) -> Iterator[tuple[int, list[str], bool]]:
    """The number and words of each line that begins with a whole number, and whether it lacks its end."""
    text = read_bytes(path, "file of a chain", _LARGEST_BYTES).decode("utf-8-sig", "replace")
    for place, line in enumerate(text.splitlines(keepends=True), 1):
        words = line.partition("#")[0].split()
        if words and words[0].isdecimal():
            yield place, words, not line.endswith(("\n", "\r"))


def _row(words: list[str]) -> Row | None:
    """Each monomial has two columns, so a row has an odd number of them only if it ends in the rectangle."""
    if len(words) < 6 or (accepted := words[-2 - len(words) % 2]) not in ("0", "1"):
        return None
    try:
        return Row(int(words[0]), float(words[1]), float(words[3]), int(accepted))
    except ValueError:
        return None


def _table(path: Path, columns: int) -> Reals:
    """Raises ValueError unless all rows are whole and finite. A killed job's last row is dropped."""
    rows = [words for _, words, is_cut in _numeric_lines(path) if len(words) == columns or not is_cut]
    table = np.array(rows, np.float64)
    if table.shape[1:] != (columns,) or not np.isfinite(table).all():
        raise ValueError(path)
    return table


def _folded_correlators(path: Path) -> Reals:
    """A row has C(t) and C(T - t). Under that reflection PP is even, and PA is odd."""
    table = _table(path, 5)
    pp, pa = (table[table[:, 0] == code] for code in (_PP, _PA))
    if len(pp) < 2 or not all(np.array_equal(rows[:, 2], np.arange(len(pp))) for rows in (pp, pa)):
        raise ValueError(path)
    folded = np.array([pp[:, 3] + pp[:, 4], pa[:, 3] - pa[:, 4]]) / 2
    ends = [0, -1]  # The slices 0 and T / 2 are their own mirror images.
    folded[0, ends], folded[1, ends] = pp[ends, 3], 0
    return folded


def _flow(path: Path) -> Reals:
    """Both curves begin at zero, for which the file has no row."""
    columns = _table(path, _FLOW_COLUMNS)[:, [_TIME, _T_SQUARED_ENERGY, _W]]
    curves = np.vstack([np.zeros(3), columns[columns[:, 0] > 0]]).T
    if (np.diff(curves[0]) <= 0).any():
        raise ValueError(path)
    return curves
