"""Running a `Problem`: from its files to its record."""

import math
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.device import choose_backend
from lqcd.device.backend import Backend
from lqcd.errors import InputError
from lqcd.fields.fingerprint import fingerprint
from lqcd.fields.gauge import GaugeField
from lqcd.files import require_writable
from lqcd.geometry.lattice import Lattice, show
from lqcd.geometry.world import ALONE, World
from lqcd.io import load_gauge
from lqcd.io.npy import read_spinor, write_spinor
from lqcd.io.propagator import write_propagator
from lqcd.measure.sources import gaussian, unit_sources
from lqcd.problems import provenance
from lqcd.problems.problem import Problem
from lqcd.problems.sizing import require_room
from lqcd.records import FORMAT
from lqcd.solving.solve import Solution, attempt
from lqcd.wilson.dirac import Dirac, Doublet, WilsonOperator
from solvers.cg.run import Progress
from solvers.result import History, Outcome

_HISTORY_POINTS = 2000


@dataclass(frozen=True)
class Solved:
    problem: Problem
    gauge: GaugeField
    solution: Solution
    record: dict[str, Any]

    def save_solution(self, path: Path) -> None:
        """As .npy, or as a propagator in tmLQCD's LIME layout. Collective."""
        problem, solution = self.problem, self.solution
        check_output(problem, path)
        if path.suffix.lower() == ".npy":
            write_spinor(path, solution.x, self.gauge.lattice)
            return
        write_propagator(
            path,
            solution.x if problem.source == "point" else solution.x[None],
            self.gauge.lattice,
            kappa=problem.kappa,
            two_kappa_mu=problem.two_kappa_mu,
            two_kappa_mubar=problem.two_kappa_mubar,
            two_kappa_epsbar=problem.two_kappa_epsbar,
            iterations=[outcome.iterations for outcome in solution.outcomes],
            residual2=[outcome.true_residual**2 for outcome in solution.outcomes],
            gauge=self.gauge,
        )


def check_output(problem: Problem, path: Path) -> None:
    if path.suffix.lower() not in (".npy", ".lime"):
        raise InputError(f"--output must end in .npy or .lime, not {path.name!r}")
    if path.suffix.lower() == ".lime" and problem.system != "full":
        raise InputError("a .lime output is a propagator, so it needs --system full or --source point")
    if any(path.resolve() == Path(name).resolve() for name in (problem.gauge_path, problem.source)):
        raise InputError(f"--output {path} would overwrite an input of this solve")
    require_writable(path)


def run(problem: Problem, world: World = ALONE, progress: Progress | None = None) -> Solved:
    """A solve that does not converge still returns, with a record that says so. Collective."""
    start = time.perf_counter()
    backend = choose_backend(problem.backend, world)
    require_room(problem, backend, world)
    gauge, source, problem = _inputs(problem, world)
    operator = build_operator(problem, gauge, backend)
    solution = attempt(
        operator,
        source,
        system=problem.system,
        shifts=problem.shifts,
        progress=progress,
        **vars(problem.solver),
    )
    setup_seconds = time.perf_counter() - start - solution.seconds
    problem = replace(
        problem, backend=backend.name, grid=show(gauge.lattice.grid), transport=operator.transport
    )
    slices = _norm2_by_time(solution.x, gauge.lattice)
    is_point = problem.source == "point"
    record = {
        "format": FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "converged": solution.converged,
        "stop_reason": solution.stop_reason,
        "iterations": solution.iterations,
        "true_residual": solution.true_residual,
        "seconds": max(world.gather(solution.seconds)),
        "setup_seconds": setup_seconds,
        "solution_norm2": float(slices.sum()),
        "lattice": list(gauge.lattice.dims),
        "shifts": [describe_outcome(outcome) for outcome in solution.outcomes] if problem.shifts else None,
        "sources": [describe_outcome(outcome) for outcome in solution.outcomes] if is_point else None,
        "pion_correlator": ((2 * problem.kappa) ** 2 * slices).tolist() if is_point else None,
        "inputs": problem.inputs(),
        "code": provenance.code(),
        "environment": provenance.environment(backend, world, operator.transport),
        "history": describe_history(solution.history),
    }
    return Solved(problem, gauge, solution, record)


def check_fingerprints(problem: Problem, world: World = ALONE) -> None:
    """Raise InputError if the gauge field or the source is no longer what was recorded."""
    _inputs(problem, world)


def build_operator(problem: Problem, gauge: GaugeField, backend: Backend) -> WilsonOperator:
    names = (
        ("two_kappa_mubar", "two_kappa_epsbar", "stilde_max") if problem.doublet else ("two_kappa_mu", "rho")
    )
    given = {name: getattr(problem, name) for name in ("kappa", "csw", "theta_t", "transport", *names)}
    settings = {name: value for name, value in given.items() if value is not None}
    return (Doublet if problem.doublet else Dirac)(gauge, backend=backend, **settings)


def describe_outcome(outcome: Outcome) -> dict[str, Any]:
    names = ["converged", "stop_reason", "iterations", "true_residual"]
    if outcome.shift is None:
        return {name: getattr(outcome, name) for name in names}
    own = {name: getattr(outcome, name) for name in ("shift", *names, "refinement_iterations")}
    return own | {"precisions": list(outcome.precisions)}


def describe_history(history: History) -> dict[str, Any]:
    """Thinned evenly and rounded, so that a record stays small."""
    *earlier, last = history.iterated
    kept = [*earlier[:: math.ceil(len(history.iterated) / _HISTORY_POINTS)], last]
    return {
        "iterations": [iteration for iteration, _ in kept],
        "residuals": [float(f"{residual:.6g}") for _, residual in kept],
        "updates": [
            {"iteration": iteration, "residual": residual} for iteration, residual in history.updates
        ],
    }


def _inputs(problem: Problem, world: World) -> tuple[GaugeField, NDArray[Any], Problem]:
    gauge = load_gauge(problem.gauge_path, tile=problem.tile, grid=problem.grid_extents, comm=world)
    _require_same("gauge field", problem.gauge_path, problem.gauge_fingerprint, gauge.fingerprint)
    lattice, flavours = gauge.lattice, (2,) * problem.doublet
    if problem.source == "point":
        source, mark = unit_sources(lattice, flavours), "origin"
    else:
        is_noise = problem.seed is not None
        source = (
            gaussian(lattice, flavours, problem.seed or 0)
            if is_noise
            else read_spinor(problem.source, lattice, flavours)
        )
        mark = fingerprint(np.moveaxis(source, 0, 4) if flavours else source, lattice)
    _require_same("source", problem.source, problem.source_fingerprint, mark)
    return gauge, source, replace(problem, gauge_fingerprint=gauge.fingerprint, source_fingerprint=mark)


def _require_same(what: str, name: object, recorded: str | None, found: str) -> None:
    if recorded not in (None, found):
        raise InputError(
            f"the {what} {name} is not the recorded one: its fingerprint is {found}, not {recorded}"
        )


def _norm2_by_time(x: NDArray[Any], lattice: Lattice) -> NDArray[np.float64]:
    norms = np.zeros(lattice.dims[3])
    for spinor in x.reshape(-1, *x.shape[-6:]):
        norms[lattice.block[0]] += [np.vdot(values, values).real for values in spinor]
    return lattice.world.sum(norms)
