"""An input file with some keys changed from the command line."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lqcd.errors import InputError
from lqcd.hmc.input.integrator_keys import INTEGRATOR_KEYS
from lqcd.hmc.input.monomial_keys import monomial_names
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.settings import ACCEPTANCE, Determinant, Settings
from lqcd.multigrid.solver import Multigrid
from lqcd.solving.preparing import METHODS
from lqcd.tmlqcd.sections import OVERRIDE_LINE, nearest_key
from lqcd.tmlqcd.settings import Quarks
from lqcd.tmlqcd.solver_keys import SOLVER_KEYS
from lqcd.tmlqcd.syntax import Entry, InputFile, parse_value

AS_GIVEN = "as in the input"

_OPTION = re.compile(r"\s*(?:(?P<owner>[^=]*?)\.)??(?P<key>solver\.[\w.]+)\s*=", re.IGNORECASE)
_KEYS_OF_ONE_MONOMIAL = ("Timescale", "rho", "rho2", "2KappaMu", "2KappaMu2", "Cmin", "Cmax")


@dataclass(frozen=True)
class Variant:
    label: str
    settings: Settings
    notes: tuple[str, ...] = ()
    """Warnings beyond those of the input itself."""


def read_variants(file: InputFile, settings: Settings, labels: Sequence[str]) -> list[Variant]:
    """The input itself, and then one variant for each label of the form `[monomial.]Key=value,...`."""
    variants = [Variant(AS_GIVEN, settings)]
    for label in labels:
        try:
            changed, assignments = file, re.split(r",(?=[^,]*=)", label)  # an option's value may be a list
            # A solver's options come last, since they need to know the solver.
            for assignment in sorted(assignments, key=lambda each: bool(_OPTION.match(each))):
                changed = _assigned(changed, assignment, settings)
            varied = _read_like(settings, changed)
        except InputError as error:
            raise InputError(f"--try {label}: {error}") from None
        variants.append(Variant(label, varied, tuple(_notes(settings, varied))))
    return variants


def _read_like(settings: Settings, file: InputFile) -> Settings:
    return read_settings(file, settings.seed, lambda _: settings.lattice)


def _assigned(file: InputFile, assignment: str, settings: Settings) -> InputFile:
    target, _, text = (part.strip() for part in assignment.partition("="))
    owner, _, key = target.rpartition(".")
    if not text:
        raise InputError("expected Key=value or monomial.Key=value, with commas between several")
    if option := _OPTION.match(assignment):
        owner, key = option["owner"] or "", option["key"]
        chosen = _lines_with_option(file, _read_like(settings, file), owner.lower(), key)
    else:
        chosen = _lines_of_blocks(file, owner.lower(), key)
    entry = {key.lower(): Entry(key, text, parse_value(key, text), OVERRIDE_LINE)}
    blocks = [replace(old, entries=old.entries | entry) if old.line in chosen else old for old in file.blocks]
    return replace(file, blocks=blocks)


def _lines_with_option(file: InputFile, settings: Settings, owner: str, key: str) -> list[int]:
    """The named monomial, or else all whose solvers have the option. Those with multigrid share theirs."""
    blocks = zip(monomial_names(file), settings.monomials, strict=True)
    methods = {line: each.solvers[ACCEPTANCE].options for line, each in blocks if each.solvers}
    named, option = _lines_of_blocks(file, owner, "Solver"), key.lower().split(".")[1]
    chosen = [line for line in named if option in METHODS.options_of(methods[line])] or named
    if any(isinstance(methods[line], Multigrid) for line in chosen):
        chosen += [line for line, method in methods.items() if isinstance(method, Multigrid)]
    return chosen


def _lines_of_blocks(file: InputFile, owner: str, key: str) -> list[int]:
    def is_among(keys: Sequence[str]) -> bool:
        return key.lower() in map(str.lower, keys)

    if is_among(INTEGRATOR_KEYS):
        if owner not in ("", "integrator"):
            raise InputError(f"{key} belongs to the integrator: give it without a monomial's name")
        return [block.line for block in file.blocks if block.kind == "integrator"]
    names = monomial_names(file)
    if is_among(SOLVER_KEYS):
        gauge_lines = {block.line for block in file.blocks if block.type == "GAUGE"}
        names = {line: name for line, name in names.items() if line not in gauge_lines}
    elif not is_among(_KEYS_OF_ONE_MONOMIAL):
        usual = ", ".join(name for name in SOLVER_KEYS if not name.startswith("HB_"))
        meant = nearest_key(key, (*SOLVER_KEYS, *_KEYS_OF_ONE_MONOMIAL, *INTEGRATOR_KEYS), 0.8)
        hint = f"; did you mean {meant}?" if meant else "."
        raise InputError(
            f"{key} cannot be varied{hint} These can: {usual} and their HB_ forms; Solver.OPTION; "
            f"a monomial's {', '.join(_KEYS_OF_ONE_MONOMIAL)}; "
            "Tau, NumberOfTimescales, TypeN, IntegrationStepsN and LambdaN"
        )
    elif not owner:
        raise InputError(f"say whose {key} it is, as in {list(names.values())[-1]}.{key}")
    if chosen := [line for line, name in names.items() if owner in ("", name.lower())]:
        return chosen
    raise InputError(f"no such monomial has {key}; choose from: {', '.join(names.values()) or 'none'}")


def _notes(given: Settings, varied: Settings) -> Iterator[str]:
    if (varied.physics, varied.tuning) == (given.physics, given.tuning):
        yield "it makes no difference to this input"
    if _net_determinants(varied) != _net_determinants(given):
        yield (
            "the determinants no longer multiply to those of the input, so this is another action; "
            "change each ratio's denominator together with the monomial above it"
        )
    yield from (note for note in varied.notes if note not in given.notes and not note.startswith("unused"))
    yield from (objection for objection in varied.objections if objection not in given.objections)


def _net_determinants(settings: Settings) -> Counter[Quarks]:
    """The power of each determinant in the weight, once the ratios have cancelled."""
    powers: Counter[Quarks] = Counter()
    for monomial in settings.monomials:
        if isinstance(action := monomial.action, Determinant):
            powers[action.quarks] += 1
            powers.subtract(filter(None, [action.denominator]))
    return powers
