"""What a killed run may have left at the end of a log, told apart from what its user has added."""

import re
from dataclasses import dataclass
from pathlib import Path

from lqcd.errors import InputError

_ROW = re.compile(rb'(\d{8,15}) |\{"trajectory": (\d{1,15}),')


@dataclass(frozen=True)
class Tail:
    start: int
    """The bytes before it stay."""
    first_row: bytes
    """Of the trajectory that the checkpoint does not count, or empty."""
    needs_newline: bool
    """An editor has taken the line break from the last line that stays."""


def find_tail(log: Path, trajectories: int, rows: int) -> Tail:
    """The checkpoint counts so many trajectories, with so many rows in this log. Other lines are kept."""
    start, found, first_row, last = 0, 0, b"", b"\n"
    if log.exists():
        with log.open("rb") as file:
            for place, line in enumerate(file, 1):
                row = _ROW.match(line.removeprefix(b"\xef\xbb\xbf").lstrip())
                number = int(row[1] or row[2]) if row else None
                is_torn = found == rows and not line.endswith(b"\n") and line[:1] in b"0123456789{\0"
                if number == trajectories or is_torn:
                    first_row = first_row or line
                elif first_row or (number or 0) > trajectories:
                    raise InputError(
                        f"{log} goes on past the {trajectories} trajectories of its checkpoint, at line "
                        f"{place}: move those lines elsewhere, or restore the later checkpoint"
                    )
                else:
                    start, found, last = start + len(line), found + (number is not None), line
    if found < rows:
        raise InputError(
            f"{log} has lost some of its {rows} rows: "
            "restore it, or start from checkpoint.lime in another folder"
        )
    return Tail(start, first_row, not last.endswith(b"\n"))
