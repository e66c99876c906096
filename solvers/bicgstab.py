"""BiCGstab (van der Vorst, SIAM J. Sci. Stat. Comput. 13, 631, 1992), preconditioned from the right.

It suits Wilson and clover quarks. A twisted mass near the critical kappa can make it stall or break down.
"""

from dataclasses import dataclass

from solvers.algebra import dot, fused, inner, quotient, ratio
from solvers.krylov import Iterates, Krylov
from solvers.spaces import Operator, Scalar, Vector


@dataclass(frozen=True, kw_only=True)
class BiCGstab(Krylov):
    def iterate(self, A: Operator, r: Vector, M: Operator) -> Iterates:
        x, p, shadow, rho = 0.0 * r, r, r, inner(r, r)
        step = _fused_step if M.is_fixed else _step
        while True:
            x, r, p, rho, rr = step(A, M, x, r, p, shadow, rho)
            yield x, rr


def _step(
    A: Operator, M: Operator, x: Vector, r: Vector, p: Vector, shadow: Vector, rho: Scalar
) -> tuple[Vector, Vector, Vector, Scalar, Scalar]:
    y = M @ p
    v, s, alpha = _along_direction(A, y, r, shadow, rho)
    return _minimise(A, M @ s, s, x, y, p, v, shadow, alpha, rho)


_fused_step = fused(_step)  # the host then waits once in an iteration, and not twice


@fused
def _along_direction(
    A: Operator, y: Vector, r: Vector, shadow: Vector, rho: Scalar
) -> tuple[Vector, Vector, Scalar]:
    v = A @ y
    alpha = quotient(rho, inner(shadow, v))
    return v, r - alpha * v, alpha


@fused
def _minimise(
    A: Operator, z: Vector, s: Vector, x: Vector, y: Vector, p: Vector, v: Vector, shadow: Vector,
    alpha: Scalar, rho: Scalar,
) -> tuple[Vector, Vector, Vector, Scalar, Scalar]:  # fmt: skip
    t = A @ z
    omega = ratio(inner(t, s), dot(t, t))
    r = s - omega * t
    rr, new_rho = dot(r, r), inner(shadow, r)
    beta = quotient(new_rho * alpha, rho * omega)
    return x + alpha * y + omega * z, r, r + beta * (p - omega * v), new_rho, rr
