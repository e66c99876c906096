"""Resolving the flags of lqcd-solve. A given value wins over a recorded one, and that over the default."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lqcd.device import BACKENDS
from lqcd.device.transport import TRANSPORTS
from lqcd.errors import InputError
from lqcd.gauge.smearing import checked_smearing
from lqcd.geometry.lattice import MAX_EXTENT, parse_extents, show
from lqcd.measure.sources import ORIGIN, SLICE_NOISES
from lqcd.solving.even_odd import SYSTEMS
from lqcd.solving.preparing import METHODS
from lqcd.wilson.couplings import FieldCouplings
from lqcd.wilson.dirac import checked_coupling, positive_coupling
from solvers import CG, checks
from solvers.plugins import file_of
from solvers.solver import Solver

MASSES = ("mu", "mubar", "epsbar")
SOLVER_FLAGS = ("precision", "pipeline", "recurrence", "updates", "delta", "tol", "maxiter")
"""The options of a solver that have a flag of their own, and go by that name in a record's inputs."""
OPTION_PREFIX = "solver."
"""In a record's inputs, every other option of the solver has this before its name."""
GENERATED_SOURCES = ("noise", "point", *SLICE_NOISES)
SMEARING = ("smear_alpha", "smear_steps", "ape_alpha", "ape_steps")

_DOUBLET_MASSES = ("two_kappa_mubar", "two_kappa_epsbar")
_ONE_FLAVOUR = ("two_kappa_mu", "rho")
_MOST_MASSES = 32


def solver_inputs(method: Solver) -> dict[str, Any]:
    options = METHODS.options_of(method)
    flags = {name: options.pop(name, None) for name in SOLVER_FLAGS}
    return flags | {"options": tuple(options.items()), "plugin_hash": METHODS.plugin_hash(method)}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _absolute(name: Any) -> str | None:
    return None if name is None else str(Path(str(name)).absolute())


