"""Multi-shift CG: (A + shift_k) x_k = b for every k from one Krylov space (Jegerlehner, hep-lat/9612014).

A is Hermitian and A + shift is positive. One pass, in single precision unless the solve is in double,
takes each shift as far as that precision can. Then each true residual is computed in double, and a shift
that misses its tolerance is refined by CG from its own solution, in higher precisions if need be.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from solvers.algebra import dot, ratio, where
from solvers.cg import classic, control
from solvers.cg.options import CGOptions
from solvers.cg.run import run_cg, watch
from solvers.checks import InputError
from solvers.result import History, Outcome, Report
from solvers.solver import Progress
from solvers.spaces import PRECISIONS, Operator, Scalar
from solvers.system import State, Status, System

# Below this the true residuals of the shifted systems no longer follow the iterated ones.
PASS_FLOOR = {"double": 1e-16, "single": 3e-9}

_LARGEST_SINGLE_SHIFT = 1e12  # beyond it, |A p|^2 overflows a float
_PER_SHIFT = ("offset", "tol2", "zeta", "growth", "beta", "active", "iterations")


class _Shift:
    """The scalars of shift k, as attributes."""

    def __init__(self, state: State, k: int) -> None:
        vars(self).update(_state=state, _k=k)

    def __getattr__(self, name: str) -> Scalar:
        return getattr(self._state, f"{name}_{self._k}")

    def __setattr__(self, name: str, value: Scalar) -> None:
        setattr(self._state, f"{name}_{self._k}", value)


@dataclass(frozen=True)
class MultiShift:
    """The multi-shift pass. Its operator includes the smallest shift, and the others are offsets from it."""

    shift_count: int
    vectors: tuple[str, ...] = ("r", "p")

    @property
    def scalars(self) -> tuple[str, ...]:
        per_shift = (f"{name}_{k}" for k in range(self.shift_count) for name in _PER_SHIFT)
        return (*control.SCALARS, "last_alpha", "last_beta", "first_can_finish", *per_shift)

    def step(self, A: Operator, s: State) -> None:
        shifts = [_Shift(s, k) for k in range(self.shift_count)]
        r = s.r
        alpha, beta, rr = step = classic.advance(A, s, moves_x=False)

        # Shift k has the residual zeta_k r. Its growth, zeta' / zeta, has a recurrence of its own that
        # never divides by zeta, so a zeta that underflows does no harm.
        coupling = ratio(alpha * s.last_beta, s.last_alpha)
        for t in shifts:
            t.growth = 1 / (1 + alpha * t.offset + coupling * (1 - t.growth))
        # The first solution gives the true residual of the updates, so it never rests.
        alphas = [alpha] + [t.active * t.growth * alpha for t in shifts[1:]]
        s.update_shifted(r, [t.zeta for t in shifts], [t.beta for t in shifts], alphas)
        for t in shifts:
            t.zeta *= t.growth
            t.beta = t.growth * t.growth * beta
            t.iterations += t.active
            t.active = where(t.zeta * t.zeta * rr > t.tol2 * s.bb, t.active, 0)
        s.last_alpha, s.last_beta = alpha, beta

        drifted = control.follow(s, step)
        status = where(drifted, Status.UPDATE_DUE, Status.ITERATING)
        status = where(s.iterations >= s.maxiter, Status.MAXITER, status)
        wanted = sum((t.active for t in shifts[1:]), shifts[0].active * s.first_can_finish)
        status = where(wanted == 0, Status.CONVERGED, status)
        s.status = where(s.broke == 1, Status.BREAKDOWN, status)

    def update(self, A: Operator, exact: Operator, s: State) -> None:
        residual = s.b - exact @ s.x
        astray = (s.iterations > 0) & (dot(residual, residual) > 4 * s.rr)
        control.restart_estimates(s, residual)
        # Once the iteration is astray the shifted residuals are no longer multiples of r.
        s.status = where(s.rr > 0, where(astray, Status.STAGNATED, Status.ITERATING), Status.CONVERGED)
        # Only the residual changes: the shifted directions cannot follow any other correction of p.
        s.p += residual - s.r
        s.r = residual


def pass_storage(options: CGOptions) -> str:
    """The storage of the pass. It is never half, since the shifted systems have no reliable updates."""
    return "double" if options.precision == "double" else "single"


def run_multishift(
    system: System,
    options: CGOptions,
    shifts: Sequence[float],
    tolerances: Sequence[float],
    progress: Progress | None = None,
) -> Report:
    """Solve for shifts in ascending order. The system has one solution for each."""
    storage = pass_storage(options)
    start = control.first_scalars(options, storage)
    # A shift that will be refined anyway gains nothing from a pass that goes on for it alone.
    start["first_can_finish"] = tolerances[0] >= PASS_FLOOR[storage] or options.precision != "double-half"
    for k, (shift, tol) in enumerate(zip(shifts, tolerances, strict=True)):
        aim = max(tol, PASS_FLOOR[storage])
        first = {"offset": shift - shifts[0], "tol2": aim * aim, "zeta": 1.0, "growth": 1.0, "active": 1.0}
        start |= {f"{name}_{k}": value for name, value in first.items()}
    (end,), history = watch(
        system.cycles(MultiShift(len(shifts)), storage, [start], shifts[0], None), progress
    )
    if end["status"] == Status.BREAKDOWN:
        _blame(shifts[0])

    refinement = Refinement(history, int(end["iterations"]), progress)
    outcomes = []
    for k, (shift, tol) in enumerate(zip(shifts, tolerances, strict=True)):
        refined = refinement.refine(system, options, k, shift, tol)
        outcomes.append(
            replace(
                refined, iterations=int(end[f"iterations_{k}"]), precisions=(storage, *refined.precisions)
            )
        )
    return Report(outcomes=tuple(outcomes), iterations=refinement.total, history=history)


@dataclass
class Refinement:
    """Takes the shifts in turn to their tolerances, and adds up their histories and iterations."""

    history: History
    total: int
    progress: Progress | None

    def refine(self, system: System, options: CGOptions, k: int, shift: float, tol: float) -> Outcome:
        """CG starts from the true residual, so a shift that is good already takes no iteration."""
        ladder = list(PRECISIONS)[: list(PRECISIONS).index(options.precision) + 1]
        ladder = ladder if abs(shift) < _LARGEST_SINGLE_SHIFT else ["double"]
        used, spent = [], 0
        for precision in reversed(ladder):
            delta = (
                None
                if "delta" in options.inapplicable(vars(options) | {"precision": precision})
                else options.delta
            )
            rung = replace(options, precision=precision, delta=delta, maxiter=options.maxiter - spent)
            report = run_cg(system, rung, [tol], self.progress and self._tell, shift, k)
            if report.iterations:
                used.append(precision)
                self.history.extend(report.history, self.total)
            spent += report.iterations
            self.total += report.iterations
            if report.converged or spent >= options.maxiter:
                break
        if report.stop_reason == "breakdown":
            _blame(shift)
        return replace(report.outcomes[0], shift=shift, refinement_iterations=spent, precisions=tuple(used))

    def _tell(self, iterations: int, residual: float) -> None:
        if self.progress is not None:
            self.progress(self.total + iterations, residual)


def _blame(shift: float) -> None:
    if shift < 0:
        raise InputError(f"the shift {shift} makes the system indefinite")
