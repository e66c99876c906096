"""The PCAC mass and the pion mass, from the mean correlators on a range of time slices.

The relative errors of a pion's correlators hardly change with time, so all slices have the same weight.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import brentq

from lqcd.analysis.chain_files import Reals
from lqcd.analysis.estimates import Estimate, Mean, Undefined, estimate
from lqcd.errors import InputError

Mass = Callable[[list[Mean], range], Mean]
"""It gets the means of PP and then of PA, each from t = 0 to T / 2, and the slices to use."""

_SHORTEST_TO_HALVE = 4
_DRIFT_IN_ERRORS = 3
_ROUNDING = 1e-5  # The files have seven digits.


def pcac_mass(means: list[Mean], slices: range) -> Mean:
    """The mean of [PA(t - 1) - PA(t + 1)] / [4 PP(t)]. Slice 1 is left out, as it touches the source."""
    pp, pa = means[: len(means) // 2], means[len(means) // 2 :]
    pa.append(-pa[-2])
    masses = [(pa[t - 1] - pa[t + 1]) / (4 * pp[t]) for t in slices if t > 1]
    return sum(masses) / len(masses)


def pion_mass(means: list[Mean], slices: range) -> Mean:
    """The mass m for which the best straight line through log [PP(t) / cosh(m (T / 2 - t))] is level."""
    if min(means[t].value for t in slices) <= 0:
        raise Undefined("the mean of PP is not positive")
    distances = len(means) // 2 - 1 - np.array(slices)
    weights = (distances - distances.mean()) / (distances.var() * len(distances))
    slope: Mean = sum(weight * means[t].log() for weight, t in zip(weights.tolist(), slices, strict=True))
    if slope.value <= 0:
        raise Undefined("the mean of PP does not fall with time")

    def excess_slope(mass: float) -> float:
        return weights @ np.logaddexp(mass * distances, -mass * distances) - slope.value

    mass = brentq(excess_slope, 0, slope.value + 1, xtol=1e-14)
    # To first order, which is all that the error needs, the mass follows the slope.
    return mass + (slope - slope.value) / float(weights @ (distances * np.tanh(mass * distances)))


def estimate_mass(mass: Mass, chains: Sequence[Reals], slices: range) -> Estimate:
    """Each chain is [measurement, PP or PA, t]."""
    return estimate(chains, lambda means: mass(means, slices))


def fit_range(chains: Sequence[Reals], asked: tuple[int, int] | None) -> range:
    """By default the slices from T / 4 to T / 2, halved for as long as excited states show in them."""
    middle = chains[0].shape[-1] - 1
    if asked:
        if not 1 <= asked[0] < asked[1] <= middle:
            raise InputError(f"--fit-range needs 1 <= FIRST < LAST <= {middle}, which is T / 2")
        return range(asked[0], asked[1] + 1)
    if middle < 2:
        raise Undefined("the lattice has too few time slices")
    slices = range(math.ceil(middle / 2), middle + 1)
    while len(slices) >= _SHORTEST_TO_HALVE and any(
        _drifts(m, chains, slices) for m in (pcac_mass, pion_mass)
    ):
        slices = _later_half(slices)
    return slices


def _later_half(slices: range) -> range:
    return slices[len(slices) // 2 :]


def _drifts(mass: Mass, chains: Sequence[Reals], slices: range) -> bool:
    """Whether the later half of the slices gives another mass than all of them."""

    later = _later_half(slices)
    try:
        found = estimate(chains, lambda means: mass(means, later) - mass(means, slices))
    except Undefined:
        return False
    return found.is_far_from(0, _DRIFT_IN_ERRORS) and abs(found.value) > _ROUNDING
