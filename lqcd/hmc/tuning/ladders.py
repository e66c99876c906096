"""The ways in which an input's action can be split into monomials, as blocks of an input file.

A ladder is a determinant at a heavy mass, and ratios that lead down from there to the sea quarks' mass.
Its rungs differ in rho if they have a clover term, and otherwise in the twisted mass, as tmLQCD needs.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lqcd.hmc.settings import Determinant, Rational, Settings
from lqcd.tmlqcd.settings import Quarks
from lqcd.tmlqcd.syntax import Block, InputFile

# The masses to try, in units of 2 kappa. The best ladders are about geometric, and their optimum is flat.
_MASSES = (0.001, 0.0025, 0.006, 0.015, 0.04, 0.1, 0.25, 0.6)
_MOST_RATIOS = 5
_KEYS_OF_A_RUNG = ("name", "rho", "rho2", "kappa2", "2kappamu2")


@dataclass(frozen=True)
class Term:
    """A factor of the weight. Each way to write it is a list of places in `blocks`."""

    blocks: list[Block]
    ways: list[list[int]]
    is_ladder: bool = False


@dataclass(frozen=True)
class _Rung:
    block: Block
    action: Determinant


def terms_of(file: InputFile, settings: Settings) -> list[Term]:
    """The monomials that have a force. Each ladder is one term, and so is each other monomial."""
    blocks = [block for block in file.blocks if block.kind == "monomial"]
    actions = {block.line: each.action for block, each in zip(blocks, settings.monomials, strict=True)}
    rungs = [_Rung(block, x) for block in blocks if isinstance(x := actions[block.line], Determinant)]
    ladders = list(_ladders(rungs))
    tops = {ladder[0].block.line: ladder for ladder in ladders}
    in_ladders = {rung.block.line for ladder in ladders for rung in ladder}
    return [
        _term_of(tops[block.line]) if block.line in tops else Term([block], [[0]])
        for block in blocks
        if block.line in tops or not (block.line in in_ladders or is_correction(actions[block.line]))
    ]


def is_correction(action: object) -> bool:
    return isinstance(action, Rational) and action.factors is None


def _ladders(rungs: Sequence[_Rung]) -> Iterator[list[_Rung]]:
    """From each determinant, follow the ratios that cancel it."""
    ratios = [rung for rung in rungs if rung.action.denominator]
    for top in (rung for rung in rungs if not rung.action.denominator):
        ladder = [top]
        while below := [each for each in ratios if each.action.denominator == ladder[-1].action.quarks]:
            ladder.append(below[0])
            ratios.remove(below[0])
        yield ladder


def _mass(quarks: Quarks) -> float:
    return (quarks.two_kappa_mu or 0.0) + (quarks.rho or 0.0)


def _term_of(ladder: list[_Rung]) -> Term:
    sea, has_clover = ladder[-1].action.quarks, "CLOVER" in (ladder[-1].block.type or "")
    varied = "rho" if has_clover else "two_kappa_mu"
    lightest, sign = getattr(sea, varied), math.copysign(1.0, _mass(sea))
    # A ratio may also have changed kappa, which the new ones do not.
    own = [rung for rung in ladder if replace(rung.action.quarks, **{varied: lightest}) == sea]
    sizes = {sign * getattr(rung.action.quarks, varied) for rung in own}
    sizes |= {
        size
        for size in _MASSES
        if size > 2 * abs(_mass(sea)) and not any(size / 1.5 < other < size * 1.5 for other in sizes)
    }
    values = [lightest, *(sign * size for size in sorted(sizes) if size > sign * lightest)]
    quarks = [replace(sea, **{varied: value}) for value in values]

    def block(low: int, high: int | None) -> Block:
        # It takes the solver of the input's nearest rung that is at least as light, and so no easier.
        lighter = [rung for rung in own if abs(_mass(rung.action.quarks)) <= abs(_mass(quarks[low]))]
        model = max(lighter, key=lambda rung: abs(_mass(rung.action.quarks)), default=ladder[-1])
        return _rung_like(model.block, has_clover, quarks[low], None if high is None else quarks[high])

    pairs = [(low, high) for low in range(len(values)) for high in (*range(low + 1, len(values)), None)]
    ways = [
        [pairs.index(pair) for pair in zip((0, *heavier), (*heavier, None), strict=True)][::-1]
        for count in range(_MOST_RATIOS + 1)
        for heavier in itertools.combinations(range(1, len(values)), count)
    ]
    return Term([block(*pair) for pair in pairs], ways, is_ladder=True)


def _rung_like(model: Block, has_clover: bool, quarks: Quarks, denominator: Quarks | None) -> Block:
    kept = {
        key: entry
        for key, entry in model.entries.items()
        if key not in _KEYS_OF_A_RUNG and (denominator or not key.startswith("hb_"))
    }
    keys: dict[str, object] = {"2KappaMu": quarks.two_kappa_mu}
    if denominator and not has_clover:
        keys |= {"kappa2": denominator.kappa, "2KappaMu2": denominator.two_kappa_mu}
    if has_clover or quarks.rho:
        keys |= {"rho": quarks.rho} | ({"rho2": denominator.rho} if denominator else {})
    kind = "CLOVER" * has_clover + "DET" + "RATIO" * bool(denominator)
    return replace(model, type=kind, entries=kept).with_keys(keys)
