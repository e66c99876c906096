"""The one multigrid set-up that serves all monomials, and when it is refreshed."""

import math
from dataclasses import replace

from lqcd.fields.gauge import GaugeField
from lqcd.hmc.actions.fermion import Fermion
from lqcd.multigrid.solver import Multigrid
from lqcd.solving.preparing import prepare

_REFRESH_COST = 30  # in iterations. A time would make the chain depend on the machine.


class SharedMultigrid:
    """It is refreshed once its decay has cost as many iterations as a refresh does."""

    def __init__(self) -> None:
        self.users: list[Fermion] = []
        self.refreshes = 0
        """New set-ups count too, but for the first of a trajectory."""
        self.forget()

    def forget(self) -> None:
        """Before each trajectory, which then depends on no earlier one. So a checkpoint holds no vectors."""
        self._prepared: Multigrid | None = None
        self._start_counting()

    def ready(self, options: Multigrid, gauge: GaugeField, anew: bool = False) -> Multigrid:
        lightest = min(
            self.users, key=lambda user: abs((user.quarks.two_kappa_mu or 0) + (user.quarks.rho or 0))
        )
        if self._prepared is None or anew:
            self.forget()
            self.refreshes += anew
            prepared = prepare(lightest.anew(gauge), options, seed=int(anew))
            assert isinstance(prepared, Multigrid)
            self._prepared = prepared
        elif self._wasted >= _REFRESH_COST:
            self._prepared.refresh(lightest.on(gauge))
            self.refreshes += 1
            self._start_counting()
        return replace(self._prepared, tol=options.tol, maxiter=options.maxiter)

    def note(self, kind: object, iterations: int, reduction: float) -> None:
        """Solves of one kind are compared by their iterations for each decade of the residual's fall."""
        if (decades := -math.log10(max(reduction, 1e-16))) >= 1:
            best = self._best_rates[kind] = min(iterations / decades, self._best_rates.get(kind, math.inf))
            self._wasted += max(0.0, iterations - 1 - best * decades)

    def _start_counting(self) -> None:
        self._best_rates: dict[object, float] = {}
        self._wasted = 0.0
