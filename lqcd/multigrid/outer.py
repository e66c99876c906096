"""The GCR around the default cycle. It knows when it is too slow, and how to leave a plateau."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from solvers.algebra import dot
from solvers.gcr import GCR
from solvers.krylov import Iterates
from solvers.spaces import Operator, Vector

_PLATEAU = 0.97  # of the squared residual, left after a first step


@dataclass(frozen=True, kw_only=True)
class Outer(GCR):
    slowest_rate: ClassVar = 0.9
    """An iteration costs about 40 of CG, which gain more than this even for a light quark. 0.3 is usual."""
    unjudged_iterations: ClassVar = 16
    """Leaving a plateau first lengthens the residual, and giving up there would cost thousands of CG's."""

    def iterate(self, A: Operator, r: Vector, M: Operator) -> Iterates:
        """A residual of near-null modes alone gets one whole step of the cycle, although that lengthens it.

        The cycle's correction is then right, but so large that its rough part has a far longer image than
        the residual. GCR would take almost none of it, again and again. The rough part is easy to remove.
        """
        iterates = super().iterate(A, r, M)
        first = next(iterates)
        is_stuck = first[1] > _PLATEAU * dot(r, r)
        if not is_stuck.any():
            yield first
            yield from iterates
        else:
            del first, iterates
            step = (1.0 * is_stuck) * (M @ r)
            for rest, rr in super().iterate(A, r - A @ step, M):
                yield partial(_after, step, rest), rr


@dataclass(frozen=True, kw_only=True)
class ImpatientOuter(Outer):
    slowest_rate: ClassVar = 0.75
    """For a cycle whose deep levels can still be solved better. A rough field has about 0.6."""
    unjudged_iterations: ClassVar = 0
    """The better cycle costs little more, so there is no reason to wait."""


def _after(step: Vector, rest: Vector | Callable[[], Vector]) -> Vector:
    return step + (rest() if callable(rest) else rest)
