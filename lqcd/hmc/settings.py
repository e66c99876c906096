"""Plain values that define an HMC, with every default filled in. `lqcd.hmc.input` reads them from a file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lqcd.geometry.lattice import Lattice
from lqcd.hmc.integrators import Integrator
from lqcd.tmlqcd.settings import Measurement, Quarks, Solver

# Each solve belongs to a phase. The chain needs the first three, and only checks need the other two.
CHAIN_PHASES = HEATBATH, DERIVATIVE, ACCEPTANCE = "heatbath", "derivative", "acc"
REVERSIBILITY, MONITOR = "reversibility", "monitor"

READ_IN = "readin"
START_KEYS = ("startcondition", "gaugeconfiginputfile")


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
    """Some `factors` of the approximation for one flavour or the doublet, or with None its correction."""

    quarks: Quarks
    stilde_min: float
    stilde_max: float
    degree: int
    factors: range | None
    trace_log: bool
    spectrum_interval: int

    @property
    def approximation_key(self) -> tuple[Quarks, float, float, int]:
        """This is equal for the monomials that share one rational approximation."""
        return self.quarks, self.stilde_min, self.stilde_max, self.degree


Action = GaugeAction | Determinant | Rational


@dataclass(frozen=True)
class MonomialSettings:
    name: str
    """No two monomials have the same name, even without regard to case."""
    timescale: int
    action: Action
    solvers: dict[str, Solver]
    """The solver of each phase in which it solves."""


@dataclass(frozen=True)
class Settings:
    input_path: Path
    lattice: Lattice
    seed: int
    start: str | Path
    """The first gauge field: hot, cold or a file."""
    store_counter: int | str | None
    """`InitialStoreCounter`, which is a number or READ_IN. With it, files are numbered as in tmLQCD."""
    saves_every_field: bool
    """With a store counter: whether conf.save is written after each trajectory, or only at the end."""
    trajectories: int
    """tmLQCD calls this `Measurements`."""
    thermalisation_sweeps: int
    """The first so many trajectories skip the accept step."""
    save_interval: int
    save_bits: int
    reversibility_interval: int
    """Each interval counts trajectories, and 0 means never."""
    monomials: tuple[MonomialSettings, ...]
    integrator: Integrator
    monitors_forces: bool
    measurements: tuple[Measurement, ...]
    physics: dict[str, Any] = field(repr=False)
    """All that defines the chain and so cannot change along it, by the input's keys in lower case."""
    tuning: dict[str, Any] = field(repr=False)
    """The solvers' settings in the same form. These may change along a chain."""
    notes: tuple[str, ...]
    """What the user must be told about the input."""
    objections: tuple[str, ...]
    """Why the chain would not be the one that the input seems to ask for. They rule out a new chain."""

    @property
    def fermion_names(self) -> list[str]:
        """The names of the fermion monomials, in the order of their columns in output.data."""
        ordered = sorted(self.monomials, key=lambda monomial: monomial.timescale)
        return [monomial.name for monomial in ordered if monomial.solvers]
