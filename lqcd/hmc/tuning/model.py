"""A model of a trajectory's work and of its dH, and the timescales and steps that are best by it.

For harmonic modes of frequencies w, an integrator of second order with the step h gives dH a variance in
proportion to h^4 times the sum of w^4. That sum is |dF/dt|^2, the squared rate at which the force changes
along the momenta, which two forces on nearby fields measure. The sum of w^2 is |F|^2, so their ratio is a
typical w^2, and fourth order gains a factor (w h)^4. The model adds these variances over the monomials.

Every force also oscillates with the frequencies of the strongest one, which is the gauge action's. Steps
that are too long for either resonate, however weak the force, so there the variance rises steeply. That rise
and the overall factors were fitted on 4^4 lattices. Trial trajectories then correct the overall factor.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lqcd.hmc.chain.pricing import acceptance
from lqcd.hmc.integrators import MINIMUM_NORM_LAMBDA

Numbers = NDArray[np.float64]

_LEAST_ACCEPTANCE = 0.8  # below it there is little to gain, and a light mode is soon unstable
_RESONANT_ANGLE = 1.2  # the w h at which resonance has doubled the variance
_OUTER_STEPS = np.unique(np.geomspace(1, 300, 60).round())
_INNER_STEPS = (1, 2, 3, 5)
_TIMESCALES = 4


@dataclass(frozen=True)
class Scheme:
    """An integrator of an input file, with two drifts in a step."""

    type: str
    lambda_: float
    order: int
    forces: int
    """The number in a step."""
    error: float
    """The first guess of the factor in the variance of dH."""


SECOND_ORDER = Scheme("2MN", MINIMUM_NORM_LAMBDA, 2, 2, 4e-4)
FOURTH_ORDER = Scheme("2MNFG", 1 / 6, 4, 3, 3e-5)


@dataclass(frozen=True)
class Measured:
    """What one monomial's force is like on one field."""

    force2: float
    """|F|^2, summed over the links."""
    change2: float
    """|dF/dt|^2, likewise."""
    work: float
    """That of one force."""
    other_work: float
    """That of the heatbath and the accept step."""

    @property
    def frequency2(self) -> float:
        return self.change2 / self.force2 if self.force2 else 0.0


@dataclass(frozen=True)
class Options:
    """The monomials from which one factor of the weight can be made, and each way to do so."""

    monomials: Sequence[Measured]
    ways: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Proposal:
    chosen: tuple[tuple[tuple[int, int], ...], ...]
    """For each factor of the weight, its monomials, each with its timescale."""
    steps: tuple[int, ...]
    """Those of each timescale, the innermost first."""
    work: float = field(compare=False)
    variance: float = field(compare=False)
    """That of dH, before any correction of the model."""


def propose(terms: Sequence[Options], scheme: Scheme, tau: float, correction: float = 1.0) -> Proposal:
    """The least work for an accepted trajectory, if the variance is `correction` times the model's.

    Once variance has a price in work and the steps are fixed, each monomial can choose its timescale by
    itself, and each ladder its rungs. So this tries all steps at each of a range of prices.
    """
    nested = itertools.product(_OUTER_STEPS, *[[2 * steps for steps in _INNER_STEPS]] * (_TIMESCALES - 1))
    counts = np.cumprod(list(nested), axis=1)  # [choice, timescale]: the steps in a whole trajectory
    monomials = [monomial for term in terms for monomial in term.monomials]
    strongest, dearest = max(monomials, key=lambda each: each.force2), max(each.work for each in monomials)

    def variances(monomial: Measured, counts: Numbers) -> Numbers:
        h2 = (tau / counts) ** 2
        angle2 = max(monomial.frequency2, strongest.frequency2) * h2
        resonance = 1 + (angle2 / _RESONANT_ANGLE**2) ** 4
        return scheme.error * monomial.change2 * h2**2 * angle2 ** (scheme.order - 2) * resonance

    def picked(counts: Numbers, price: float) -> list[_Picks]:
        forces = scheme.forces * counts + 1
        return [
            _Picks(
                [(each.other_work + each.work * forces, variances(each, counts)) for each in term.monomials],
                term.ways,
                price,
            )
            for term in terms
        ]

    best = (math.inf, 0.0, 0)
    for price in dearest * correction * np.geomspace(1, 1e5, 30):
        picks = picked(counts, price)
        accepted = acceptance(correction * np.sum([each.variance for each in picks], axis=0))
        shortfall = np.maximum(1, _LEAST_ACCEPTANCE / np.maximum(accepted, 1e-9))
        costs = np.sum([each.work for each in picks], axis=0) / np.maximum(accepted, 1e-9) * shortfall**10
        best = min(best, (costs.min(), price, int(costs.argmin())))
    _, price, choice = best
    picks = picked(counts[choice : choice + 1], price)
    by_count = [
        [(place, int(counts[choice, each.timescales[place][0]])) for place in term.ways[each.way[0]]]
        for term, each in zip(terms, picks, strict=True)
    ]
    used = sorted({count for term in by_count for _, count in term}, reverse=True)
    return Proposal(
        chosen=tuple(tuple((place, used.index(count)) for place, count in term) for term in by_count),
        steps=(*(inner // (2 * outer) for inner, outer in itertools.pairwise(used)), used[-1]),
        work=float(sum(each.work[0] for each in picks)),
        variance=float(sum(each.variance[0] for each in picks)),
    )


class _Picks:
    """For each choice of steps, the way to write one term that is cheapest at this price of variance."""

    def __init__(
        self, monomials: Sequence[tuple[Numbers, Numbers]], ways: Sequence[Sequence[int]], price: float
    ) -> None:
        """Each monomial has its work and its variance, as [choice, timescale]."""
        self.timescales, shares = [], []
        choices = np.arange(len(monomials[0][0]))
        for work, variance in monomials:
            self.timescales.append(timescale := (work + price * variance).argmin(axis=1))
            shares.append((work[choices, timescale], variance[choices, timescale]))
        members = np.array([[place in way for place in range(len(shares))] for way in ways], float)
        work, variance = (members @ part for part in np.swapaxes(shares, 0, 1))
        self.way = (work + price * variance).argmin(axis=0)
        self.work, self.variance = work[self.way, choices], variance[self.way, choices]
