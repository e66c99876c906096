"""One cycle of a two-level method, as a preconditioner. If the coarse solver has one too, it is multigrid.

The correction comes first and the smoother after it (Frommer et al., SIAM J. Sci. Comput. 36, A1581, 2014).
"""

from dataclasses import dataclass

from solvers.algebra import fused
from solvers.spaces import Operator, Space, Vector


@dataclass(frozen=True, eq=False)
class Cycle(Operator):
    A: Operator
    correction: Operator
    """Inverts A on its low modes."""
    smoother: Operator
    """Inverts A on the others."""

    @property
    def space(self) -> Space:
        return self.A.space

    @fused
    def __matmul__(self, r: Vector, /) -> Vector:
        x = self.correction @ r
        return (x + self.smoother @ (r.at(x.storage) - self.A @ x)).at(r.storage)
