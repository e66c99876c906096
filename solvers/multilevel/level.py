"""The levels of a multigrid hierarchy, as whoever builds a cycle sees them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from solvers.checks import InputError
from solvers.spaces import Operator, Vector


def _no_coarser_level(v: Vector) -> Vector:
    raise InputError("this is the last level, so there is none to restrict to or to prolong from")


@dataclass(frozen=True, eq=False)
class Level:
    operator: Operator = field(repr=False)
    restrict: Callable[[Vector], Vector] = field(default=_no_coarser_level, repr=False)
    """Takes a residual of this level to the next, coarser one."""
    prolong: Callable[[Vector], Vector] = field(default=_no_coarser_level, repr=False)
    """Brings a vector of the next level to this one."""
    description: str = ""


class Levels(tuple[Level, ...]):
    """The finest comes first."""

    def __repr__(self) -> str:
        return "\n".join(f"level {number}: {level.description}" for number, level in enumerate(self))
