"""A solve described by plain values: the flags of lqcd-solve, and the inputs of a record."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.geometry.lattice import parse_extents
from lqcd.problems.settings import MASSES, OPTION_PREFIX, SOLVER_FLAGS, Resolver, solver_inputs
from lqcd.solving.preparing import METHODS
from lqcd.wilson.couplings import Couplings, FieldCouplings
from solvers.solver import Solver

BUILT_IN_GAUGE = Path(__file__).parents[1] / "data" / "wilson_b5.80_8x8x8x16.f64.lime"
BUILT_IN_COUPLINGS = {"kappa": 0.1385, "csw": 1.74, "two_kappa_mu": 0.01385}

# A recorded fingerprint is checked only as long as these settings are the recorded ones.
_FINGERPRINTED = {
    "gauge_fingerprint": ("gauge", "lattice"),
    "source_fingerprint": ("gauge", "lattice", "tile", "source", "seed", "source_time"),
}


@dataclass(frozen=True, kw_only=True)
class Problem(FieldCouplings):
    """Every setting of a solve, defaults included. A setting that does not apply is None.

    Build it with `Problem.resolve`. A fingerprint that is set is checked when the problem runs.
    """

    gauge: str | None
    """An absolute path, or None for the built-in field."""
    lattice: str | None
    tile: int
    two_kappa_mu: float | tuple[float, ...] | None
    rho: float | None
    two_kappa_mubar: float | None
    two_kappa_epsbar: float | None
    stilde_max: float | None
    system: str
    source: str
    seed: int | None
    source_site: tuple[int, ...] | None
    source_time: int | None
    smear_alpha: float | None
    smear_steps: int | None
    ape_alpha: float | None
    ape_steps: int | None
    guess: str | None
    shifts: tuple[float, ...] | None
    solver: str
    precision: str | None
    pipeline: int | None
    recurrence: str | None
    updates: str | None
    delta: float | None
    tol: float
    maxiter: int
    options: tuple[tuple[str, Any], ...]
    """The solver's options that have no flag of their own."""
    plugin_hash: str | None
    backend: str
    grid: str | None
    transport: str | None
    gauge_fingerprint: str | None
    source_fingerprint: str | None

    @classmethod
    def resolve(cls, given: Mapping[str, Any], recorded: Mapping[str, Any] | None = None) -> "Problem":
        """Fill in what `given` leaves open, from a record's inputs and then from the defaults.

        Keys are flag names with underscores, or solver.KEY, and None means not given. A given setting that
        does not apply is an error; a recorded one is dropped.
        """
        known = {field.name for field in fields(cls)} - {"options"} | set(MASSES)
        for name, value in sorted([*given.items(), *(recorded or {}).items()], key=lambda item: item[0]):
            if value is not None and name not in known and not name.startswith(OPTION_PREFIX):
                raise InputError(f"unknown setting {name!r}")
        is_built_in = recorded is None and given.get("gauge") is None
        resolver = Resolver(given, BUILT_IN_COUPLINGS if is_built_in else recorded or {})
        values = resolver.gauge_field() | resolver.couplings()
        values |= resolver.system() | resolver.smearing() | resolver.solver() | resolver.machine()
        for name, origins in _FINGERPRINTED.items():
            still_holds = recorded is not None and all(values[key] == recorded.get(key) for key in origins)
            values[name] = resolver.recorded.get(name) if still_holds else None
        if (values["two_kappa_mubar"] is None) != (resolver.recorded.get("two_kappa_mubar") is None):
            values["source_fingerprint"] = None  # the number of flavours has changed
        if values["shifts"] and (isinstance(values["two_kappa_mu"], tuple) or values["guess"]):
            raise InputError("--shifts takes neither several masses nor a guess")
        return cls(**values)

    @property
    def doublet(self) -> bool:
        return self.two_kappa_mubar is not None

    @property
    def masses(self) -> tuple[float, ...]:
        """The values of 2 kappa a mu, if there are several."""
        return self.two_kappa_mu if isinstance(self.two_kappa_mu, tuple) else ()

    @property
    def gauge_path(self) -> Path:
        return BUILT_IN_GAUGE if self.gauge is None else Path(self.gauge)

    @property
    def input_files(self) -> list[Path]:
        """Every file that the solve reads. An option of the solver may name one, as `load` of mg does."""
        named = [self.source, self.guess, *(value for _, value in self.options)]
        files = [Path(name) for name in named if isinstance(name, str) and os.path.isfile(name)]
        return [self.gauge_path, *files, *METHODS.plugin_files(self.method)]

    @property
    def file_extents(self) -> tuple[int, ...] | None:
        return None if self.lattice is None else parse_extents(self.lattice, "--lattice")

    @property
    def grid_extents(self) -> tuple[int, ...] | None:
        return None if self.grid is None else parse_extents(self.grid, "--grid")

    @property
    def couplings(self) -> Couplings:
        """The operator's couplings at the lightest mass, for which the solver is set up."""
        twist: Any = min(self.masses, key=abs) if self.masses else self.two_kappa_mubar or self.two_kappa_mu
        return Couplings(
            **self.field_couplings(),
            flavours=1 + self.doublet,
            twist=twist or 0.0,
            epsilon=self.two_kappa_epsbar or 0.0,
            rho=self.rho or 0.0,
        )

    @property
    def method(self) -> Solver:
        options = {name: getattr(self, name) for name in SOLVER_FLAGS} | dict(self.options)
        return METHODS.build(
            self.solver, {}, {name: each for name, each in options.items() if each is not None}
        )

    def solved_by(self, method: Solver) -> "Problem":
        """The same problem, with the options that the prepared method has chosen for the lattice."""
        chosen = solver_inputs(replace(method, tol=self.tol, maxiter=self.maxiter))
        del chosen["plugin_hash"]  # keep that of the code that ran, since its file may have been edited
        return replace(self, **chosen)

    def inputs(self) -> dict[str, Any]:
        """The `inputs` of a record."""
        plain = asdict(self)
        plain |= {OPTION_PREFIX + name: value for name, value in plain.pop("options")}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in plain.items()}
