"""What a setting costs for each accepted trajectory, from samples of its work and its dH."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfc

Sample = Mapping[str, float]
"""The figures of one trajectory."""

_AVERAGED = ("iterations", "refreshes", "work", "solver_seconds", "seconds", "clock_seconds")


def variance_of_dh(dhs: Sequence[float]) -> float:
    """A Gaussian dH whose exp(-dH) averages to 1 has a variance of twice its mean.

    So its mean square gives the variance, and with it an acceptance far less noisy than min(1, exp(-dH)).
    """
    rms = math.hypot(*dhs) / math.sqrt(len(dhs))
    return 2 * rms * (rms / (math.hypot(1, rms) + 1)) if math.isfinite(rms) else math.inf


def acceptance(variance: NDArray[np.float64] | float) -> Any:
    return erfc(np.sqrt(variance / 8))


def totals(samples: Sequence[Sample], reference: Sequence[Sample] | None) -> dict[str, Any]:
    """The means for one trajectory, and their ratio to a reference with the same random numbers."""
    count, dhs = len(samples), [each["dh"] for each in samples]
    means = {key: statistics.fmean(each[key] for each in samples) for key in _AVERAGED if key in samples[0]}
    variance = variance_of_dh(dhs)
    cost = _per_accepted(means["work"], variance)
    # The variance from n Gaussian samples has the relative error sqrt(2 / n), however well they agree.
    high, low = (_per_accepted(means["work"], variance * math.exp(s * math.sqrt(2 / count))) for s in (1, -1))
    of_work = statistics.stdev(each["work"] for each in samples) / math.sqrt(count) if count > 1 else 0.0
    return means | {
        "samples": count,
        "rms_dh": math.hypot(*dhs) / math.sqrt(count),
        "acceptance": float(acceptance(variance)),
        "seconds_per_accepted": _per_accepted(means["seconds"], variance),
        "work_per_accepted": cost,
        "work_per_accepted_error": math.hypot((high - low) / 2, _per_accepted(of_work, variance)),
        **_ratio(samples, reference),
    }


def _per_accepted(cost: float, variance: float) -> float:
    accepted = float(acceptance(variance))
    return cost / accepted if accepted > 0 else math.inf


def _ratio(samples: Sequence[Sample], reference: Sequence[Sample] | None) -> dict[str, float | None]:
    """Its error is a jackknife over pairs, since most of the noise of dH is common to both settings."""
    if reference is None or not math.isfinite(_work_per_accepted(reference)):
        return {"ratio": None, "ratio_error": None}
    count, error = len(samples), None
    if count > 1:
        ratios = [
            _work_per_accepted([*samples[:k], *samples[k + 1 :]])
            / _work_per_accepted([*reference[:k], *reference[k + 1 :]])
            for k in range(count)
        ]
        error = statistics.pstdev(ratios) * math.sqrt(count - 1) if np.isfinite(ratios).all() else math.inf
    return {"ratio": _work_per_accepted(samples) / _work_per_accepted(reference), "ratio_error": error}


def _work_per_accepted(samples: Sequence[Sample]) -> float:
    work = statistics.fmean(each["work"] for each in samples)
    return _per_accepted(work, variance_of_dh([each["dh"] for each in samples]))
