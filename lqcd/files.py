"""Writing files so that a reader, or a crash, never sees half of one."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from lqcd.errors import InputError
from lqcd.geometry.world import ALONE, World


def require_writable(path: Path) -> None:
    """Refuse an output file that cannot be written, before any work is spent on its content."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if path.exists() and not path.is_file():  # renaming a file onto a device or a pipe would remove that
        raise InputError(f"cannot write {path}: it is not a regular file")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: no permission for the folder {path.parent}")


@contextmanager
def naming(path: Path | str, *scratch_files: Path) -> Iterator[None]:
    """Make an OSError name `path` if it names no file, as for a full disk, or one of the scratch files."""
    try:
        yield
    except OSError as error:
        if error.filename not in (None, *map(str, scratch_files)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def replacing(path: Path, world: World = ALONE) -> Iterator[Path]:
    """Yield an empty scratch file, the same on every rank, that becomes `path` if the block succeeds."""
    require_writable(path)
    scratch = path.with_name(world.broadcast(f".{path.name[:50]}.{uuid.uuid4().hex}.part"))
    with naming(path, scratch):
        try:
            if world.is_root:
                scratch.touch()
            world.barrier()
            yield scratch
            world.barrier()  # a rank that failed removes the file, and the others should not trip over that
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
            world.barrier()
            if world.is_root:
                scratch.replace(path)
            world.barrier()
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def writing(path: Path, world: World = ALONE) -> Iterator[BinaryIO]:
    """As `replacing`, with the scratch file open on every rank."""
    with replacing(path, world) as scratch, scratch.open("r+b") as file:
        world.barrier()
        yield file


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def strict_json(document: Any, indent: int | None = 1) -> str:
    """Standard JSON, which has no NaN or infinity. They become null."""
    finite = json.loads(json.dumps(document), parse_constant=lambda _: None)
    return json.dumps(finite, indent=indent)
