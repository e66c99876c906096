"""The keys of an input file that define a monomial's action."""

from dataclasses import replace

from solvers.cg.options import MAX_SHIFTS

from lqcd.hmc.section import Section
from lqcd.hmc.settings import ACCEPTANCE, DERIVATIVE, HEATBATH, Determinant, GaugeAction, Quarks, Rational
from lqcd.hmc.zolotarev import RATIOS

Action = GaugeAction | Determinant | Rational

TYPES = (
    "GAUGE",
    "DET",
    "DETRATIO",
    "CLOVERDET",
    "CLOVERDETRATIO",
    "NDRAT",
    "NDCLOVERRAT",
    "NDRATCOR",
    "NDCLOVERRATCOR",
)

_C1 = {"Wilson": 0.0, "tlsym": -1 / 12, "Iwasaki": -0.331, "DBW2": -1.4088, "user": None}
_SPECTRUM_INTERVAL = 10


def read_action(section: Section, kind: str, theta_t: float) -> Action:
    if kind == "GAUGE":
        return _gauge_action(section)
    kappa = section.number("kappa", above=0)
    if "CLOVER" not in kind:
        section.require("CSW", 0.0, f"{kind} has no clover term")
    quarks = Quarks(kappa, section.number("CSW", 0.0) if "CLOVER" in kind else 0.0, theta_t)
    return _rational(section, kind, quarks) if kind.startswith("ND") else _determinant(section, kind, quarks)


def phases_of(action: Action) -> tuple[str, ...]:
    """Those in which it solves."""
    if isinstance(action, GaugeAction):
        return ()
    if isinstance(action, Determinant) and action.denominator is None:
        return DERIVATIVE, ACCEPTANCE
    if isinstance(action, Rational) and action.factors is None:
        return HEATBATH, ACCEPTANCE
    return HEATBATH, DERIVATIVE, ACCEPTANCE


def _gauge_action(section: Section) -> GaugeAction:
    beta, c1 = section.number("beta"), section.choice("Type", _C1, "user")
    if c1 is None and section.flag("UseRectangleStaples", False):
        return GaugeAction(beta, section.number("c1"))
    section.require("c1", c1 or 0.0, "it needs Type = user and UseRectangleStaples = yes")
    if c1 is not None:
        section.leave_unused("UseRectangleStaples")
    return GaugeAction(beta, c1 or 0.0)


def _determinant(section: Section, kind: str, quarks: Quarks) -> Determinant:
    mass = section.number("2KappaMu", 0.0)
    quarks = replace(quarks, two_kappa_mu=mass, rho=section.number("rho", 0.0))
    if not kind.endswith("RATIO"):
        return Determinant(quarks, None)
    below = replace(quarks, rho=section.number("rho2", 0.0))
    if kind == "DETRATIO":
        below = replace(
            below, kappa=section.number("kappa2", above=0), two_kappa_mu=section.number("2KappaMu2")
        )
    else:
        for key, same in (("kappa2", quarks.kappa), ("2KappaMu2", mass)):
            section.require(key, same, "the two sides of CLOVERDETRATIO differ only in rho and rho2")
    return Determinant(quarks, below)


def _rational(section: Section, kind: str, quarks: Quarks) -> Rational:
    least, most = section.number("StildeMin", above=0), section.number("StildeMax", above=0)
    if not RATIOS[0] <= least / most <= RATIOS[1]:
        raise section.error("StildeMin", "must be from {:g} to {:g} times StildeMax".format(*RATIOS))
    quarks = replace(
        quarks,
        two_kappa_mubar=section.number("2KappaMuBar"),
        two_kappa_epsbar=section.number("2KappaEpsBar"),
        stilde_max=most,
    )
    degree = section.integer("DegreeOfRational", 12, 1, MAX_SHIFTS)
    interval = section.integer("ComputeEVFreq", 0, 0) or _SPECTRUM_INTERVAL
    del section.values["computeevfreq"]  # it does not affect the chain
    if kind.endswith("COR"):
        section.require("AddTrLog", False, f"give it to a monomial of type {kind.removesuffix('COR')}")
        section.leave_unused("Cmin", "Cmax")
        return Rational(quarks, least, degree, None, False, interval)
    first = section.integer("Cmin", 0, 0, degree - 1)
    factors = range(first, section.integer("Cmax", degree - 1, first, degree - 1) + 1)
    return Rational(quarks, least, degree, factors, section.flag("AddTrLog", False), interval)
