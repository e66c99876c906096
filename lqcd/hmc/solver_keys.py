"""The keys of an input file that say how a monomial solves."""

from dataclasses import dataclass
from typing import Any

from solvers.cg.options import UPDATES, recurrences

from lqcd.hmc.section import Section
from lqcd.hmc.settings import ACCEPTANCE, DERIVATIVE, HEATBATH, Solver
from solvers import CG

_FOR_EVERY_PHASE = (
    "Solver",
    "UseSloppyPrecision",
    "RefinementPrecision",
    "MaxSolverIterations",
    "Pipeline",
    "Recurrence",
    "ReliableUpdates",
    "ReliableDelta",
    "AcceptancePrecision",
)
HEATBATH_KEYS = tuple(f"HB_{key}" for key in _FOR_EVERY_PHASE)
SOLVER_KEYS = (*_FOR_EVERY_PHASE, "ForcePrecision", *HEATBATH_KEYS)

_PRECISIONS = {
    **dict.fromkeys(("double", "no"), "double"),
    **dict.fromkeys(("single", "float", "yes"), "double-single"),
    "half": "double-half",
}
_DOUBLE_CG = ("cg", "cgmms", "cgmmsnd")
_MIXED_CG = ("mixedcg", "rgmixedcg", "mixedcgmmsnd")


@dataclass(frozen=True)
class Defaults:
    """What the file says for all monomials."""

    pipeline: int
    recurrence: str
    relative: bool


def read_recurrence(section: Section, key: str, default: str) -> str:
    return section.choice(key, {name: name for name in recurrences()}, default)


def read_solvers(
    section: Section, phases: tuple[str, ...], shifted: bool, defaults: Defaults
) -> dict[str, Solver]:
    """Keys that make no difference to any of the phases are left unused."""
    effective: set[str] = set()
    solvers = {phase: _Phase(section, phase, effective).read(shifted, defaults) for phase in phases}
    section.leave_unused(*(key for key in SOLVER_KEYS if key not in effective))
    return solvers


class _Phase:
    def __init__(self, section: Section, phase: str, effective: set[str]) -> None:
        self._section, self._phase, self._effective = section, phase, effective

    def _key(self, name: str) -> str:
        return f"HB_{name}" if self._phase == HEATBATH and self._section.has(f"HB_{name}") else name

    def _used(self, name: str) -> str:
        self._effective.add(self._key(name))
        return self._key(name)

    def read(self, shifted: bool, defaults: Defaults) -> Solver:
        section = self._section
        options: dict[str, Any] = {
            "precision": self._precision(shifted),
            "pipeline": section.integer(self._used("Pipeline"), defaults.pipeline, 0),
            "recurrence": read_recurrence(section, self._key("Recurrence"), defaults.recurrence),
            "updates": section.choice(self._used("ReliableUpdates"), {u: u for u in UPDATES}, CG.updates),
            "delta": section.number(self._key("ReliableDelta"), CG().delta, above=0),
            "maxiter": section.integer(self._used("MaxSolverIterations"), 5000, 1),
        }
        if options["delta"] >= 1:
            raise section.error(self._key("ReliableDelta"), "must be below 1")
        inapplicable = CG.inapplicable(options)
        for option, key in (("recurrence", "Recurrence"), ("delta", "ReliableDelta")):
            if option in inapplicable:
                del options[option]
            else:
                self._used(key)
        key, default = (
            ("ForcePrecision", 1e-7) if self._phase == DERIVATIVE else ("AcceptancePrecision", 1e-16)
        )
        residual2 = section.number(self._used(key), default, above=0)
        if defaults.relative and residual2 >= 1:
            raise section.error(self._key(key), "must be below 1, since it is relative")
        return Solver(CG(**options), residual2, defaults.relative)

    def _precision(self, shifted: bool) -> str:
        section = self._section
        method = section.text(self._key("Solver"), "cg").lower()
        if method in _DOUBLE_CG + _MIXED_CG:
            self._used("Solver")
        default = "single" if method in _MIXED_CG else "double"
        precision = section.choice(self._used("UseSloppyPrecision"), _PRECISIONS, default)
        if not section.has(self._key("RefinementPrecision")):
            return precision
        refinement = section.choice(self._key("RefinementPrecision"), _PRECISIONS, default)
        if not shifted or (precision == "double" and refinement != "double"):
            return precision
        self._used("RefinementPrecision")
        return refinement


def describe_solvers(solvers: dict[str, Solver]) -> dict[str, Any]:
    """The resolved settings by lower-case key; those of the heatbath only where they differ."""
    usual = _described(solvers[ACCEPTANCE])
    if HEATBATH in solvers:
        usual |= {f"hb_{key}": own for key, own in _described(solvers[HEATBATH]).items() if own != usual[key]}
    return usual | ({"forceprecision": solvers[DERIVATIVE].residual2} if DERIVATIVE in solvers else {})


def _described(solver: Solver) -> dict[str, Any]:
    options = solver.options
    return {
        "precision": options.precision,
        "pipeline": options.pipeline,
        "recurrence": options.recurrence,
        "reliableupdates": options.updates,
        "reliabledelta": options.delta,
        "maxsolveriterations": options.maxiter,
        "acceptanceprecision": solver.residual2,
    }
