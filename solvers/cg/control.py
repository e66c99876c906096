"""When to recompute the residual in double, and when to stop.

These formulas run wherever the vectors are, so they follow the rules of `solvers.algebra`.
Only a true residual can end a solve as converged.
"""

import math
from dataclasses import dataclass

from solvers.algebra import dot, maximum, ratio, where
from solvers.cg.options import CGOptions
from solvers.cg.recurrence import OwnNames, Recurrence, Step
from solvers.spaces import ROUNDING, Operator, Scalar, Vector
from solvers.system import PERIOD, State, Status

# The estimated error of the residual, over its norm, at which an update falls due: at the end of a cycle,
# and at once. Double waits longest, since any early update there only disturbs plain CG.
ROUTINE_DRIFT = {"double": math.inf, "single": 2e-3, "half": 0.03}
URGENT_DRIFT = {"double": 0.5, "single": 0.1, "half": 0.5}

# Strikes tell stagnation. An update adds one if the iterated residual had met the tolerance and the true one
# does not, and three if the true one is over twice the iterated one. Halving the true residual clears them.
STRIKE_LIMIT = 12
_UNREACHABLE_RR = 1e-34
_DIVERGED_RR = 1e24
_RESTART_RR = 1e4  # a true residual 100 times the iterated one leaves no direction worth keeping

SCALARS = (
    *("tol2", "maxiter", "routine_delta2", "urgent_delta2", "routine_gain", "urgent_gain"),
    *("iterations", "updates", "since_update", "phase"),
    *("rr", "true_rr", "bb", "aim", "best", "strikes", "broke"),
    *("pp", "xp", "xx", "norm"),
)


def first_scalars(options: CGOptions, storage: str, error_growth: float = 1.0) -> dict[str, float]:
    delta2 = (options.delta or 0.0) ** 2
    adaptive = options.updates == "adaptive"
    error = ROUNDING[storage] * error_growth
    return {
        "status": Status.UPDATE_DUE,
        "maxiter": options.maxiter,
        "routine_delta2": delta2 if storage != "double" else 0.0,
        "urgent_delta2": 0.0 if adaptive else delta2,
        "routine_gain": (error / ROUTINE_DRIFT[storage]) ** 2 if adaptive else 0.0,
        "urgent_gain": (error / URGENT_DRIFT[storage]) ** 2 if adaptive else 0.0,
        "best": math.inf,
    }


def follow(s: State, step: Step) -> Scalar:
    """Take note of an iteration. Returns whether the residual has drifted far enough for an update."""
    alpha, beta, rr = step
    # The drift is about eps |A| |x - x_update| (van der Vorst and Ye, SIAM J. Sci. Comput. 22, 835, 2000),
    # and CG's own coefficients give both norms.
    s.xx += alpha * (2 * s.xp + alpha * s.pp)
    s.xp = beta * (s.xp + alpha * s.pp)
    s.pp = rr + beta * beta * s.pp
    s.norm = maximum(s.norm, ratio(1.0, alpha))
    drift = s.norm * s.norm * s.xx

    s.rr = rr
    s.iterations += 1
    s.since_update += 1
    s.phase = where(s.phase == PERIOD - 1, 0, s.phase + 1)
    s.broke = where((alpha > 0) & (rr < _DIVERGED_RR * s.bb), 0, 1)
    s.iterated_log[s.iterations] = rr
    s.true_log[s.iterations] = -1

    urgent = (s.urgent_gain * drift > rr) | (rr < s.urgent_delta2 * s.true_rr)
    routine = (s.routine_gain * drift > rr) | (rr < s.routine_delta2 * s.true_rr)
    return urgent | (routine & (s.phase == 0))


def restart_estimates(s: State, residual: Vector) -> None:
    """Take note of a true residual."""
    s.bb = dot(s.b, s.b)
    s.rr = s.true_rr = dot(residual, residual)
    s.true_log[s.iterations] = s.rr
    s.pp = maximum(s.pp, s.rr)
    s.updates += 1
    s.xx = s.xp = s.since_update = s.phase = 0


@dataclass(frozen=True)
class Reliable:
    """A recurrence with reliable updates: the `Method` of CG."""

    recurrence: Recurrence
    shift_count: int = 0

    @property
    def vectors(self) -> tuple[str, ...]:
        return ("r", "p", *OwnNames.of(self.recurrence.vectors))

    @property
    def scalars(self) -> tuple[str, ...]:
        return (*SCALARS, *OwnNames.of(self.recurrence.scalars))

    def step(self, A: Operator, s: State) -> None:
        if not isinstance(step := self.recurrence.step(A, OwnNames(s, self.recurrence)), tuple):
            raise TypeError("a recurrence's step must return Step(alpha, beta, rr)")
        drifted = follow(s, step)
        due = drifted | (s.rr <= s.aim) | (s.broke == 1) | (s.iterations >= s.maxiter)
        s.status = where(due, Status.UPDATE_DUE, Status.ITERATING)

    def update(self, A: Operator, exact: Operator, s: State) -> None:
        residual = s.b - exact @ s.x
        iterated, started = s.rr, s.iterations > 0
        restart_estimates(s, residual)
        target = s.tol2 * s.bb

        astray = started & ((s.rr > 4 * iterated) | (s.broke == 1))
        missed = started & (iterated <= s.aim)
        improved = s.rr < 0.25 * s.best
        s.best = where(improved, s.rr, s.best)
        s.strikes = where(improved, 0, s.strikes + where(astray, 3, where(missed, 1, 0)))
        # Aim past a narrow miss. Where the tolerance looks out of reach, check again after each decade.
        aim = where(missed & (s.aim <= target), 0.7 * s.aim, where(missed, target, s.aim))
        s.aim = maximum(where(started, aim, target), where(astray, 0.01 * s.rr, _UNREACHABLE_RR * s.bb))

        stuck = where(s.broke == 1, Status.BREAKDOWN, Status.STAGNATED)
        status = where(s.iterations >= s.maxiter, Status.MAXITER, Status.ITERATING)
        status = where(s.strikes >= STRIKE_LIMIT, stuck, status)
        status = where(s.rr < _DIVERGED_RR * s.bb, status, Status.BREAKDOWN)
        s.status = where(s.rr <= target, Status.CONVERGED, status)
        usable = started & (s.broke == 0) & (s.rr < _RESTART_RR * iterated)
        keep = where(usable, ratio(s.rr, iterated), 0)
        self.recurrence.resume(A, OwnNames(s, self.recurrence), residual, keep)
