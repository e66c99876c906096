"""A variant of CG, as one iteration and the way on from a true residual."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from solvers.algebra import dot, ratio
from solvers.spaces import Operator, Scalar, Vector
from solvers.system import State


class Step(NamedTuple):
    """What one iteration tells the convergence control. alpha = 0 means breakdown."""

    alpha: Scalar
    beta: Scalar
    rr: Scalar
    """The latest |r|^2. The next iteration finds it in `s.rr`."""


def keep_direction(A: Operator, s: State, residual: Vector, keep: Scalar) -> None:
    """Continue from the true residual with the old direction, made orthogonal to it.

    `keep` corrects the last beta from the iterated residual to the true one, or is 0 for a restart.
    """
    s.p = s.p - s.r
    s.r = residual
    overlap = ratio(dot(s.r, s.p), dot(residual, residual))
    s.p = s.r + keep * (s.p - overlap * s.r)


@dataclass(frozen=True)
class Recurrence:
    """The state has the vectors x, r and p, the scalars rr and since_update, and whatever is declared here.

    All but x start at zero, and `resume` runs before the first step.
    """

    step: Callable[[Operator, State], Step]
    resume: Callable[[Operator, State, Vector, Scalar], None] = keep_direction
    vectors: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()
    error_growth: float = 1.0
    """How much faster than in classic CG its residual drifts from the true one."""


class OwnNames:
    """A state in which the names that a recurrence declares cannot meet those of the control around it."""

    _SHARED = ("b", "x", "r", "p", "rr", "since_update")

    def __init__(self, state: State, recurrence: Recurrence) -> None:
        vars(self).update(_state=state, _declared=(*recurrence.vectors, *recurrence.scalars))

    @classmethod
    def of(cls, declared: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"own {name}" for name in declared if name not in cls._SHARED)

    def _translated(self, name: str) -> str:
        return f"own {name}" if name in self._declared and name not in self._SHARED else name

    def __getattr__(self, name: str) -> Scalar:
        return getattr(self._state, self._translated(name))

    def __setattr__(self, name: str, value: Scalar) -> None:
        if name not in (*self._declared, *self._SHARED):
            raise TypeError(f"the state has no {name!r} to assign to: declare it in the Recurrence")
        setattr(self._state, self._translated(name), value)
