"""The keys of an input file that say how a monomial or an operator solves."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice
from lqcd.solving.preparing import METHODS
from lqcd.tmlqcd.defaults import MAX_SOLVER_ITERATIONS, PRECISION_SYNONYMS
from lqcd.tmlqcd.multigrid_keys import read_multigrid
from lqcd.tmlqcd.sections import OVERRIDE_LINE, Section, Sections
from lqcd.tmlqcd.settings import Solver
from solvers import CG
from solvers.cg.options import UPDATES
from solvers.cg.variants import recurrence_names
from solvers.plugins import file_of, installed
from solvers.solver import Solver as Method

T = TypeVar("T")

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
SOLVER_KEYS = (
    *_FOR_EVERY_PHASE,
    "ForcePrecision",
    "CSGHistory",
    "MultigridShifts",
    *(f"HB_{key}" for key in _FOR_EVERY_PHASE),
)

_PRECISIONS = {"double": "double", "single": "double-single", "half": "double-half"}
_PRECISIONS |= {synonym: _PRECISIONS[name] for synonym, name in PRECISION_SYNONYMS.items()}
_MIXED_CG = ("mixedcg", "rgmixedcg", "mixedcgmmsnd")
CG_NAMES = ("cg", "cgmms", "cgmmsnd", *_MIXED_CG)
_REPLACED_BY_CG = ("cgs", "cr", "mcr", "pcg", "increigcg")
_STAND_INS = {
    **dict.fromkeys(("ddalphaamg", "dflgcr", "dflfgmres"), "mg"),
    **dict.fromkeys(("bicgstabell", "mixedbicgstab"), "bicgstab"),
    **dict.fromkeys(("gmres", "gmresdr", "fgmres"), "gcr"),
}
"""The method of ours that stands in for each of these solvers of tmLQCD."""


@dataclass(frozen=True)
class Defaults:
    """The solver settings that the file gives for all monomials and operators."""

    pipeline: int
    recurrence: str
    relative: bool
    quda: Section
    """Its multigrid keys are read only if something solves by multigrid."""
    lattice: Lattice


def read_defaults(sections: Sections, lattice: Lattice, theta_t: float) -> Defaults:
    top, quda, pipeline, recurrence = sections.top, sections.quda, 0, "stable"
    for section in (top, quda):
        pipeline = section.integer("Pipeline", pipeline, 0)
        recurrence = section.word("Recurrence", recurrence_names(), recurrence)
    if quda.choice("FermionBC", {"theta": theta_t, "pbc": 0.0, "apbc": 1.0}, "theta") != theta_t:
        raise quda.error("FermionBC", f"contradicts ThetaT = {theta_t:g}")
    return Defaults(pipeline, recurrence, top.flag("UseRelativePrecision", False), quda, lattice)


@dataclass(frozen=True)
class SolveKeys:
    """Reads the solver of one phase of a monomial, or that of an operator."""

    section: Section
    effective: set[str] = field(default_factory=set)
    """It gains each key that makes a difference, so that the others can be listed as unused."""
    heatbath: bool = False
    shifted: bool = False

    def read(self, defaults: Defaults, precision_key: str, default_precision: float) -> Solver:
        section, name = self.section, self._method()
        maxiter = self._by_hb_solver(
            "MaxSolverIterations", lambda key: section.integer(key, MAX_SOLVER_ITERATIONS, 1)
        )
        if name in CG_NAMES:
            method = self._cg(name, defaults, maxiter)
        else:
            options = (
                read_multigrid(defaults.quda, defaults.lattice)
                if name == "mg"
                else {"precision": self._precision(name)}
            )
            try:
                method = METHODS.build(name, {"maxiter": maxiter}, options)
            except InputError as error:
                raise section.error(self._key("Solver"), f"cannot be used: {error}") from None
        squared_residual = section.number(self._used(precision_key), default_precision, above=0)
        if defaults.relative and squared_residual >= 1:
            raise section.error(self._key(precision_key), "must be below 1, since it is relative")
        return Solver(method, squared_residual, defaults.relative)

    def _method(self) -> str:
        """The name of the method to use. Only CG can solve with shifts."""
        section, key = self.section, self._key("Solver")
        names = (*CG_NAMES, *_REPLACED_BY_CG, *METHODS.built_in, *installed("solvers"))
        if not file_of(name := section.text(key, "cg")):
            name = section.choice(key, {each: each for each in names} | _STAND_INS, "cg")
        if name in _REPLACED_BY_CG or (self.shifted and name not in CG_NAMES):
            return "cg"
        self._used("Solver")
        return name

    def _cg(self, name: str, defaults: Defaults, maxiter: int) -> Method:
        section = self.section
        options: dict[str, Any] = {
            "precision": self._precision(name),
            "pipeline": section.integer(self._used("Pipeline"), defaults.pipeline, 0),
            "recurrence": section.word(self._key("Recurrence"), recurrence_names(), defaults.recurrence),
            "updates": section.word(self._used("ReliableUpdates"), UPDATES, CG.updates),
            "delta": section.number(self._key("ReliableDelta"), CG().delta, above=0, below=1),
            "maxiter": maxiter,
        }
        inapplicable = CG.inapplicable(options)
        for option, key in (("recurrence", "Recurrence"), ("delta", "ReliableDelta")):
            if option in inapplicable:
                del options[option]
            else:
                self._used(key)
        return CG(**options)

    def _key(self, name: str) -> str:
        return f"HB_{name}" if self.heatbath and self.section.has(f"HB_{name}") else name

    def _used(self, name: str) -> str:
        self.effective.add(self._key(name))
        return self._key(name)

    def _by_hb_solver(self, name: str, read: Callable[[str], T]) -> T:
        """As in tmLQCD, a ratio's heatbath obeys the HB_ form of this key only if there is an `HB_Solver`."""
        section, own = self.section, f"HB_{name}"
        if not self.heatbath or self.shifted or section.line_of(own) == OVERRIDE_LINE:
            return read(self._used(name))
        key = own if section.has("HB_Solver") else name
        self.effective.add(key)
        if (value := read(key)) != read(self._key(name)):
            rule = "with HB_Solver it takes the default" if key == own else "there is no HB_Solver"
            section.note(own, f"gives the heatbath {value}, as in tmLQCD, since {rule}")
        return value

    def _precision(self, method: str) -> str:
        section = self.section
        default = "single" if method in _MIXED_CG else "double"
        sloppy = self._by_hb_solver(
            "UseSloppyPrecision", lambda key: section.choice(key, _PRECISIONS, default)
        )
        key = self._key("RefinementPrecision")
        refinement = section.choice(key, _PRECISIONS, "double")
        if not self.shifted or (sloppy == "double" and refinement != "double"):
            return sloppy
        if section.has(self._used("RefinementPrecision")):
            return refinement
        if method in _MIXED_CG:  # tmLQCD's own mixed solvers have no refinement
            return sloppy
        if sloppy != "double":
            section.note(key, "keeps its solves in double precision, as in tmLQCD")
        return "double"
