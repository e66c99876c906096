"""One cycle of a two-level method, as a preconditioner. If the coarse solver has one too, it is multigrid.

The correction comes first and the smoother after it (Frommer et al., SIAM J. Sci. Comput. 36, A1581, 2014).
"""

from dataclasses import dataclass

from solvers.algebra import fused, fused_if_fixed
from solvers.multilevel.level import Level
from solvers.polynomial import Richardson
from solvers.spaces import Operator, Space, Vector


@dataclass(frozen=True, eq=False)
class Cycle(Operator):
    level: Level
    coarse_inverse: Operator
    """Approximately inverts the next level's operator, which holds the low modes of this one's."""
    smoother: Operator
    """Approximately inverts this level's operator on the other modes."""

    def __post_init__(self) -> None:
        for name, part in (("coarse_inverse", self.coarse_inverse), ("smoother", self.smoother)):
            if not isinstance(part, Operator):
                raise TypeError(f"the {name} of a Cycle must be an operator: give it solver.bind(operator)")
        if self.smoother.space.layout != self.space.layout:
            raise TypeError("the smoother of a Cycle must be bound to the operator of that cycle's level")

    @property
    def space(self) -> Space:
        return self.level.operator.space

    @property
    def is_fixed(self) -> bool:
        return self.coarse_inverse.is_fixed and self.smoother.is_fixed

    @fused_if_fixed
    def __matmul__(self, r: Vector, /) -> Vector:
        coarse = self.coarse_inverse @ self.level.restrict(r)
        return (_fused_smoothing if self.smoother.is_fixed else _smoothing)(self, r, coarse)

    def refresh(self) -> None:
        self.coarse_inverse.refresh()
        self.smoother.refresh()


def _smoothing(cycle: Cycle, r: Vector, coarse: Vector) -> Vector:
    x, smoother = cycle.level.prolong(coarse), cycle.smoother
    A = cycle.level.operator.at(x.storage)
    if isinstance(smoother, Richardson) and (smoother.A, x.storage) == (A, r.storage) != (A, "half"):
        return smoother.improved(x, r)
    return (x.at(r.storage) + smoother @ (r.at(x.storage) - A @ x)).at(r.storage)


_fused_smoothing = fused(_smoothing)
