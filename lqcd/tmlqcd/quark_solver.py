"""Solving M x = b for the operator blocks of an input file, on one gauge field.

One multigrid set-up serves all the operators, and only one of them takes up memory at a time.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import solvers
from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.multigrid.solver import Multigrid
from lqcd.solving.preparing import METHODS, prepare
from lqcd.solving.solve import Solution, attempt
from lqcd.tmlqcd.settings import Quarks, Solver, describe_failure
from lqcd.wilson.dirac import Dirac, WilsonOperator

_MOST_CYCLES = 200
"""A multigrid that the input did not ask for is given up after so many iterations. It usually takes 20."""


@dataclass(frozen=True)
class Solved:
    solution: Solution
    method: solvers.Solver

    @property
    def failures(self) -> list[str | None]:
        """For each source, why it failed and which keys to change, or None if it converged."""
        reports = (
            replace(self.solution, outcomes=(each,), iterations=each.iterations)
            for each in self.solution.outcomes
        )
        return [
            None if each.converged else describe_failure(each, self.method, "SolverPrecision")
            for each in reports
        ]


class QuarkSolver:
    """With `fastest`, it first tries the method that is usually fastest, and then the input's. Collective."""

    def __init__(
        self,
        gauge: GaugeField,
        fields: GaugeAlgebra,
        fastest: bool = False,
        warn: Callable[[str], object] = lambda message: None,
    ) -> None:
        self.gauge, self.fields, self._fastest, self._warn = gauge, fields, fastest, warn
        self.setup_seconds = 0.0
        """The time that multigrid's set-up has taken."""
        self._current: tuple[Quarks, WilsonOperator] | None = None
        self._multigrid: solvers.Solver | None = None
        self._beyond_fastest: set[Quarks] = set()

    def operator(self, quarks: Quarks) -> WilsonOperator:
        """It replaces the one before. If only the mass differs, it keeps the links and the clover term."""
        held, operator = self._current or (None, None)
        self._current = None
        if operator is None or held != quarks:
            if isinstance(operator, Dirac) and held == replace(quarks, two_kappa_mu=operator.two_kappa_mu):
                operator = operator.with_mu(two_kappa_mu=quarks.two_kappa_mu)
            else:
                del operator
                operator = quarks.operator(self.gauge, self.fields)
        self._current = quarks, operator
        return operator

    def release(self) -> None:
        """Free the operator and the set-up."""
        self._current = self._multigrid = None

    def solve(self, quarks: Quarks, solver: Solver, sources: Array, tol: float) -> Solved:
        """To the relative residual `tol`. A solve that fails is returned too."""
        own = solver.options
        if (first := self._faster_than(own, quarks)) is not None:
            try:
                solved = self._attempt(quarks, first, sources, tol)
                if solved.solution.converged:
                    return solved
                problem = f"it ended at a residual of {solved.solution.true_residual:.3g}"
                del solved
            except InputError as error:  # such as a lack of memory
                problem, self._fastest, self._multigrid = str(error), False, None
            self._beyond_fastest.add(quarks)
            self._warn(f"the input's Solver takes over from {METHODS.name_of(first)}, since {problem}")
        return self._attempt(quarks, own, sources, tol)

    def _faster_than(self, own: solvers.Solver, quarks: Quarks) -> solvers.Solver | None:
        is_deliberate = isinstance(own, Multigrid) or METHODS.plugin_files(own)
        if not self._fastest or is_deliberate or quarks in self._beyond_fastest:
            return None
        return Multigrid(maxiter=min(own.maxiter, _MOST_CYCLES))

    def _attempt(self, quarks: Quarks, method: solvers.Solver, sources: Array, tol: float) -> Solved:
        operator = self.operator(quarks)
        if isinstance(method, Multigrid):
            if self._multigrid is None:
                start, self._multigrid = time.perf_counter(), prepare(operator, method)
                self.setup_seconds += time.perf_counter() - start
            ready = replace(self._multigrid, tol=tol, maxiter=method.maxiter)
        else:
            ready = replace(method, tol=tol)
        return Solved(attempt(operator, sources, system="full", solver=ready), method)
