"""Integrators on nested timescales, as a flat sequence of kicks and drifts.

2MN, 2MNPOSITION and OMF4 are from Omelyan, Mryglod and Folk, Comput. Phys. Commun. 151, 272. 2MNFG takes
its force gradient from a second force on a displaced field (Yin and Mawhinney, arXiv:1111.5059).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lqcd.hmc.settings import Timescale

KICK, GRADIENT_KICK, DRIFT = "kick", "gradient kick", "drift"

TYPES = ("LEAPFROG", "2MN", "2MNFG", "2MNPOSITION", "OMF4")


class GradientKick(NamedTuple):
    """A kick with the force at exp(i displacement F) U, where F is the force of this timescale at U."""

    timescale: int
    step: float
    displacement: float


@dataclass
class Stage:
    """The kicks on one gauge field, and the drift after them."""

    kicks: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    """The step of each timescale's kick."""
    gradient_kick: GradientKick | None = None
    drift: float = 0.0


def moves_of_a_step(timescale: Timescale) -> list[tuple[str, float]]:
    """The kicks and drifts of one step, each with its length as a share of the step."""
    outer = timescale.lambda_ or 0.0
    a, b, r, s = 0.08398315262876693, 0.6822365335719091, 0.2539785108410595, -0.03230286765269967
    up_to_the_middle = {
        "LEAPFROG": [(KICK, 0.5), (DRIFT, 1.0)],
        "2MN": [(KICK, outer), (DRIFT, 0.5), (KICK, 1 - 2 * outer)],
        "2MNFG": [(KICK, outer), (DRIFT, 0.5), (GRADIENT_KICK, 1 - 2 * outer)],
        "2MNPOSITION": [(DRIFT, outer), (KICK, 0.5), (DRIFT, 1 - 2 * outer)],
        "OMF4": [(KICK, a), (DRIFT, r), (KICK, b), (DRIFT, s), (KICK, 0.5 - a - b), (DRIFT, 1 - 2 * (r + s))],
    }[timescale.type]
    return up_to_the_middle + up_to_the_middle[-2::-1]


def schedule(timescales: Sequence[Timescale], length: float) -> Iterator[Stage]:
    """The stages of a whole trajectory, in which neighbouring kicks merge, and so do neighbouring drifts."""
    stage = Stage()
    for move, level, share, step in _moves(timescales, len(timescales) - 1, length):
        if move != DRIFT and stage.drift:
            yield stage
            stage = Stage()
        if move == DRIFT:
            stage.drift += share * step
        elif move == KICK:
            stage.kicks[level] += share * step
        else:
            stage.gradient_kick = GradientKick(level, share * step, step * step / 24)
    yield stage


def _moves(
    timescales: Sequence[Timescale], level: int, length: float
) -> Iterator[tuple[str, int, float, float]]:
    step, moves = length / timescales[level].steps, moves_of_a_step(timescales[level])
    for _ in range(timescales[level].steps):
        for move, share in moves:
            if move == DRIFT and level > 0:
                yield from _moves(timescales, level - 1, share * step)
            else:
                yield move, level, share, step
