"""The quarks, solvers and measurements that an input file describes, with every default filled in."""

import math
from dataclasses import dataclass

import solvers
from solvers.result import Report

_LOOSEST = 0.5  # a source that is already below an absolute tolerance still needs a valid one

Thetas = tuple[float, float, float, float]
"""Along x, y, z and t."""


def is_due(count: int, interval: int) -> bool:
    return interval > 0 and count % interval == 0


@dataclass(frozen=True)
class Quarks:
    """The arguments of a `Dirac`, or with `stilde_max` those of a `Doublet`."""

    kappa: float
    csw: float
    theta_x: float
    theta_y: float
    theta_z: float
    theta_t: float
    two_kappa_mu: float | None = None
    rho: float | None = None
    two_kappa_mubar: float | None = None
    two_kappa_epsbar: float | None = None
    stilde_max: float | None = None

    @property
    def doublet(self) -> bool:
        return self.stilde_max is not None


@dataclass(frozen=True)
class Solver:
    options: solvers.Solver
    """But for its tolerance."""
    residual2: float
    relative: bool
    history: int = 0
    """The earlier solutions from which it takes its guess."""


@dataclass(frozen=True)
class CorrelatorMeasurement:
    interval: int
    quarks: Quarks
    solver: Solver
    samples: int
    every_slice: bool
    """Whether sample k has its source on time slice k, rather than on a random one."""


@dataclass(frozen=True)
class FlowMeasurement:
    interval: int
    step: float
    time: float


Measurement = CorrelatorMeasurement | FlowMeasurement


def relative_tolerance(solver: Solver, source_norm: float) -> float:
    residual, scale = math.sqrt(solver.residual2), 1.0 if solver.relative else source_norm
    return residual / scale if residual < _LOOSEST * scale else _LOOSEST


def describe_failure(report: Report, solver: solvers.Solver, precision_key: str) -> str:
    """With advice in the keys of an input file. Only CG converges whatever the spectrum."""
    is_cg = isinstance(solver, solvers.CG)
    other = "another UseSloppyPrecision or Recurrence" if is_cg else "Solver = cg"
    advice = {
        "maxiter": "the iteration limit was reached; raise MaxSolverIterations"
        + ("" if is_cg else f", or try {other}"),
        "stagnated": f"the true residual stopped falling; loosen {precision_key}, or try {other}",
        "breakdown": f"the iteration broke down; try {other}",
    }
    return (
        f"not converged: the true residual is {report.true_residual:.3g} after {report.iterations} "
        f"iterations; {advice[report.stop_reason]}"
    )
