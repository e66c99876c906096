"""Running a `Problem`: from its files to its record."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from lqcd.device import choose_backend
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.geometry.lattice import show
from lqcd.geometry.world import ALONE, World
from lqcd.io.npy import write_spinor
from lqcd.io.outputs import PROPAGATOR, SPINOR_ARRAY, Kind
from lqcd.io.propagator import write_propagator
from lqcd.problems import provenance
from lqcd.problems.describing import describe_history, describe_solutions
from lqcd.problems.inputs import build_operator, read_guesses, read_inputs, smear_source
from lqcd.problems.problem import Problem
from lqcd.problems.sizing import require_room, size_of
from lqcd.records import FORMAT
from lqcd.solving.preparing import METHODS, prepare
from lqcd.solving.solve import Solution, attempt
from lqcd.wilson.dirac import Dirac
from solvers.plugins import blaming
from solvers.solver import Progress, SetupProgress, Solver, silent


@dataclass(frozen=True)
class Solved:
    problem: Problem
    gauge: GaugeField
    method: Solver
    """The solver as it was prepared, with its set-up."""
    solutions: list[Solution]
    """One for each mass."""
    record: dict[str, Any]

    def save_solution(self, path: Path) -> None:
        """Write a .npy array, or a propagator in tmLQCD's LIME layout. Collective."""
        problem, solution = self.problem, self.solutions[0]
        if solution_kind(problem, path) is SPINOR_ARRAY:
            x = np.stack([each.x for each in self.solutions]) if problem.masses else solution.x
            write_spinor(path, x, self.gauge.lattice)
            return
        write_propagator(
            path,
            solution.x if len(solution.outcomes) > 1 else solution.x[None],
            self.gauge.lattice,
            kappa=problem.kappa,
            two_kappa_mu=problem.couplings.twist,
            two_kappa_mubar=problem.two_kappa_mubar,
            two_kappa_epsbar=problem.two_kappa_epsbar,
            iterations=[outcome.iterations for outcome in solution.outcomes],
            residual2=[outcome.true_residual**2 for outcome in solution.outcomes],
            gauge=self.gauge,
            solver=problem.solver.rpartition(":")[2].upper(),
        )


def solution_kind(problem: Problem, path: Path) -> Kind:
    """The kind of file that the name of --output asks for, if the problem's solution can be one."""
    if path.suffix.lower() == ".npy":
        return SPINOR_ARRAY
    if path.suffix.lower() != ".lime":
        raise InputError(f"--output must end in .npy or .lime, not {path.name!r}")
    if problem.system != "full":
        raise InputError("a .lime output is a propagator, so it needs --system full or --source point")
    if problem.masses:
        raise InputError("a .lime output is a propagator of one mass: write several to a .npy file")
    return PROPAGATOR


def run(
    problem: Problem,
    world: World = ALONE,
    progress: Progress | None = None,
    setting_up: SetupProgress = silent,
    gauge: GaugeField | None = None,
    with_setup: Solver | None = None,
) -> Solved:
    """A solve that does not converge still returns, with a record that says so. Collective.

    An earlier run may lend its gauge field, and the problem's solver with a set-up that fits.
    """
    start = time.perf_counter()
    backend, method = choose_backend(problem.backend, world), with_setup or problem.method
    with blaming(METHODS.plugin_files(method)):
        if with_setup is None:
            require_room(problem, backend, world)
        else:  # the set-up has its memory already, but the source must still fit the lattice
            size_of(problem, backend.name, world.size)
        gauge, source, problem = read_inputs(problem, world, gauge)
        source = smear_source(problem, gauge, source, backend)
        guesses = read_guesses(problem, gauge.lattice, source)
        lightest, built = build_operator(problem, gauge, backend), time.perf_counter()
        method, prepared = prepare(lightest, method, setting_up), time.perf_counter()
        settings: dict[str, Any] = {"system": problem.system, "shifts": problem.shifts, "solver": method}
        solutions = []
        for mass, guess in zip(problem.masses or [None], guesses, strict=True):
            is_heavier = isinstance(lightest, Dirac) and mass not in (None, lightest.two_kappa_mu)
            operator = lightest.with_mu(two_kappa_mu=mass) if is_heavier else lightest  # type: ignore[attr-defined]
            solutions.append(attempt(operator, source, guess=guess, progress=progress, **settings))
    setup_seconds = time.perf_counter() - start - sum(solution.seconds for solution in solutions)
    problem = replace(
        problem, backend=backend.name, grid=show(gauge.lattice.grid), transport=lightest.transport
    )
    problem, solver_seconds = problem.solved_by(method), sum(each.solver_setup_seconds for each in solutions)
    record = {
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        **describe_solutions(problem, lightest, solutions),
        "setup_seconds": setup_seconds,
        "solver_setup_seconds": solver_seconds and solver_seconds + prepared - built,
        "lattice": list(gauge.lattice.dims),
        "inputs": problem.inputs(),
        "code": provenance.code(),
        "environment": provenance.environment(backend, world, lightest.transport),
        "history": describe_history(solutions[0].history),
    }
    return Solved(problem, gauge, method, solutions, record)


def check_fingerprints(problem: Problem, world: World = ALONE) -> None:
    """Raise InputError if the gauge field or the source is no longer what was recorded."""
    read_inputs(problem, world)
