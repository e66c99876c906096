"""A private copy of the user's folder, in which a command finds its files but cannot change the originals.

An HMC appends to output.data and overwrites its counter and conf.save. In the user's own folder it would
destroy their chain, and each run would start where the last one ended.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lqcd.errors import InputError

_MOST_BYTES = 100 * 2**30
_MOST_FILES = 200_000
_PATH_TO_A_NEIGHBOUR = re.compile(r"""\.\./[^\s"';:|&<>()$*?]+""")
_ADVICE = (
    "Run it in a folder that holds only what it needs, name large inputs by their full paths, "
    "or make them read-only (chmod a-w), so that they are linked instead"
)


class ScratchFolder:
    """The copy is made for the first run. Later runs cost only the files that the one before has changed."""

    def __init__(self, folder: Path, root: Path, texts: Iterable[str], left_out: Iterable[Path]) -> None:
        """`texts` are the command, its scripts and its input. What they reach by ../ is copied too."""
        self.folder, self.root = folder.resolve(), root.resolve()
        self._left_out = {path.resolve() for path in (root, *left_out)}
        self._tops = sorted({self.folder, *_neighbours(self.folder, texts)})
        self._folders: set[Path] = set()
        self._links: dict[Path, Path] = {}
        self._originals: dict[Path, Path] = {}
        self._stamps: dict[Path, tuple[int, ...]] = {}

    @contextmanager
    def restored(self) -> Iterator[Path]:
        """Yield the copy of the folder, as it was before any run."""
        if not self._folders:
            self._plan()
        for path in self.written():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        for path in self._folders:
            path.mkdir(parents=True, exist_ok=True)
        for path in (*self._links, *self._originals):
            if not os.path.lexists(path):
                self._restore(path)
        yield self._copy_of(self.folder)

    def written(self) -> list[Path]:
        """What a run has made or changed in the copy. A new folder stands for all that is in it."""
        found, waiting = [], [self.root] if self.root.exists() else []
        while waiting:
            for path in waiting.pop().iterdir():
                if path in self._folders and path.is_dir() and not path.is_symlink():
                    waiting.append(path)
                elif self._stamps.get(path) != _stamp(path):
                    found.append(path)
        return found

    def _restore(self, path: Path) -> None:
        with suppress(FileNotFoundError):  # The user may have deleted the original in the meantime.
            if path in self._links:
                path.symlink_to(self._links[path])
            else:
                shutil.copy2(self._originals[path], path)
            self._stamps[path] = _stamp(path)

    def _copy_of(self, path: Path) -> Path:
        return self.root / path.relative_to(path.anchor)

    def _plan(self) -> None:
        """List what is to be copied, and refuse too much of it before anything is written."""
        self._folders = {self.root, *(each for top in self._tops for each in self._parents_of(top))}
        size, most = 0, min(_MOST_BYTES, shutil.disk_usage(self.root.parent).free)
        placed = {top.resolve(): self._copy_of(top) for top in self._tops if top.is_dir()}
        waiting = [(top, self._copy_of(top)) for top in self._tops]
        while waiting:
            original, copy = waiting.pop()
            real = Path(os.path.realpath(original))
            if real in self._left_out or not os.access(real, os.R_OK):
                continue
            if real.is_dir() and placed.setdefault(real, copy) != copy:  # A second name for the same folder.
                self._links[copy] = placed[real]
            elif real.is_dir() and real not in self.folder.parents and os.access(real, os.X_OK):
                self._folders.add(copy)
                waiting += [(entry, copy / entry.name) for entry in real.iterdir()]
            elif real.is_file() and not os.access(real, os.W_OK):
                self._links[copy] = real
            elif real.is_file():
                self._originals[copy] = real
                size += real.stat().st_size
            if size > most or len(self._links) + len(self._originals) > _MOST_FILES:
                limit = f"{most / 2**30:.3g} GiB" if size > most else f"{_MOST_FILES} files"
                raise InputError(
                    f"the command runs in a copy of {self.folder}, "
                    f"and with {real} that exceeds {limit}. {_ADVICE}"
                )

    def _parents_of(self, top: Path) -> list[Path]:
        return [each for each in self._copy_of(top).parents if each.is_relative_to(self.root)]


@contextmanager
def scratch_folder(
    folder: Path, root: Path, texts: Iterable[str], left_out: Iterable[Path]
) -> Iterator[ScratchFolder]:
    """The copy lies in `root`, which is deleted afterwards."""
    shutil.rmtree(root, ignore_errors=True)  # A search that was killed leaves its copy behind.
    try:
        yield ScratchFolder(folder, root, texts, left_out)
    finally:
        shutil.rmtree(root, ignore_errors=True)


def _neighbours(folder: Path, texts: Iterable[str]) -> Iterator[Path]:
    """tmLQCD adds a number to the names in its input, so ../conf also stands for ../conf.0100."""
    for reach in {found for text in texts for found in _PATH_TO_A_NEIGHBOUR.findall(text)}:
        named = Path(os.path.normpath(folder / reach))
        # The neighbour is the first part of the path that does not lead to the folder itself.
        outside = [each for each in (named, *named.parents) if not folder.is_relative_to(each)]
        if outside and not named.is_relative_to(folder):
            start = outside[-1].name.rstrip(".") + "."
            with suppress(PermissionError):
                for path in outside[-1].parent.iterdir():
                    if f"{path.name}.".startswith(start) and not folder.is_relative_to(path):
                        yield path


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
