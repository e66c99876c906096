"""The operator blocks of an input file."""

from dataclasses import replace
from pathlib import Path

from lqcd.errors import InputError
from lqcd.invert.settings import OperatorBlock
from lqcd.io.sites import reading
from lqcd.tmlqcd.operator_keys import read_operator_solver, read_quarks, read_twisted_mass
from lqcd.tmlqcd.sections import Section, Sections
from lqcd.tmlqcd.settings import Quarks, Thetas
from lqcd.tmlqcd.solver_keys import Defaults
from lqcd.tmlqcd.syntax import Block, parse_value
from lqcd.wilson.dirac import checked_coupling

_TYPES = ("WILSON", "TMWILSON", "CLOVER", "DBTMWILSON", "DBCLOVER")
_DEFAULT_KAPPA = 0.125
_MOST_EXTRA_MASSES = 99  # their numbers have two digits
_LARGEST_MASS_FILE = 2**16


def read_operators(sections: Sections, thetas: Thetas, defaults: Defaults) -> dict[int, OperatorBlock]:
    """By their lines."""
    blocks = sections.blocks("operator")
    operators = {block.line: _read_operator(sections, block, thetas, defaults) for block in blocks}
    # As in tmLQCD, CGMMS takes the input's last PropagatorPrecision, from whichever block.
    stated = [operators[block.line].bits for block in blocks if "propagatorprecision" in block.entries]
    return {
        line: replace(each, bits=stated[-1]) if each.squared and stated else each
        for line, each in operators.items()
    }


def _read_operator(sections: Sections, block: Block, thetas: Thetas, defaults: Defaults) -> OperatorBlock:
    if (kind := block.type or "") not in _TYPES:
        raise sections.file.error(
            block.line, f"an operator's type must be one of {', '.join(_TYPES)}, not {kind!r}"
        )
    section = sections.take([block], f"the {kind} operator")
    quarks = [_read_couplings(section, sections.top, kind, thetas)]
    squared = section.text("Solver", "cg").lower() == "cgmms"
    if squared and kind not in ("WILSON", "TMWILSON"):
        raise section.error("Solver", "is only for the operators WILSON and TMWILSON")
    if squared:
        quarks += [replace(quarks[0], two_kappa_mu=mass) for mass in _extra_masses(section, block, sections)]
    elif section.has("ExtraMasses"):
        raise section.error("ExtraMasses", "needs Solver = CGMMS, or tmLQCD ignores it")
    elif kind in ("TMWILSON", "CLOVER") and section.flag("AddDownPropagator", False):
        quarks.append(quarks[0].negated_mu)
    section.flag("UseEvenOdd", True)  # the solution is the same either way
    bits = section.choice("PropagatorPrecision", {"64": 64, "32": 32}, "64")
    writes = squared or section.flag("WritePropagator", True)
    return OperatorBlock(tuple(quarks), read_operator_solver(section, defaults), squared, bits, writes)


def _read_couplings(section: Section, top: Section, kind: str, thetas: Thetas) -> Quarks:
    if top.has("kappa") and not section.has("kappa"):
        section.object_to(
            "kappa", f"makes it {_DEFAULT_KAPPA}: give it its own, since the global one does not apply"
        )
    quarks = read_quarks(section, kind, thetas, _DEFAULT_KAPPA)
    if kind.startswith("DB"):
        mubar, epsbar = (read_twisted_mass(section, top, key) for key in ("2KappaMubar", "2KappaEpsbar"))
        return replace(quarks, two_kappa_mubar=mubar, two_kappa_epsbar=epsbar, stilde_max=1.0)
    if kind == "WILSON":
        section.require("2KappaMu", 0.0, "WILSON has no twisted mass, and TMWILSON has")
        return replace(quarks, two_kappa_mu=0.0)
    return replace(quarks, two_kappa_mu=read_twisted_mass(section, top))


def _extra_masses(section: Section, block: Block, sections: Sections) -> list[float]:
    """A list with commas, or the name of a file that has them on lines of their own."""
    if not (text := section.text("ExtraMasses", "")):
        return []
    try:
        values = block.entries["extramasses"].value
        if isinstance(values, str):
            values = parse_value("", ",".join(_words_of(Path(text.strip('"')), sections.file.path.parent)))
        listed = values if isinstance(values, tuple) else (values,)
        if len(listed) > _MOST_EXTRA_MASSES:
            raise InputError(f"there may be at most {_MOST_EXTRA_MASSES}")
        return [checked_coupling("each mass", value) for value in listed]
    except InputError as error:
        raise section.error("ExtraMasses", f"is not a list of masses, or a file with one: {error}") from None


def _words_of(path: Path, input_folder: Path) -> list[str]:
    with reading(path if path.exists() else input_folder / path) as file:
        content = file.read(_LARGEST_MASS_FILE + 1)
        if len(content) > _LARGEST_MASS_FILE:
            raise InputError(f"it has more than {_LARGEST_MASS_FILE} bytes")
        lines = [line.partition("#")[0] for line in content.decode("utf-8-sig", "replace").splitlines()]
        if any("," in line for line in lines):
            raise InputError("it has a comma; give each mass a line of its own, with a decimal point")
        return " ".join(lines).split()
