"""CG with one reduction per iteration, as QUDA's `pipeline` does it (Meurant, Parallel Comput. 5, 267, 1987).

It predicts |r'|^2 on the assumption that (r, Ap) = (p, Ap). Rounding to 16 bits breaks that, and hard
solves then take over twice the iterations. It is here to be studied; `stable` is the cure.
"""

from solvers.algebra import dot, ratio, where
from solvers.cg.recurrence import Recurrence, Step
from solvers.spaces import Operator
from solvers.system import State


def step(A: Operator, s: State) -> Step:
    Ap = A @ s.p
    rr, pAp, rAp, ApAp = dot(s.r, s.r), dot(s.p, Ap), dot(s.r, Ap), dot(Ap, Ap)
    alpha = ratio(rr, pAp)
    predicted = alpha * (alpha * ApAp - pAp)
    measured = rr - 2 * alpha * rAp + alpha * alpha * ApAp
    rr_next = where((predicted < 0) | (s.since_update == 0), measured, predicted)
    beta = rr_next / rr
    s.x += alpha * s.p
    s.r -= alpha * Ap
    s.p = s.r + beta * s.p
    return Step(alpha, beta, rr_next)


RECURRENCE = Recurrence(step)
