"""What an input file asks for, with every default filled in."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lqcd.geometry.lattice import Lattice
from lqcd.tmlqcd.settings import Measurement, Quarks, Solver

HEATBATH, DERIVATIVE, ACCEPTANCE, REVERSIBILITY = "heatbath", "derivative", "acc", "reversibility"
MONITOR = "monitor"
"""The phase of the solves that only `MonitorForces` needs."""
CHAIN_PHASES = (HEATBATH, DERIVATIVE, ACCEPTANCE)
"""Those that the chain itself needs."""

READ_IN = "readin"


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
    """One flavour, or the doublet."""
    stilde_min: float
    stilde_max: float
    degree: int
    factors: range | None
    """None for the correction."""
    trace_log: bool
    spectrum_interval: int

    @property
    def approximated(self) -> tuple[Quarks, float, float, int]:
        """This is equal for the monomials that share one rational approximation."""
        return self.quarks, self.stilde_min, self.stilde_max, self.degree


Action = GaugeAction | Determinant | Rational


@dataclass(frozen=True)
class MonomialSettings:
    name: str
    """Unique, even without regard to case."""
    timescale: int
    action: Action
    solvers: dict[str, Solver]
    """By phase."""


@dataclass(frozen=True)
class Timescale:
    type: str
    steps: int
    lambda_: float | None
    """None for a type that has none."""


@dataclass(frozen=True)
class Integrator:
    tau: float
    timescales: tuple[Timescale, ...]
    monitors_forces: bool


@dataclass(frozen=True)
class Settings:
    input_path: Path
    lattice: Lattice
    seed: int
    start: str | Path
    """hot, cold or a gauge file."""
    store_counter: int | str | None
    """`InitialStoreCounter`: a number or READ_IN."""
    saves_every_field: bool
    """With a store counter: whether conf.save is written after each trajectory, or only at the end."""
    trajectories: int
    """`Measurements`"""
    unconditional: int
    """The first so many trajectories skip the accept step."""
    save_interval: int
    save_bits: int
    reversibility_interval: int
    """0 for never, as for the other intervals."""
    monomials: tuple[MonomialSettings, ...]
    integrator: Integrator
    measurements: tuple[Measurement, ...]
    physics: dict[str, Any] = field(repr=False)
    """By the input's keys in lower case: all that defines the chain, and so cannot change along it."""
    tuning: dict[str, Any] = field(repr=False)
    """Likewise, the solvers' settings."""
    notes: tuple[str, ...]
    """What the user must be told about the input."""
    objections: tuple[str, ...]
    """Why the chain would not be the one that the input seems to ask for. They rule out a new chain."""

    @property
    def fermion_names(self) -> list[str]:
        """In the order of the columns of output.data."""
        ordered = sorted(self.monomials, key=lambda monomial: monomial.timescale)
        return [monomial.name for monomial in ordered if monomial.solvers]

    @property
    def has_rectangles(self) -> bool:
        return any(isinstance(each.action, GaugeAction) and each.action.c1 != 0 for each in self.monomials)
