"""The keys of an input file that define a monomial's action."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lqcd.hmc.actions.rational import SPECTRUM_INTERVAL
from lqcd.hmc.actions.zolotarev import RATIOS
from lqcd.hmc.settings import Action, Determinant, GaugeAction, MonomialSettings, Rational
from lqcd.tmlqcd.operator_keys import read_quarks, read_twisted_mass
from lqcd.tmlqcd.sections import Section
from lqcd.tmlqcd.settings import Quarks, Thetas
from lqcd.tmlqcd.syntax import Block, InputFile
from solvers.cg.options import MAX_SHIFTS

_RATIONALS = ("RAT", "CLOVERRAT", "NDRAT", "NDCLOVERRAT")
TYPES = (
    *("GAUGE", "DET", "DETRATIO", "CLOVERDET", "CLOVERDETRATIO"),
    *(kind + suffix for kind in _RATIONALS for suffix in ("", "COR")),
)
REPLACEMENTS = {
    "POLY": "RAT with RATCOR for one flavour, or DET for two",
    "NDPOLY": "NDRAT with NDRATCOR",
    "NDCLOVER": "NDCLOVERRAT with NDCLOVERRATCOR",
}
"""What to use in place of tmLQCD's polynomial monomials."""
MAX_MONOMIALS = 100

_C1 = {"Wilson": 0.0, "tlsym": -1 / 12, "Iwasaki": -0.331, "DBW2": -1.4088, "user": None}
_ROUNDED_C1 = 1e-4  # how far a typed coefficient such as -0.0833 may be from that of its Type
_TMLQCD_CMAX = 11


def monomial_names(file: InputFile) -> dict[int, str]:
    """The name of each monomial, by the line of its block. A name that is taken gets #2, #3 and so on."""
    names: dict[int, str] = {}
    for block in (block for block in file.blocks if block.kind == "monomial"):
        if len(names) == MAX_MONOMIALS:
            raise file.error(block.line, f"there can be at most {MAX_MONOMIALS} monomials")
        taken = {name.lower() for name in names.values()}
        candidates = (block.name, *(f"{block.name}#{k}" for k in range(2, MAX_MONOMIALS + 1)))
        names[block.line] = next(name for name in candidates if name.lower() not in taken)
    return names


def monomial_type(file: InputFile, block: Block) -> str:
    if (kind := block.type or "") not in TYPES:
        advice = f"use {REPLACEMENTS[kind]}" if kind in REPLACEMENTS else f"the types are {', '.join(TYPES)}"
        raise file.error(block.line, f"the monomial type {kind} is not supported: {advice}")
    return kind


def read_timescale(section: Section, timescales: int) -> int:
    asked, outermost = section.integer("Timescale", 1, 0), timescales - 1
    if asked > outermost:
        remark = f"puts it on the outermost timescale, {outermost}; tmLQCD would drop it, having no {asked}"
        section.note("Timescale", remark)
    return section.keep("Timescale", min(asked, outermost))


def read_action(section: Section, top: Section, kind: str, thetas: Thetas) -> Action:
    if kind == "GAUGE":
        return GaugeAction(section.number("beta"), _rectangle_coefficient(section))
    quarks = read_quarks(section, kind, thetas)
    if "DET" in kind:
        return _determinant(section, kind, replace(quarks, two_kappa_mu=read_twisted_mass(section, top)))
    return _rational(section, kind, quarks)


def _rectangle_coefficient(section: Section) -> float:
    """tmLQCD obeys these keys in their order, and leaves the rectangles out if the staples end up off."""
    key = "RectangleCoefficient"
    of_type = section.choice("Type", _C1, "user")
    wanted = section.flag("UseRectangleStaples", False)
    given = section.number(key, None if wanted and of_type is None else 0.0)
    c1, staples = 0.0, False
    for each in sorted(filter(section.has, ("Type", "UseRectangleStaples", key)), key=section.line_of):
        if each == key:
            c1 = given
        elif each == "UseRectangleStaples":
            staples = wanted
        elif of_type is not None:
            c1, staples = of_type, of_type != 0
    if of_type and not staples:
        section.note("UseRectangleStaples", "switches off the rectangles of its Type, here as in tmLQCD")
    if not staples:
        c1 = 0.0
    if section.has(key) and abs(c1 - given) > _ROUNDED_C1:
        cause = "a later Type replaces it" if staples else "UseRectangleStaples is off"
        section.object_to(key, f"would have no effect, since {cause}: change one of the two")
    # A chain records a named action by its name alone, and the coefficient under one key.
    del section.values[key.lower()]
    if of_type is not None:
        del section.values["userectanglestaples"]
    return section.keep("c1", c1) if (staples if of_type is None else c1 != of_type) else c1


