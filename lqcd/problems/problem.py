"""A solve described by plain values: the flags of lqcd-solve, and the inputs of a record."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from lqcd.device import BACKENDS
from lqcd.device.transport import TRANSPORTS
from lqcd.errors import InputError
from lqcd.geometry.lattice import parse_extents, show
from lqcd.solving.solve import SYSTEMS
from solvers import CG

BUILT_IN_GAUGE = Path(__file__).parents[1] / "data" / "wilson_b5.80_8x8x8x16.f64.lime"
BUILT_IN_COUPLINGS = {"kappa": 0.1385, "csw": 1.74, "two_kappa_mu": 0.01385}


_MASSES = ("mu", "mubar", "epsbar")
_DOUBLET_MASSES = ("two_kappa_mubar", "two_kappa_epsbar")
_ONE_FLAVOUR = ("two_kappa_mu", "rho")
_SOLVER = tuple(option.name for option in fields(CG))
_FINGERPRINTED = {
    "gauge_fingerprint": ("gauge",),
    "source_fingerprint": ("gauge", "tile", "source", "seed"),
}


@dataclass(frozen=True)
class Problem:
    """Every setting of a solve, defaults included. One that does not apply is None.

    Build it with `Problem.resolve`. A fingerprint that is set is checked when the problem runs.
    """

    gauge: str | None
    """An absolute path, or None for the built-in field."""
    tile: int
    kappa: float
    csw: float
    theta_t: float
    two_kappa_mu: float | None
    rho: float | None
    two_kappa_mubar: float | None
    two_kappa_epsbar: float | None
    stilde_max: float | None
    system: str
    source: str
    seed: int | None
    shifts: tuple[float, ...] | None
    precision: str
    pipeline: int
    recurrence: str | None
    updates: str
    delta: float | None
    tol: float
    maxiter: int
    backend: str
    grid: str | None
    transport: str | None
    gauge_fingerprint: str | None
    source_fingerprint: str | None

    @classmethod
    def resolve(cls, given: Mapping[str, Any], recorded: Mapping[str, Any] | None = None) -> "Problem":
        """Fill in what `given` leaves open, from a record's inputs and then from the defaults.

        Keys are flag names with underscores, and None means not given. A given setting that does not
        apply is an error; a recorded one is dropped.
        """
        settings = _Settings(given, recorded)
        values = settings.field() | settings.couplings()
        values |= settings.system()
        values |= settings.solver() | settings.machine()
        for name, origins in _FINGERPRINTED.items():
            still_holds = recorded is not None and all(values[key] == recorded.get(key) for key in origins)
            values[name] = settings.recorded.get(name) if still_holds else None
        if (values["two_kappa_mubar"] is None) != (settings.recorded.get("two_kappa_mubar") is None):
            values["source_fingerprint"] = None
        return cls(**values)

    @property
    def doublet(self) -> bool:
        return self.two_kappa_mubar is not None

    @property
    def gauge_path(self) -> Path:
        return BUILT_IN_GAUGE if self.gauge is None else Path(self.gauge)

    @property
    def grid_extents(self) -> tuple[int, ...] | None:
        return None if self.grid is None else parse_extents(self.grid, "--grid")

    @property
    def solver(self) -> CG:
        return CG(**{name: getattr(self, name) for name in _SOLVER})

    def inputs(self) -> dict[str, Any]:
        """The `inputs` of a record."""
        return asdict(self) | {"shifts": None if self.shifts is None else list(self.shifts)}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class _Settings:
    """Given values over recorded ones over defaults, a group of settings at a time."""

    def __init__(self, given: Mapping[str, Any], recorded: Mapping[str, Any] | None) -> None:
        self.given = {name: value for name, value in given.items() if value is not None}
        self.recorded = {name: value for name, value in (recorded or {}).items() if value is not None}
        known = {field.name for field in fields(Problem)} | set(_MASSES)
        if unknown := sorted((self.given.keys() | self.recorded.keys()) - known):
            raise InputError(f"unknown setting {unknown[0]!r}")
        if recorded is None and "gauge" not in self.given:
            self.recorded = dict(BUILT_IN_COUPLINGS)

    def get(self, name: str, default: Any = None) -> Any:
        return self.given.get(name, self.recorded.get(name, default))

    def number(self, name: str, default: float | None = None) -> float:
        value = self.get(name, default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
            raise InputError(f"{_flag(name)} must be a finite number, not {value!r}")
        return float(value)

    def integer(self, name: str, default: int, least: int, most: int) -> int:
        value = self.get(name, default)
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
            raise InputError(f"{_flag(name)} must be an integer from {least} to {most}, not {value!r}")
        return value

    def choice(self, name: str, choices: tuple[str, ...]) -> str:
        value = self.get(name, choices[0])
        if value not in choices:
            raise InputError(f"{_flag(name)} must be one of {', '.join(choices)}, not {value!r}")
        return value

    def refuse(self, name: str, reason: str) -> None:
        if name in self.given:
            raise InputError(f"{_flag(name)} {reason}")

    def field(self) -> dict[str, Any]:
        gauge = self.get("gauge")
        return {
            "gauge": None if gauge is None else str(Path(str(gauge)).absolute()),
            "tile": self.integer("tile", 1, 1, 1024),
        }

    def couplings(self) -> dict[str, Any]:
        if self.get("kappa") is None:
            raise InputError("--kappa is required with --gauge")
        kappa = self.number("kappa")
        if kappa <= 0:
            raise InputError(f"--kappa must be positive, not {kappa}")
        one_flavour = [name for name in ("mu", *_ONE_FLAVOUR) if name in self.given]
        doublet = [name for name in ("mubar", "epsbar", *_DOUBLET_MASSES) if name in self.given]
        if one_flavour and doublet:
            raise InputError(
                f"{_flag(one_flavour[0])} is for one flavour and {_flag(doublet[0])} for the doublet"
            )
        for mass in _MASSES:
            if mass in self.given:
                self.refuse(f"two_kappa_{mass}", f"and --{mass} are the same setting: give one of them")
                self.given[f"two_kappa_{mass}"] = 2 * kappa * self.number(mass)
        values: dict[str, Any] = dict.fromkeys((*_ONE_FLAVOUR, *_DOUBLET_MASSES, "stilde_max"))
        if doublet or (not one_flavour and any(name in self.recorded for name in _DOUBLET_MASSES)):
            values |= {name: self.number(name, 0.0) for name in _DOUBLET_MASSES}
            values["stilde_max"] = self.number("stilde_max", 1.0)
            if values["stilde_max"] <= 0:
                raise InputError(f"--stilde-max must be positive, not {values['stilde_max']}")
        else:
            self.refuse("stilde_max", "is for the doublet, which --mubar and --epsbar select")
            values |= {name: self.number(name, 0.0) for name in _ONE_FLAVOUR}
        return values | {
            "kappa": kappa,
            "csw": self.number("csw", 0.0),
            "theta_t": self.number("theta_t", 1.0),
        }

    def system(self) -> dict[str, Any]:
        if self.given.get("system") == "qpqm" and self.recorded.get("source") == "point":
            del self.recorded["source"]
        source = str(self.get("source", "noise"))
        system = self.choice("system", SYSTEMS)
        if source == "point":
            if self.given.get("system") == "qpqm":
                raise InputError("--source point solves the full system: leave out --system qpqm")
            system = "full"
        elif source != "noise":
            source = str(Path(source).absolute())
        values: dict[str, Any] = {"system": system, "source": source, "seed": None, "shifts": None}
        if source == "noise":
            values["seed"] = self.integer("seed", 0, 0, 2**64 - 1)
        else:
            self.refuse("seed", "applies only to --source noise")
        if system == "qpqm":
            shifts = self.get("shifts")
            return values | {"shifts": None if shifts is None else CG.checked_shifts(shifts)}
        self.refuse("shifts", "applies only to --system qpqm")
        if self.given.get("rho", 0) != 0:
            self.refuse("rho", "applies only to --system qpqm: the full operator does not contain it")
        return values | {"rho": None}

    def solver(self) -> dict[str, Any]:
        options = {name: self.get(name) for name in _SOLVER if self.get(name) is not None}
        for name in CG.inapplicable(options) - self.given.keys():
            options.pop(name, None)
        return asdict(CG(**options))

    def machine(self) -> dict[str, Any]:
        # A record's grid and transport belong to its job, which a replay need not repeat.
        grid, transport = self.given.get("grid"), self.given.get("transport")
        return {
            "backend": self.choice("backend", BACKENDS),
            "grid": None if grid is None else show(parse_extents(str(grid), "--grid")),
            "transport": None if transport is None else self.choice("transport", TRANSPORTS),
        }
