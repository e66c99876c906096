"""What an input file of tmLQCD's `invert` asks for, with every default filled in."""

from dataclasses import dataclass
from pathlib import Path

from lqcd.geometry.lattice import Lattice
from lqcd.tmlqcd.settings import Measurement, Quarks, Solver

POINT, TIME_SLICE, VOLUME, PION, GENERALISED_PION = SOURCE_TYPES = (
    "Point",
    "TimeSlice",
    "Volume",
    "PionTimeSlice",
    "GenPionTimeSlice",
)


@dataclass(frozen=True)
class OperatorBlock:
    quarks: tuple[Quarks, ...]
    """Those that each source is solved for: one, both signs of mu, or all the masses of CGMMS."""
    solver: Solver
    squared: bool
    """Whether it is CGMMS, whose files hold solutions of M^dagger M, and have one mass each."""
    bits: int
    writes: bool

    @property
    def doublet(self) -> bool:
        return self.quarks[0].doublet


@dataclass(frozen=True)
class SourceSettings:
    kind: str
    """One of SOURCE_TYPES."""
    read: bool
    save: bool
    stem: str
    site: tuple[int, ...]
    """x, y, z and t of a point source."""
    time: int | None
    """None if it is to be detected, or drawn at random."""
    indices: range
    samples: int

    @property
    def is_indexed(self) -> bool:
        """Whether `Indices` applies, and the names of files have an index in place of a sample."""
        return self.kind in (POINT, TIME_SLICE)


@dataclass(frozen=True)
class Job:
    input_path: Path
    lattice: Lattice
    seed: int
    gauge_stem: str
    numbers: range
    """Those of the gauge fields."""
    operators: tuple[OperatorBlock, ...]
    """Empty if only the measurements are to be made."""
    sources: SourceSettings
    propagator_stem: str
    split: bool
    measurements: tuple[Measurement, ...]
    notes: tuple[str, ...]

    @property
    def appends_to_sources(self) -> bool:
        return self.sources.kind == GENERALISED_PION and Path(self.propagator_stem) == Path(self.sources.stem)
