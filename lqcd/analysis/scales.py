"""The scales t0 and w0, from the ensemble means of the gradient flow's curves."""

from collections.abc import Sequence

import numpy as np

from lqcd.analysis.chain_files import Reals
from lqcd.analysis.estimates import Estimate, Mean, Undefined, estimate
from lqcd.measure.flow import SCALE_AT

_CURVES = {"t0": (1, "t^2 E"), "w0": (2, "W")}


def estimate_scale(name: str, chains: Sequence[Sequence[Reals]]) -> Estimate:
    """Each flow has the arrays t, t^2 E and W. One that ends before the scale is reached is left out."""
    row, curve_name = _CURVES[name]
    # A chain's step and final time may have changed, so all flows are taken at the times of the longest.
    times = max((flow[0] for flows in chains for flow in flows), key=lambda t: t[-1])
    curves = [
        np.array([np.interp(times, flow[0], flow[row], right=np.nan) for flow in flows]) for flows in chains
    ]
    after = int(np.argmax(np.nanmean(np.concatenate(curves), axis=0) >= SCALE_AT))
    if not after:
        raise Undefined(f"{curve_name} stays below {SCALE_AT} up to t = {times[-1]:g}; raise MaxFlowTime")
    start, end = times[after - 1 : after + 1].tolist()

    def scale(means: list[Mean]) -> Mean:
        below, above = means
        time = start + (end - start) * (SCALE_AT - below) / (above - below)
        return time if name == "t0" else time**0.5

    return estimate([each[np.isfinite(each[:, after]), after - 1 : after + 1] for each in curves], scale)
