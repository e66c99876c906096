"""Any method as a part of another: around a given preconditioner, or on a non-Hermitian operator."""

from dataclasses import dataclass

from solvers.algebra import fused_if_fixed
from solvers.checks import InputError
from solvers.krylov import Krylov
from solvers.solver import Solver
from solvers.spaces import Operator, Space, Vector


@dataclass(frozen=True, eq=False)
class Product(Operator):
    """`right` is applied first."""

    left: Operator
    right: Operator
    hermitian: bool = False

    @property
    def space(self) -> Space:
        return self.left.space

    @property
    def is_fixed(self) -> bool:
        return self.left.is_fixed and self.right.is_fixed

    @fused_if_fixed
    def __matmul__(self, v: Vector, /) -> Vector:
        return self.left @ (self.right @ v)

    def at(self, storage: str) -> "Product":
        return Product(self.left.at(storage), self.right.at(storage), self.hermitian)

    def refresh(self) -> None:
        self.left.refresh()
        self.right.refresh()


def approximate_inverse(solver: Solver, A: Operator, M: Operator | None = None) -> Operator:
    """The method on A, preconditioned by M. A method that needs a Hermitian operator is given A A^dagger."""
    if M is None:
        if solver.needs_hermitian and not A.hermitian:
            return Product(A.adjoint, solver.bind(Product(A, A.adjoint, hermitian=True)))
        return solver.bind(A)
    name = type(solver).__name__
    if solver.needs_hermitian:
        raise InputError(f"{name} needs a Hermitian operator, so a multigrid cycle cannot precondition it")
    if not isinstance(solver, Krylov):
        return Product(M, solver.bind(Product(A, M)))
    if solver.preconditioner is not None:
        raise InputError(f"a multigrid cycle preconditions this {name}, so it cannot have its own too")
    return solver.bind(A, M)
