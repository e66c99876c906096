"""Classic CG, with two reductions per iteration (Hestenes and Stiefel, J. Res. NBS 49, 409, 1952)."""

from solvers.steps import Operator, Recurrence, State, Step, dot, ratio


def step(A: Operator, s: State) -> Step:
    Ap = A @ s.p
    alpha = ratio(s.rr, dot(s.p, Ap))
    s.r -= alpha * Ap
    rr = dot(s.r, s.r)
    # Polak and Ribiere's (r', r' - r) survives rounding to 16 bits, where the textbook (r', r') stalls.
    beta = -alpha * dot(s.r, Ap) / s.rr
    s.x += alpha * s.p
    s.p = s.r + beta * s.p
    return Step(alpha, beta, rr)


CLASSIC = Recurrence(step)
