"""Classic CG, with two reductions per iteration (Hestenes and Stiefel, J. Res. NBS 49, 409, 1952)."""

from solvers.algebra import dot, ratio
from solvers.cg.recurrence import Recurrence, Step
from solvers.spaces import Operator
from solvers.system import State


def advance(A: Operator, s: State, moves_x: bool = True) -> Step:
    """Multi-shift CG takes the same step, and moves its solutions itself."""
    Ap = A @ s.p
    alpha = ratio(s.rr, dot(s.p, Ap))
    s.r -= alpha * Ap
    rr = dot(s.r, s.r)
    # Polak and Ribiere's (r', r' - r) survives rounding to 16 bits, where the textbook (r', r') stalls.
    beta = -alpha * dot(s.r, Ap) / s.rr
    if moves_x:
        s.x += alpha * s.p
    s.p = s.r + beta * s.p
    return Step(alpha, beta, rr)


CLASSIC = Recurrence(advance)
