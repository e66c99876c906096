"""The quarks, solvers and measurements that an input file describes, with every default filled in."""

import math
from dataclasses import asdict, dataclass, replace

import solvers
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.wilson.couplings import FieldCouplings
from lqcd.wilson.dirac import Dirac, Doublet, WilsonOperator
from solvers.result import Report

_LOOSEST = 0.5  # a source that is already below an absolute tolerance still needs a valid one

Thetas = dict[str, float]  # the boundary phases, under their names in `FieldCouplings`


def is_due(count: int, interval: int) -> bool:
    return interval > 0 and count % interval == 0


@dataclass(frozen=True, kw_only=True)
class Quarks(FieldCouplings):
    """The arguments of a `Dirac`, or with `stilde_max` those of a `Doublet`. The other masses are None."""

    two_kappa_mu: float | None = None
    rho: float | None = None
    two_kappa_mubar: float | None = None
    two_kappa_epsbar: float | None = None
    stilde_max: float | None = None

    @property
    def doublet(self) -> bool:
        return self.stilde_max is not None

    @property
    def negated_mu(self) -> "Quarks":
        return replace(self, two_kappa_mu=0.0 - (self.two_kappa_mu or 0.0))

    def operator(self, gauge: GaugeField, fields: GaugeAlgebra) -> WilsonOperator:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        kind = Doublet if self.doublet else Dirac
        return kind(gauge, backend=fields.backend, transport=fields.wanted_transport, **given)


@dataclass(frozen=True)
class Solver:
    """A method, and tmLQCD's bound on the squared residual, which sets its tolerance for each source."""

    options: solvers.Solver
    squared_residual: float
    relative: bool
    history: int = 0
    """The number of earlier solutions from which it builds its starting guess."""
    multigrid_shifts: bool = True
    """Whether an HMC may give the small shifts of its solves to multigrid."""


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


@dataclass(frozen=True)
class PolyakovMeasurement:
    interval: int
    direction: int
    """As tmLQCD numbers them: 0, 1, 2, 3 for t, x, y, z."""


Measurement = CorrelatorMeasurement | FlowMeasurement | PolyakovMeasurement


def relative_tolerance(solver: Solver, source_norm: float) -> float:
    residual, scale = math.sqrt(solver.squared_residual), 1.0 if solver.relative else source_norm
    return residual / scale if residual < _LOOSEST * scale else _LOOSEST


def describe_failure(report: Report, solver: solvers.Solver, precision_key: str) -> str:
    """Say why a solve failed and which keys to change. Only CG converges whatever the spectrum."""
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
        f"iterations; {'; '.join([advice[report.stop_reason], *report.notes])}"
    )
