"""Solving for a vector that is packed on the device and stays there, as in an HMC."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lqcd.fusion.traffic import metered
from lqcd.solving.even_odd import Binding
from lqcd.solving.scaling import scale_factors
from lqcd.solving.solve import Solution
from lqcd.wilson.dirac import WilsonOperator
from solvers.algebra import ratio
from solvers.request import Request
from solvers.result import Report
from solvers.spaces import Scalar, Vector


def solve_packed(
    operator: WilsonOperator,
    binding: Binding,
    request: Request,
    source: Vector,
    guesses: Sequence[Vector] = (),
) -> Solution:
    """Solve the system qpqm for one source. It reports a failure, and does not raise it.

    The solution's `x` is a list with a vector for each shift, or with just one. So are any guesses.
    """
    space = operator.space
    with space.lock:
        start = time.perf_counter()
        binding.inverses("qpqm")
        space.backend.synchronise()
        planned, compiled, applied = time.perf_counter(), space.setup_seconds, space.applications.copy()
        factor = scale_factors([source])
        _multiply(guesses, factor)
        with metered() as meter:
            found, report = binding.solve("qpqm", request, [factor * source], [[x] for x in guesses], None)
        solutions = [x for (x,) in found]
        _multiply({*solutions, *guesses}, ratio(1.0, factor))
        space.backend.synchronise()
        compiled, applied = space.setup_seconds - compiled, space.applications - applied
    return Solution(
        **Report.summary(report),
        x=solutions,
        seconds=time.perf_counter() - planned - compiled,
        setup_seconds=planned - start + compiled,
        applications=tuple(applied[level] for level in range(max(applied, default=0) + 1)),
        work=meter.bytes / operator.application_bytes,
    )


def _multiply(vectors: Iterable[Any], factor: Scalar) -> None:
    """In place, since a copy for every shift would add to the peak. The factor is a power of two, or 0."""
    for v in vectors:
        numbers = v.buffer.view({"double": np.float64, "single": np.float32}[v.storage])
        with np.errstate(all="ignore"):  # the padding holds anything
            numbers *= float(factor[0])
