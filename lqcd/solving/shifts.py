"""Several shifts by multigrid: multi-shift CG takes the large ones at once, and multigrid the rest in turn.

For a doublet, Q Q^dagger + s^2 is (Q + i s tau_1) times its adjoint, so a shift is a site term, as rho is
(Alexandrou, Bacchio and Finkenrath, Comput. Phys. Commun. 236, 51, 2019).
"""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lqcd.wilson.couplings import Couplings
from lqcd.wilson.operators import Normal, Schur
from lqcd.wilson.stencil import Stencil
from solvers.cg.solver import CG, CGInverse
from solvers.request import Request
from solvers.result import Outcome, Report
from solvers.solver import Progress
from solvers.spaces import Vector


class SmallShift(NamedTuple):
    value: float
    shared: float
    """The one that the deep levels take, whose inverse would otherwise be made anew for every shift."""
    tol: float


SolveOne = Callable[[SmallShift, Vector, list[Vector], Progress | None], tuple[Vector, Report]]
"""It is given a shift, the source, vectors to make its guess from, and the progress."""

_SHARED_RANGE, _SHARED_BELOW_TOP = 100.0, 4.0  # the deep levels bear too large a shift better than too small
_GUESSED_FROM = 3
_NORM_OF_S = 2.0  # roughly
_COST_OF_A_SHIFT = 60.0
"""The two multigrid solves of one shift cost as much as CG does where |Q| / sqrt(shift) is this."""


def _needs_second_flavour(couplings: Couplings) -> bool:
    return couplings.flavours == 1 and couplings.twist != 0


def small_shifts(couplings: Couplings, shifts: Sequence[float]) -> list[int]:
    """The places of the shifts that multigrid is to take, the smallest first.

    CG's iterations grow as |Q| / sqrt(shift) for the smallest shift that it keeps. The division with the
    least estimated cost is chosen. It depends on no measured time, so a rerun gives the same bits.
    """
    order = sorted((k for k, shift in enumerate(shifts) if shift >= 0), key=shifts.__getitem__)
    if len(order) < len(shifts):  # a negative shift is no site term, and CG would take as long for it alone
        return []
    gap = couplings.scale * max(0.0, abs(couplings.twist + couplings.rho) - abs(couplings.epsilon))
    roots = [math.sqrt(shifts[k] + gap**2) for k in order]
    by_cg = [_NORM_OF_S * couplings.scale / root if root else math.inf for root in roots] + [0.0]
    each = _COST_OF_A_SHIFT * (1 + _needs_second_flavour(couplings))
    return order[: min(range(len(by_cg)), key=lambda count: count * each + by_cg[count])]


def shared_shifts(descending: Sequence[float]) -> list[float]:
    """For each shift, the one that stands in for it and its neighbours on the deep levels."""
    shared: list[float] = []
    while rest := descending[len(shared) :]:
        group = [shift for shift in rest if shift * _SHARED_RANGE >= rest[0]]
        shared += [max(group[-1], group[0] / _SHARED_BELOW_TOP)] * len(group)
    return shared


def solve_divided(
    S: Schur,
    request: Request,
    b: Vector,
    guesses: Sequence[Vector],
    solve_one: SolveOne,
    progress: Progress | None,
) -> tuple[list[Vector], Report]:
    """The guesses, if there are any, the solutions and the outcomes are in the order of the shifts."""
    shifts, tolerances = request.shifts or (), request.tolerances
    small = small_shifts(S.stencil.couplings, shifts)[::-1]
    large = [k for k in range(len(shifts)) if k not in small]
    solutions: dict[int, Vector] = {}
    reports: list[Report] = []

    def continued() -> Progress | None:
        done = sum(report.iterations for report in reports)
        return progress and (lambda iterations, residual: progress(done + iterations, residual))

    if large:
        found, report = CGInverse(CG(), Normal(S)).solve_shifted(
            b,
            [shifts[k] for k in large],
            [tolerances[k] for k in large],
            progress,
            [guesses[k] for k in large if guesses],
        )
        solutions |= dict(zip(large, found, strict=True))
        reports.append(report)
    for k, shared in zip(small, shared_shifts([shifts[k] for k in small]), strict=True):
        nearest = [solutions[j] for j in sorted(solutions, key=shifts.__getitem__)[:_GUESSED_FROM]]
        nearest = [guesses[k]] if guesses else nearest
        solutions[k], report = solve_one(
            SmallShift(shifts[k], shared, tolerances[k]), b, nearest, continued()
        )
        reports.append(report)
    outcomes: dict[int, Outcome] = dict(
        zip(large + small, (each for it in reports for each in it.outcomes), strict=True)
    )
    history, done = reports[0].history, reports[0].iterations
    for report in reports[1:]:
        history.extend(report.history, done)
        done += report.iterations
    return [solutions[k] for k in range(len(shifts))], Report(
        outcomes=tuple(replace(outcomes[k], shift=shift) for k, shift in enumerate(shifts)),
        iterations=done,
        history=history,
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
    )


class ShiftCarrier:
    """It has the operators whose site terms carry the shifts of one operator.

    One flavour with a twist has no such term, so it is solved as the upper flavour of a degenerate doublet.
    """

    def __init__(self, stencil: Stencil) -> None:
        self._space, self._stencil = stencil.space, stencil
        self._shifted: dict[tuple[float, float], Stencil] = {}
        if _needs_second_flavour(stencil.couplings):
            self._stencil = stencil.for_two_flavours
            weakref.finalize(self, self._stencil.space.release).atexit = False

    def shifted(self, shift: SmallShift) -> Stencil:
        if (key := (shift.value, shift.shared)) not in self._shifted:
            self._shifted[key] = self._stencil.shifted(*key)
        return self._shifted[key]

    def embedded(self, b: Any) -> Vector:
        if (space := self._stencil.space) is self._space:
            return b
        return space.wrap(self._space.stack([b, self._space.zeros(1, b.storage)]).buffer, 1, b.storage)

    def extracted(self, x: Any) -> Vector:
        if self._stencil.space is self._space:
            return x
        return self._space.split(self._space.wrap(x.buffer, 2, x.storage))[0]
