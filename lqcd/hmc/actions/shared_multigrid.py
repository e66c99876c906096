"""The one multigrid set-up that serves all monomials: which solves use it, and when it is refreshed."""

import math
from collections.abc import Sequence
from dataclasses import replace

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.hmc.actions.fermion import Fermion
from lqcd.multigrid.solver import Multigrid
from lqcd.solving.even_odd import first_operator
from lqcd.tmlqcd.settings import Solver

_SET_UP_COST = 250  # in iterations. A time would make the chain depend on the machine.


class SharedMultigrid:
    """The set-up ages as the field moves. Its vectors are smoothed as soon as they are stale.

    If the iterations grow all the same, it is made anew once that growth has cost as much as a set-up does.
    """

    def __init__(self) -> None:
        self._users: list[tuple[Fermion, Multigrid]] = []
        self._prepared: Multigrid | None = None
        self.refreshes = 0
        """This counts the set-ups, apart from the first of each trajectory."""
        self.forget()

    def add_user(self, fermion: Fermion, solvers: Sequence[Solver]) -> None:
        """Take note of a monomial, if any of its solvers is multigrid."""
        for options in (each.options for each in solvers if isinstance(each.options, Multigrid)):
            self._users.append((fermion, options.unprepared()))
            first = self._users[0][1]
            if replace(self._users[-1][1], tol=first.tol, maxiter=first.maxiter) != first:
                raise InputError("all monomials share one multigrid, so they must give it the same options")

    @property
    def has_users(self) -> bool:
        return bool(self._users)

    @property
    def lightest(self) -> tuple[Fermion, Multigrid]:
        """The quarks on which the set-up is made, and the options that it is made with."""
        return min(self._users, key=lambda user: abs(user[0].couplings.twist + user[0].couplings.rho))

    def options_for(self, fermion: Fermion, solver: Solver, has_shifts: bool) -> Multigrid | None:
        """The multigrid that is to make this solve, or None if the solver's own method is.

        Rational monomials name CG, as tmLQCD has nothing else for them. They take multigrid where the chain
        has a set-up for their kappa anyway, unless they are pinned to CG.
        """
        if isinstance(solver.options, Multigrid):
            return solver.options
        if not (has_shifts and solver.multigrid_shifts and self.has_users):
            return None
        lightest, options = self.lightest
        is_served = lightest.couplings.field_couplings() == fermion.couplings.field_couplings()
        return replace(options, maxiter=solver.options.maxiter) if is_served else None

    def forget(self) -> None:
        """Drop the set-up, so a trajectory depends on no earlier one and a checkpoint needs no vectors."""
        if self._prepared is not None:
            self._prepared.forget_set_up()
        self._served_field: object = None
        self._best_rates: dict[object, float] = {}
        self._wasted = 0.0

    @property
    def is_worn_out(self) -> bool:
        return self._wasted >= _SET_UP_COST

    def solver_for(self, gauge: GaugeField, is_again: bool = False) -> Multigrid:
        """The solver with a set-up for this field. A trajectory's later set-ups start from other noise."""
        lightest, options = self.lightest
        if self._prepared is None or self._served_field is None:
            self.refreshes += is_again
            seeded = replace(self._prepared or options, seed=options.seed ^ is_again)
            self._prepared = replace(set_up(lightest, gauge, seeded), seed=options.seed)
        elif gauge.identity != self._served_field:
            self._prepared.refresh(lightest.operator(gauge), rounds=0)
        self._served_field = gauge.identity
        return self._prepared

    def count_solve(self, kind: object, iterations: int, reduction: float) -> None:
        """Add up the iterations beyond the best rate, per decade of the residual, of this kind of solve."""
        if (decades := -math.log10(max(reduction, 1e-16))) >= 1:
            best = self._best_rates[kind] = min(iterations / decades, self._best_rates.get(kind, math.inf))
            self._wasted += max(0.0, iterations - 1 - best * decades)


def set_up(fermion: Fermion, gauge: GaugeField, options: Multigrid) -> Multigrid:
    stencil = fermion.operator(gauge).schur.stencil
    with stencil.space.lock, stencil.space.backend.keeping_no_cache():
        return options.prepared(first_operator(stencil, options))
