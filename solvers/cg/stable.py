"""CG with one reduction per iteration that assumes no orthogonality.

It measures (r, Ap) and expands |r - alpha Ap|^2 exactly: predict-and-recompute CG (Chen and Carson,
SIAM J. Sci. Comput. 42, A3084, 2020), with the Polak-Ribiere beta.
"""

from solvers.algebra import dot, ratio
from solvers.cg.recurrence import Recurrence, Step
from solvers.spaces import Operator
from solvers.system import State


def step(A: Operator, s: State) -> Step:
    Ap = A @ s.p
    rr, pAp, rAp, ApAp = dot(s.r, s.r), dot(s.p, Ap), dot(s.r, Ap), dot(Ap, Ap)
    alpha = ratio(rr, pAp)
    beta = alpha * (alpha * ApAp - rAp) / rr
    s.x += alpha * s.p
    s.r -= alpha * Ap
    s.p = s.r + beta * s.p
    return Step(alpha, beta, rr - 2 * alpha * rAp + alpha * alpha * ApAp)


RECURRENCE = Recurrence(step)
