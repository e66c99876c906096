"""Whether two HMC chains have drifted apart, and how much their counts may then differ by chance."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.track.judge.partners import Indices, trajectories
from lqcd.track.runs import Run, Series

Floats = NDArray[np.float64]

_SAME_PLAQUETTE = 2e-6
_OTHER_FIELD = 1e-3
_FEWEST_TO_TELL = 4
_STEADY_RATIO = 0.01
_USUAL_SCATTER = 0.05
"""The assumed relative scatter of a count. It weighs as much as two trajectories, so short chains use it."""
_LARGEST_AUTOCORRELATION = 0.9


def apart_from(old: Run, new: Run) -> int | None:
    """The first trajectory in which the two no longer solve the same systems, or None."""
    before, after = trajectories(old), trajectories(new)
    if not len(before) or not len(after):
        return None
    are_ours = old.kind == new.kind == "hmc"
    longest, shared = max(len(before), len(after)), np.intersect1d(before, after)
    if old.inputs and new.inputs and old.inputs.get("seed") != new.inputs.get("seed"):
        return 0 if are_ours or longest > 1 else None
    if not len(shared):
        return 0 if are_ours or longest >= _FEWEST_TO_TELL else None
    numbers, gaps = _plaquette_gaps(old, new)
    if not len(numbers):
        return 0 if _ratio_jumps(old, new) else None
    parted = np.flatnonzero(gaps > _SAME_PLAQUETTE)
    if not len(parted) or longest == 1:
        return None
    if parted[0] == 0 and (gaps[0] > _OTHER_FIELD or not are_ours):
        return 0
    first = int(numbers[parted[0]]) + 1  # The trajectory before still began on the same field.
    return first if first <= shared[-1] else None


def _plaquette_gaps(old: Run, new: Run) -> tuple[Indices, Floats]:
    before, after = (run.curves.get(("plaquette", "")) for run in (old, new))
    if not before or not after:
        return np.zeros(0, int), np.zeros(0)
    numbers, in_old, in_new = np.intersect1d(before.trajectory, after.trajectory, return_indices=True)
    return numbers, abs(np.nan_to_num(before.values)[in_old] - np.nan_to_num(after.values)[in_new])


def _ratio_jumps(old: Run, new: Run) -> bool:
    """On the same fields the ratio of two counts is steady, even where one is a regression."""
    totals = {kind: np.asarray(series.iterations).sum() for kind, series in old.series.items()}
    noticeable = sum(totals.values()) / 10
    for kind in totals:
        if kind in new.series and (totals[kind] >= noticeable or totals[kind] == max(totals.values())):
            before, after = (_by_trajectory(run.series[kind], "iterations") for run in (old, new))
            ratios = _log_ratios(before, after)
            if len(ratios) > _FEWEST_TO_TELL and np.median(abs(np.diff(ratios))) > _STEADY_RATIO:
                return True
    return False


def ratio_error(old: Series, new: Series, measure: str) -> float:
    """The relative standard error of the ratio of two chains' mean counts."""
    before, after = _by_trajectory(old, measure), _by_trajectory(new, measure)
    ratios = _log_ratios(before, after)
    # Trajectory by trajectory, a trend that both chains have, as in thermalisation, drops out.
    if len(ratios) >= max(_FEWEST_TO_TELL, 0.8 * len(before[0]), 0.8 * len(after[0])):
        return _error_of_mean(ratios, len(ratios), math.sqrt(2) * _USUAL_SCATTER)
    longer = max(before[1], after[1], key=len)
    # A short chain is taken to scatter at least as the longer one does.
    errors = [
        max(_error_of_mean(known, len(values), _USUAL_SCATTER) for known in (values, longer))
        for values in (before[1], after[1])
    ]
    return math.hypot(*errors)


def _by_trajectory(series: Series, measure: str) -> tuple[Indices, Floats]:
    """Trajectory numbers, and the logarithm of each one's mean count."""
    numbers, which = np.unique(series.trajectory, return_inverse=True)
    return numbers, np.log1p(np.bincount(which, getattr(series, measure)) / np.bincount(which))


def _log_ratios(old: tuple[Indices, Floats], new: tuple[Indices, Floats]) -> Floats:
    _, in_old, in_new = np.intersect1d(old[0], new[0], assume_unique=True, return_indices=True)
    return new[1][in_new] - old[1][in_old]


def _error_of_mean(values: NDArray[Any], length: int, usual: float) -> float:
    """The error of a mean over `length` trajectories that scatter and are correlated as `values` are."""
    count, deviations = len(values), values - values.mean()
    squares = float(deviations @ deviations)
    rho = float(deviations[1:] @ deviations[:-1]) / squares if squares else 0.0
    rho = min(max(rho + (1 + 3 * rho) / count, 0), _LARGEST_AUTOCORRELATION)  # Kendall's bias correction
    independent = max(1, length * (1 - rho) / (1 + rho))
    return math.sqrt((squares + 2 * usual**2) / (count + 1) / independent)
