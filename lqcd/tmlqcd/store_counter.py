"""tmLQCD's counter file, which says where an ensemble stands, and the two files that each run replaces."""

import filecmp
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lqcd.errors import InputError
from lqcd.files import replacing

COUNTER_FILES = ("nstore_counter", ".nstore_counter")
"""tmLQCD used the second name before April 2022. We read either, and write the first."""
LATEST_FIELD = "conf.save"

_LINE = re.compile(r"(\d{1,9})\s+(\d{1,9})\s+([^\n\0]+)", re.ASCII)
_LARGEST_CHARACTERS = 4096


@dataclass(frozen=True)
class StoreCounter:
    """The numbers of the next conf.NNNN and the next trajectory, and the latest field's relative path."""

    store: int
    trajectory: int
    file: str

    @property
    def text(self) -> str:
        return f"{self.store} {self.trajectory} {self.file}\n"


def counter_files(folders: Iterable[Path]) -> list[Path]:
    return [path for folder in folders for name in COUNTER_FILES if (path := folder / name).is_file()]


def read_counter(path: Path) -> StoreCounter:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        found = _LINE.fullmatch(file.read(_LARGEST_CHARACTERS).strip())
    if not found:
        raise InputError(
            f"{path} must be one line like '3 20 conf.0002': "
            "the next store counter, the next trajectory and the latest gauge file"
        )
    return StoreCounter(int(found[1]), int(found[2]), found[3])


def keep_a_copy(path: Path) -> None:
    """Copy a file of the user's, which the chain is about to replace, to NAME.before-lqcd."""
    copy = path.with_name(f"{path.name}.before-lqcd")
    if not copy.exists():
        with replacing(copy) as scratch:
            shutil.copyfile(path, scratch)
    elif not filecmp.cmp(path, copy, shallow=False):
        raise InputError(f"this run would overwrite {path}, and {copy.name} is taken: move one of the two")
