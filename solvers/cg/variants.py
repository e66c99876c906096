"""Finding a recurrence of pipelined CG by its name."""

import importlib
from functools import cache
from pathlib import Path

from solvers import checks
from solvers.cg.recurrence import Recurrence
from solvers.checks import InputError
from solvers.plugins import file_of, from_file, from_package, installed

_PACKAGE = Path(__file__).parents[1]
_BUILT_IN_RECURRENCES = ("stable", "meurant", "overlap")


@cache
def recurrence_names() -> tuple[str, ...]:
    """The recurrences that are built in, that a user has put into this package's folder, or installed."""
    added = [path.stem for path in _PACKAGE.glob("*.py") if b"\nRECURRENCE" in path.read_bytes()]
    return (*_BUILT_IN_RECURRENCES, *sorted(added), *installed("recurrences"))


def find_recurrence(name: object) -> Recurrence:
    if isinstance(name, Recurrence):
        return name
    if name in _BUILT_IN_RECURRENCES:
        found = importlib.import_module(f"solvers.cg.{name}").RECURRENCE
    elif file := file_of(name):
        found = from_file(file, str(name).partition(".py:")[2] or "RECURRENCE")
    elif checks.choice("recurrence", name, recurrence_names()) in (points := installed("recurrences")):
        found = from_package(points[str(name)])
    else:
        found = from_file(_PACKAGE / f"{name}.py", "RECURRENCE")
    if not isinstance(found, Recurrence):
        raise InputError(f"the recurrence {name} is not a solvers.Recurrence")
    return found
