"""What an input file asks for, with every default filled in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from solvers import CG

HEATBATH, DERIVATIVE, ACCEPTANCE, REVERSIBILITY = "heatbath", "derivative", "acc", "reversibility"


@dataclass(frozen=True)
class Quarks:
    """The arguments of a `Dirac`, or with `stilde_max` those of a `Doublet`."""

    kappa: float
    csw: float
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
    options: CG
    """But for its tolerance."""
    residual2: float
    relative: bool


@dataclass(frozen=True)
class GaugeAction:
    beta: float
    c1: float


@dataclass(frozen=True)
class Determinant:
    quarks: Quarks
    denominator: Quarks | None


@dataclass(frozen=True)
class Rational:
    quarks: Quarks
    stilde_min: float
    degree: int
    factors: range | None
    """None for the correction."""
    trace_log: bool
    spectrum_interval: int


@dataclass(frozen=True)
class MonomialSettings:
    name: str
    """Unique, even without regard to case."""
    timescale: int
    action: GaugeAction | Determinant | Rational
    solvers: dict[str, Solver]
    """By phase."""


@dataclass(frozen=True)
class Timescale:
    steps: int
    lambda_: float | None
    """Of 2MN, or None for the leapfrog."""


@dataclass(frozen=True)
class Settings:
    dims: tuple[int, ...]
    seed: int
    start: str | Path
    """hot, cold or a gauge file."""
    trajectories: int
    unconditional: int
    """The first so many trajectories skip the accept step."""
    save_interval: int
    save_bits: int
    reversibility_interval: int
    """0 for never, as for the other intervals."""
    monomials: tuple[MonomialSettings, ...]
    tau: float
    timescales: tuple[Timescale, ...]
    physics: dict[str, Any] = field(repr=False)
    """By the input's keys in lower case: all that defines the chain, and so cannot change along it."""
    tuning: dict[str, Any] = field(repr=False)
    """Likewise, the solvers' settings."""
    notes: tuple[str, ...]
    """What the user must be told about the input."""

    @property
    def fermion_names(self) -> list[str]:
        """In the order of the columns of output.data."""
        ordered = sorted(self.monomials, key=lambda monomial: monomial.timescale)
        return [monomial.name for monomial in ordered if monomial.solvers]

    @property
    def has_rectangles(self) -> bool:
        return any(isinstance(each.action, GaugeAction) and each.action.c1 != 0 for each in self.monomials)