class Resolver:
    """Each public method checks one group of settings, and returns them as fields of a `Problem`."""

    def __init__(self, given: Mapping[str, Any], recorded: Mapping[str, Any]) -> None:
        self.given, self.recorded = (
            {name: value for name, value in each.items() if value is not None} for each in (given, recorded)
        )

    def gauge_field(self) -> dict[str, Any]:
        lattice = (self.given if "gauge" in self.given else self.recorded | self.given).get("lattice")
        return {
            "gauge": _absolute(self._get("gauge")),
            "lattice": None if lattice is None else show(parse_extents(str(lattice), "--lattice")),
            "tile": checks.integer("--tile", self._get("tile", 1), 1, 1024),
        }

    def couplings(self) -> dict[str, Any]:
        if self._get("kappa") is None:
            raise InputError("--kappa is required with --gauge")
        kappa = self._positive("kappa")
        one_flavour = [name for name in ("mu", *_ONE_FLAVOUR) if name in self.given]
        doublet = [name for name in ("mubar", "epsbar", *_DOUBLET_MASSES) if name in self.given]
        if one_flavour and doublet:
            raise InputError(
                f"{_flag(one_flavour[0])} is for one flavour and {_flag(doublet[0])} for the doublet"
            )
        for mass in MASSES:
            if mass in self.given:
                self._refuse(f"two_kappa_{mass}", f"and --{mass} are the same setting: give one of them")
                self.given[f"two_kappa_{mass}"] = self._masses(mass, 2 * kappa)
        values: dict[str, Any] = dict.fromkeys((*_ONE_FLAVOUR, *_DOUBLET_MASSES, "stilde_max"))
        if doublet or (not one_flavour and any(name in self.recorded for name in _DOUBLET_MASSES)):
            values |= {name: self._number(name, 0.0) for name in _DOUBLET_MASSES}
            values["stilde_max"] = self._positive("stilde_max", 1.0)
        else:
            self._refuse("stilde_max", "is for the doublet, which --mubar and --epsbar select")
            values |= {"two_kappa_mu": self._masses("two_kappa_mu"), "rho": self._number("rho", 0.0)}
        defaults = FieldCouplings(kappa=kappa).field_couplings()
        return values | {name: self._number(name, default) for name, default in defaults.items()}

    def system(self) -> dict[str, Any]:
        wants_qpqm, implying_full = self.given.get("system") == "qpqm", ("point", *SLICE_NOISES)
        if wants_qpqm and self.recorded.get("source") in implying_full:
            del self.recorded["source"]
        source, system = str(self._get("source", "noise")), self._choice("system", SYSTEMS)
        if source in implying_full:
            if wants_qpqm:
                raise InputError(f"--source {source} solves the full system: leave out --system qpqm")
            system = "full"
        values = self._source(source) | {"system": system, "guess": _absolute(self._get("guess"))}
        if system == "qpqm":
            shifts = self._get("shifts")
            return values | {"shifts": None if shifts is None else CG.checked_shifts(shifts)}
        self._refuse("shifts", "applies only to --system qpqm")
        if self.given.get("rho", 0) != 0:
            self._refuse("rho", "applies only to --system qpqm: the full operator does not contain it")
        return values | {"rho": None, "shifts": None}

    def smearing(self) -> dict[str, Any]:
        """Gaussian smearing of the source, and APE smearing of the links that it uses. 0 steps are none."""
        values: dict[str, Any] = dict.fromkeys(SMEARING)
        for alpha, steps in (SMEARING[:2], SMEARING[2:]):
            if not self._get(steps):
                for name in SMEARING[SMEARING.index(alpha) :]:
                    if self.given.get(name):
                        self._refuse(name, f"applies only with {_flag(steps)}")
                break
            if self._get(alpha) is None:
                raise InputError(f"{_flag(steps)} needs {_flag(alpha)}")
            values[alpha], values[steps] = checked_smearing(_flag(alpha), self._get(alpha), self._get(steps))
        return values

    def solver(self) -> dict[str, Any]:
        given, recorded = self._solver_settings(self.given), self._solver_settings(self.recorded)
        if "solver" in given and given["solver"] != recorded.get("solver", "cg"):
            recorded = {name: recorded[name] for name in recorded.keys() & {"tol"}}
        if given.get("pipeline") == 0:
            recorded.pop("recurrence", None)
        for name, value in recorded.items():
            if file_of(value) and name not in given:
                flag = f"--{name} " if name in ("solver", "recurrence") else f"--set {name}="
                raise InputError(
                    f"the record was solved with a plug-in, and a record never runs one: "
                    f"if you trust it, add {flag}{value}"
                )
        name = given.pop("solver", recorded.pop("solver", "cg"))
        return {"solver": name} | solver_inputs(METHODS.build(name, given, recorded))

    def machine(self) -> dict[str, Any]:
        # A record's grid and transport belong to its job, which a replay need not repeat.
        grid, transport = self.given.get("grid"), self.given.get("transport")
        return {
            "backend": self._choice("backend", BACKENDS),
            "grid": None if grid is None else show(parse_extents(str(grid), "--grid")),
            "transport": None if transport is None else self._choice("transport", TRANSPORTS),
        }

    def _source(self, source: str) -> dict[str, Any]:
        values: dict[str, Any] = {"source": source if source in GENERATED_SOURCES else _absolute(source)}
        readers: dict[str, tuple[tuple[str, ...], Callable[[], Any]]] = {
            "seed": (("noise", *SLICE_NOISES), lambda: self._integer("seed", 2**64 - 1)),
            "source_time": (tuple(SLICE_NOISES), lambda: self._integer("source_time", MAX_EXTENT)),
            "source_site": (("point",), self._site),
        }
        for name, (sources, read) in readers.items():
            if source not in sources:
                self._refuse(name, f"applies only to --source {' or '.join(sources)}")
            values[name] = read() if source in sources else None
        return values

    def _site(self) -> tuple[int, ...]:
        site = self._get("source_site", ORIGIN)
        if not isinstance(site, list | tuple) or len(site) != 4:
            raise InputError(f"--source-site must be four integers x,y,z,t, not {site!r}")
        return tuple(checks.integer("each of --source-site", each, 0, MAX_EXTENT) for each in site)

    @staticmethod
    def _solver_settings(values: Mapping[str, Any]) -> dict[str, Any]:
        settings = {name: values[name] for name in ("solver", *SOLVER_FLAGS) if name in values}
        for name in values:
            if name.startswith(OPTION_PREFIX):
                if (option := name.removeprefix(OPTION_PREFIX)) in settings:
                    raise InputError(f"--set {option} and --{option} are the same setting: give one of them")
                settings[option] = values[name]
        return {name: _absolute(value) if file_of(value) else value for name, value in settings.items()}

    def _get(self, name: str, default: Any = None) -> Any:
        return self.given.get(name, self.recorded.get(name, default))

    def _number(self, name: str, default: float | None = None) -> float:
        return checked_coupling(_flag(name), self._get(name, default))

    def _positive(self, name: str, default: float | None = None) -> float:
        return positive_coupling(_flag(name), self._get(name, default))

    def _integer(self, name: str, most: int) -> int:
        return checks.integer(_flag(name), self._get(name, 0), 0, most)

    def _masses(self, name: str, factor: float = 1.0) -> float | tuple[float, ...]:
        if not isinstance(values := self._get(name), list | tuple):
            return factor * self._number(name, 0.0)
        listed = checks.numbers(_flag(name), values, _MOST_MASSES)
        masses = tuple(factor * checked_coupling(_flag(name), each) for each in listed)
        return masses if len(masses) > 1 else masses[0]

    def _choice(self, name: str, choices: tuple[str, ...]) -> str:
        return checks.choice(_flag(name), self._get(name, choices[0]), choices)

    def _refuse(self, name: str, reason: str) -> None:
        if name in self.given:
            raise InputError(f"{_flag(name)} {reason}")
