"""The one multigrid set-up that serves all monomials, and when it is refreshed."""

import math
from dataclasses import replace

from lqcd.fields.gauge import GaugeField
from lqcd.hmc.actions.fermion import Fermion
from lqcd.multigrid.solver import Multigrid
from lqcd.solving.preparing import prepare

_REFRESH_COST = 30  # in iterations. A time would make the chain depend on the machine.


class SharedMultigrid:
    """The set-up ages as the field moves, and is refreshed once that has cost as much as a refresh does."""

    def __init__(self) -> None:
        self.users: list[Fermion] = []
        self.refreshes = 0
        """This counts new set-ups too, apart from the first of each trajectory."""
        self.forget()

    def forget(self) -> None:
        """Drop the set-up, so a trajectory depends on no earlier one and a checkpoint needs no vectors."""
        self._prepared: Multigrid | None = None
        self._start_counting()

    def solver_for(self, options: Multigrid, gauge: GaugeField, new_setup: bool = False) -> Multigrid:
        lightest = min(self.users, key=lambda it: abs((it.quarks.two_kappa_mu or 0) + (it.quarks.rho or 0)))
        if self._prepared is None or new_setup:
            self.forget()
            self.refreshes += new_setup
            prepared = prepare(lightest.without_setup(gauge), options, seed=int(new_setup))
            assert isinstance(prepared, Multigrid)
            self._prepared = prepared
        elif self._wasted >= _REFRESH_COST:
            self._prepared.refresh(lightest.operator(gauge))
            self.refreshes += 1
            self._start_counting()
        return replace(self._prepared, tol=options.tol, maxiter=options.maxiter)

    def count_solve(self, kind: object, iterations: int, reduction: float) -> None:
        """Add up the iterations beyond the best rate, per decade of the residual, of this kind of solve."""
        if (decades := -math.log10(max(reduction, 1e-16))) >= 1:
            best = self._best_rates[kind] = min(iterations / decades, self._best_rates.get(kind, math.inf))
            self._wasted += max(0.0, iterations - 1 - best * decades)

    def _start_counting(self) -> None:
        self._best_rates: dict[object, float] = {}
        self._wasted = 0.0
