"""Pipelined CG, whose one reduction runs while the operator is applied.

Ghysels and Vanroose, Parallel Comput. 40, 224 (2014), algorithm 3, with residual replacement.
It carries w = Ar, s = Ap and z = As by recurrences of their own, which amplify rounding errors.
"""

from solvers.algebra import dot, ratio, where
from solvers.cg.recurrence import Recurrence, Step
from solvers.spaces import Operator, Scalar, Vector
from solvers.system import State


def step(A: Operator, s: State) -> Step:
    gamma, delta = dot(s.r, s.r), dot(s.w, s.r)
    q = A @ s.w
    beta = ratio(gamma, s.gamma)
    alpha = ratio(gamma, delta - beta * ratio(gamma, s.alpha))
    s.z = q + beta * s.z
    s.s = s.w + beta * s.s
    s.p = s.r + beta * s.p
    s.x += alpha * s.p
    s.r -= alpha * s.s
    s.w -= alpha * s.z
    s.gamma, s.alpha = gamma, alpha
    return Step(alpha, beta, gamma)


def resume(A: Operator, s: State, residual: Vector, keep: Scalar) -> None:
    s.r = residual
    s.w = A @ s.r
    s.s = A @ s.p
    s.z = A @ s.s
    s.gamma = where(keep > 0, s.gamma, 0)


RECURRENCE = Recurrence(step, resume, vectors=("w", "s", "z"), scalars=("gamma", "alpha"), error_growth=30.0)