def _determinant(section: Section, kind: str, quarks: Quarks) -> Determinant:
    quarks = replace(quarks, rho=section.number("rho", 0.0))
    if not kind.endswith("RATIO"):
        return Determinant(quarks, None)
    denominator = replace(quarks, rho=section.number("rho2", 0.0))
    if kind == "DETRATIO":
        denominator = replace(
            denominator, kappa=section.number("kappa2", above=0), two_kappa_mu=section.number("2KappaMu2")
        )
    else:
        for key, same in (("kappa2", quarks.kappa), ("2KappaMu2", quarks.two_kappa_mu or 0.0)):
            section.require(key, same, "the two sides of CLOVERDETRATIO differ only in rho and rho2")
    return Determinant(quarks, denominator)


def _rational(section: Section, kind: str, quarks: Quarks) -> Rational:
    least, most = section.number("StildeMin", 0.01, above=0), section.number("StildeMax", 3.0, above=0)
    if not RATIOS[0] <= least / most <= RATIOS[1]:
        raise section.error(
            "StildeMin" if section.has("StildeMin") else "StildeMax",
            "is out of range: StildeMin must be from {:g} to {:g} times StildeMax".format(*RATIOS),
        )
    if kind.startswith("ND"):
        mubar, epsbar = section.number("2KappaMuBar"), section.number("2KappaEpsBar")
        quarks = replace(quarks, two_kappa_mubar=mubar, two_kappa_epsbar=epsbar, stilde_max=most)
    else:
        quarks = replace(quarks, two_kappa_mu=0.0, rho=0.0)
        section.leave_unused("2KappaMu")
        if section.is_nonzero("2KappaMu"):
            section.object_to(
                "2KappaMu", f"would have no effect, since {kind} has no twisted mass: remove it"
            )
    degree = section.integer("DegreeOfRational", 12, 1, MAX_SHIFTS)
    interval = section.integer("ComputeEVFreq", 0, 0) or SPECTRUM_INTERVAL
    del section.values["computeevfreq"]  # it does not affect the chain
    if kind.endswith("COR"):
        section.require("AddTrLog", False, f"give it to a monomial of type {kind.removesuffix('COR')}")
        section.leave_unused("Cmin", "Cmax")
        return Rational(quarks, least, most, degree, None, False, interval)
    factors = _factors(section, degree)
    return Rational(quarks, least, most, degree, factors, section.flag("AddTrLog", False), interval)


def _factors(section: Section, degree: int) -> range:
    first, last = section.integer("Cmin", 0, 0, degree - 1), degree - 1
    asked = section.integer("Cmax", None, first) if section.has("Cmax") else _TMLQCD_CMAX
    if not first <= asked <= last:
        section.note(
            "Cmax", f"ends the factors at {last}, the last one; tmLQCD would fail on a Cmax of {asked}"
        )
    elif section.has("Cmax"):
        last = asked
    elif asked != last:
        section.note("Cmax", f"ends the factors at {last}, the last one; tmLQCD would stop at {asked}")
    return range(first, section.keep("Cmax", last) + 1)


def incomplete_rationals(monomials: Sequence[MonomialSettings]) -> Iterator[str]:
    """Objections to rational monomials that do not multiply to a whole number of flavours or doublets."""
    groups: dict[object, dict[str, Rational]] = defaultdict(dict)
    for monomial in monomials:
        if isinstance(action := monomial.action, Rational):
            groups[action.approximation_key][monomial.name] = action
    for members in groups.values():
        names, actions = ", ".join(members), list(members.values())
        uses = Counter(factor for action in actions for factor in action.factors or ())
        degree, copies = actions[0].degree, max(uses.values(), default=0)
        corrections = sum(action.factors is None for action in actions)
        trace_logs = sum(action.trace_log for action in actions)
        if not copies:
            yield (
                f"{names} corrects nothing: no rational monomial has the same couplings, StildeMin, "
                "StildeMax and DegreeOfRational"
            )
        elif short := [str(factor) for factor in range(degree) if uses[factor] < copies]:
            yield (
                f"Cmin and Cmax of {names} must cover the factors 0 to {degree - 1} equally often, but "
                f"fall short of {', '.join(short)}; monomials belong together if their couplings, "
                "StildeMin, StildeMax and DegreeOfRational agree"
            )
        elif actions[0].quarks.csw and trace_logs != copies:
            yield f"{trace_logs} of {names} have AddTrLog = yes, where their determinant needs {copies}"
        elif corrections not in (0, copies):
            yield f"{corrections} of {names} are corrections, where their determinant needs {copies} or none"
