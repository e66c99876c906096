"""Integrators on nested timescales, as a flat sequence of kicks and drifts.

2MN, 2MNPOSITION and OMF4 are from Omelyan, Mryglod and Folk, Comput. Phys. Commun. 151, 272. 2MNFG takes
its force gradient from a second force on a displaced field (Yin and Mawhinney, arXiv:1111.5059).
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lqcd.errors import InputError
from solvers import checks

MINIMUM_NORM_LAMBDA = 0.1938


class Move(NamedTuple):
    """A part of an integrator's step. `kick` and `drift` make one."""

    is_drift: bool
    share: float
    displacement: float = 0.0


def kick(share: float, displacement: float = 0.0) -> Move:
    """Add share times h times this timescale's force F to the momenta, where h is the length of a step.

    With a `displacement`, the force is instead that on the links exp(i displacement h^2 F) U.
    """
    return Move(False, share, displacement)


def drift(share: float) -> Move:
    """Move the links for the time share times h. On an outer timescale, the next one down does that."""
    return Move(True, share)


@dataclass(frozen=True)
class Timescale(ABC):
    """A scheme of integration, and its number of steps for each drift of the timescale above."""

    steps: int

    @abstractmethod
    def moves(self) -> Sequence[Move]:
        """The kicks and drifts of one step."""

    @property
    def drifts(self) -> int:
        """The number of drifts in one step."""
        return sum(move.is_drift for move in self.moves())


def _mirrored(*up_to_the_middle: Move) -> list[Move]:
    return [*up_to_the_middle, *up_to_the_middle[-2::-1]]


class Leapfrog(Timescale):
    def moves(self) -> list[Move]:
        return _mirrored(kick(0.5), drift(1.0))


@dataclass(frozen=True)
class TwoMN(Timescale):
    lambda_: float = MINIMUM_NORM_LAMBDA

    def moves(self) -> list[Move]:
        return _mirrored(kick(self.lambda_), drift(0.5), kick(1 - 2 * self.lambda_))


@dataclass(frozen=True)
class TwoMNPosition(Timescale):
    lambda_: float = MINIMUM_NORM_LAMBDA

    def moves(self) -> list[Move]:
        return _mirrored(drift(self.lambda_), kick(0.5), drift(1 - 2 * self.lambda_))


@dataclass(frozen=True)
class TwoMNFG(Timescale):
    lambda_: float = 1 / 6

    def moves(self) -> list[Move]:
        return _mirrored(kick(self.lambda_), drift(0.5), kick(1 - 2 * self.lambda_, displacement=1 / 24))


class OMF4(Timescale):
    def moves(self) -> list[Move]:
        a, b, r, s = 0.08398315262876693, 0.6822365335719091, 0.2539785108410595, -0.03230286765269967
        return _mirrored(kick(a), drift(r), kick(b), drift(s), kick(0.5 - a - b), drift(1 - 2 * (r + s)))


class DisplacedKick(NamedTuple):
    """A kick with the force at exp(i distance F) U, where F is the force of this timescale at U."""

    timescale: int
    step: float
    distance: float


@dataclass
class Stage:
    """The kicks on one gauge field, and the drift after them."""

    kicks: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    """The step of each timescale's kick."""
    displaced_kicks: list[DisplacedKick] = field(default_factory=list)
    drift: float = 0.0


@dataclass(frozen=True)
class Integrator:
    """Nested timescales, the innermost first, for a trajectory of the length `tau`."""

    timescales: Sequence[Timescale]
    tau: float = 1.0

    def __post_init__(self) -> None:
        checks.number("tau", self.tau, above=0)
        timescales = tuple(self.timescales) if isinstance(self.timescales, Sequence) else ()
        if not timescales or not all(isinstance(each, Timescale) for each in timescales):
            raise InputError(f"an integrator takes a list such as [TwoMN(10)], not {self.timescales!r}")
        vars(self).update(timescales=timescales)
        for timescale in timescales:
            _require_exact_hmc(timescale)

    def stages(self, backwards: bool = False) -> Iterator[Stage]:
        """A whole trajectory, in which neighbouring kicks merge, and so do neighbouring drifts."""
        stage = Stage()
        for move, level, step in self._moves(len(self.timescales) - 1, -self.tau if backwards else self.tau):
            if stage.drift and not move.is_drift:
                yield stage
                stage = Stage()
            if move.is_drift:
                stage.drift += move.share * step
            elif move.displacement:
                distance = move.displacement * step * step
                stage.displaced_kicks.append(DisplacedKick(level, move.share * step, distance))
            else:
                stage.kicks[level] += move.share * step
        yield stage

    def _moves(self, level: int, length: float) -> Iterator[tuple[Move, int, float]]:
        timescale = self.timescales[level]
        step, moves = length / timescale.steps, timescale.moves()
        for _ in range(timescale.steps):
            for move in moves:
                if move.is_drift and level > 0:
                    yield from self._moves(level - 1, move.share * step)
                else:
                    yield move, level, step


def _require_exact_hmc(timescale: Timescale) -> None:
    """Kicks and drifts keep the measure in any order. A chain is exact only if they are reversible too."""
    name, moves = type(timescale).__name__, timescale.moves()
    checks.integer(f"the steps of {name}", timescale.steps)
    if not isinstance(moves, Sequence) or not all(isinstance(move, Move) for move in moves):
        raise InputError(f"{name}.moves must return a list of what kick and drift make")
    for move, mirror in zip(moves, reversed(moves), strict=True):
        if not all(math.isclose(one, other, abs_tol=1e-14) for one, other in zip(move, mirror, strict=True)):
            raise InputError(f"{name} is not reversible: its moves must read the same backwards")
    for is_drift, kind in ((False, "kicks"), (True, "drifts")):
        total = sum(move.share for move in moves if move.is_drift == is_drift)
        if not math.isclose(total, 1, rel_tol=1e-9):
            raise InputError(f"the shares of the {kind} of {name} must add up to 1, not {total:.12g}")
