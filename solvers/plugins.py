"""Methods from outside: in a user's file, or in an installed package. Only one that is named is loaded."""

import hashlib
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from solvers.checks import InputError


def file_of(name: object) -> Path | None:
    """The file in a name like FILE.py or FILE.py:NAME, if it is such a name."""
    for part in (str(name), str(name).rpartition(":")[0]):
        if isinstance(name, str | Path) and part.endswith(".py"):
            return Path(part)
    return None


@contextmanager
def blaming(files: Collection[Path]) -> Iterator[None]:
    """An error that passes through one of these files becomes an InputError with the file and the line.

    So does a TypeError from elsewhere, without a line: it concerns what the files' functions have returned.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
        for file, line in reversed(places):
            if Path(file) in files:
                cause = error.msg if isinstance(error, SyntaxError) else error
                raise InputError(f"{file}, line {line}: {type(error).__name__}: {cause}") from error
        if files and isinstance(error, TypeError):
            raise InputError(f"{', '.join(map(str, files))}: {error}") from error
        raise


def from_file(path: Path, name: str) -> Any:
    path = path.absolute()
    try:
        module = _module(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not hasattr(module, name):
        raise InputError(f"{path} defines no {name}")
    return getattr(module, name)


@cache
def _module(path: Path, source: bytes) -> ModuleType:
    module = ModuleType(f"lqcd_plugin_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    if b"\0" in source:
        raise InputError(f"{path} is not Python in UTF-8: it holds null bytes")
    with blaming([path]):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def installed(group: str) -> dict[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group=f"lqcd.{group}")}


def from_package(point: metadata.EntryPoint) -> Any:
    try:
        return point.load()
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if isinstance(error, SyntaxError) else f" at {frame.filename}, line {frame.lineno}"
        raise InputError(f"the plug-in {point.name} ({point.value}) fails{place}: {error!r}") from error
