"""What a killed run may have left at the end of a log, told apart from what its user has added."""

import re
from dataclasses import dataclass
from pathlib import Path

from lqcd.errors import InputError

_ROW = re.compile(rb'(\d{8,15}) |\{"trajectory": (\d{1,15}),')


@dataclass(frozen=True)
class Tail:
    """The end of a log, from the byte `start` on, which the checkpoint does not count. It may be empty."""

    start: int
    first_row: bytes
    needs_newline: bool
    """Whether an editor has taken the line break from the last line before it."""


def count_rows_before(log: Path, first: int) -> int:
    """Count the rows in a log of tmLQCD's, which a chain is to continue from the trajectory `first`."""
    with log.open("rb") as file:
        numbers = [number for line in file if (number := _number(line)) is not None]
    if max(numbers, default=-1) >= first:
        raise InputError(
            f"{log} has a row for trajectory {max(numbers)}, and this chain would start at {first}: "
            "move the later rows elsewhere, or choose another folder"
        )
    return len(numbers)


def _number(line: bytes) -> int | None:
    row = _ROW.match(line.removeprefix(b"\xef\xbb\xbf").lstrip())
    return int(row[1] or row[2]) if row else None


def find_tail(log: Path, upcoming: int, rows: int) -> Tail:
    """The checkpoint counts `rows` rows, up to before the trajectory `upcoming`. Other text is kept."""
    start, found, first_row, last = 0, 0, b"", b"\n"
    if log.exists():
        with log.open("rb") as file:
            for place, line in enumerate(file, 1):
                number = _number(line)
                is_torn = found == rows and not line.endswith(b"\n") and line[:1] in b"0123456789{\0"
                if number == upcoming or is_torn:
                    first_row = first_row or line
                elif first_row or (number or 0) > upcoming:
                    raise InputError(
                        f"{log} goes on past its checkpoint, which stands before trajectory {upcoming}, "
                        f"at line {place}: move those lines elsewhere, or restore the later checkpoint"
                    )
                else:
                    start, found, last = start + len(line), found + (number is not None), line
    if found < rows:
        raise InputError(
            f"{log} has lost some of its {rows} rows: "
            "restore it, or start from checkpoint.lime in another folder"
        )
    return Tail(start, first_row, not last.endswith(b"\n"))
