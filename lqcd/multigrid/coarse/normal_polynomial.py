"""An inverse of the last level that needs no stored matrix: deflation, and then a polynomial of M^dagger M.

The eigenvalues of a deep level lie all around zero, and its site terms are nearly singular. So neither the
even-odd reduction nor a polynomial of M itself serves there. M^dagger M is positive on every field, and this
polynomial shortens each of its modes in the residual. It takes no sums, so it never waits for other ranks.
"""

from lqcd.multigrid.coarse.deflation import Deflation
from lqcd.multigrid.coarse.operator import CoarseOperator
from lqcd.multigrid.coarse.space import CoarseSpace
from lqcd.multigrid.coarse.whole import WholeOperator
from solvers.algebra import fused
from solvers.composing import Product
from solvers.lanczos import largest_eigenvalue
from solvers.polynomial import chebyshev_steps
from solvers.spaces import Operator, Vector

_STRENGTH = 1.5  # all but the lowest modes are cut by cosh(2 x this), which is 10


class NormalPolynomial(Operator):
    def __init__(self, operator: CoarseOperator, degree: int, deflated: int) -> None:
        self._operator, arguments = operator, (operator.level, operator.masses, operator.space.fine)
        self._M, self._scaled_adjoint = WholeOperator(*arguments), WholeOperator(*arguments, is_adjoint=True)
        self._steps = chebyshev_steps(min(0.5, (_STRENGTH / degree) ** 2), degree)
        self._normal = Product(self._scaled_adjoint, self._M, hermitian=True)
        self._deflation = Deflation(self._M, deflated) if deflated else None
        self._version_of_modes: int | None = None
        self.refresh()

    @property
    def space(self) -> CoarseSpace:
        return self._operator.space

    def refresh(self) -> None:
        space, level, deflation = self.space, self._operator.level, self._deflation
        self._M.follow(self._operator.masses)
        self._scaled_adjoint.follow(self._operator.masses)
        for _ in space.backend.in_parts(1, deflation.temporary_bytes if deflation else 1):
            with space.uncounted():
                largest = largest_eigenvalue(self._normal, space.noise(0), 0.02)
                self._scaled_adjoint.multiply_by(1 / (1.1 * largest))
                if deflation:
                    if self._version_of_modes != level.version:
                        self._version_of_modes = level.version
                        deflation.find_modes(self._normal)
                    deflation.follow()

    @fused
    def __matmul__(self, b: Vector, /) -> Vector:
        x = self._deflation @ b if self._deflation else None
        for step in self._steps:
            x = self._scaled_adjoint.added_to(x, step, b if x is None else self._M.added_to(b, -1.0, x))
        assert x is not None
        return x
