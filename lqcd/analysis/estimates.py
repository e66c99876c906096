"""A function of ensemble means, with its error by the Gamma method (Wolff, hep-lat/0306017).

The library pyerrors sums the autocorrelation function, and carries each measurement's fluctuation through
the function. It is imported only when an error is computed, since that takes seconds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from lqcd.analysis.chain_files import Reals
from lqcd.errors import InputError

Mean = Any
"""A `pyerrors.Obs`. It calculates like a number, and has a `value`."""

TRUSTED_LENGTH = 100
"""An error is trusted if there are this many times `tau_int` measurements."""

_FEWEST = 5  # the measurements that pyerrors needs in each chain


class Undefined(Exception):
    """The data do not determine an observable. The message says why."""


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float | None
    tau_int: float | None
    """The integrated autocorrelation time, counted in measurements. It is 1/2 for uncorrelated ones."""
    tau_int_error: float | None
    measurements: int

    @property
    def trusted(self) -> bool:
        return bool(self.error) and self.measurements >= TRUSTED_LENGTH * (self.tau_int or math.inf)

    def is_far_from(self, value: float, errors: float) -> bool:
        return bool(self.error) and abs(self.value - value) > errors * (self.error or 0)


def estimate(chains: Sequence[Reals], function: Callable[[list[Mean]], Mean] = itemgetter(0)) -> Estimate:
    """`chains` are independent, and each is [measurement] or [measurement, column].

    `function` gets the mean of each column.
    """
    try:
        import pyerrors
    except ImportError as error:
        raise InputError(f"the errors need the package pyerrors, which pip installs: {error}") from None

    tables = [chain.reshape(len(chain), -1) for chain in chains if len(chain)]
    count = sum(map(len, tables))
    if min(map(len, tables)) < _FEWEST:
        # Repeating the measurements keeps their mean, so that even a few give a value.
        tables = [np.concatenate(tables * (_FEWEST if count < _FEWEST else 1))]
    names = [f"ensemble|{number}" for number in range(len(tables))]
    with np.errstate(all="ignore"):
        result = function(
            [pyerrors.Obs(list(column), names) for column in zip(*(t.T for t in tables), strict=True)]
        )
        result.gamma_method()
    if not math.isfinite(result.value + result.dvalue):
        raise Undefined("some of its measurements are infinite or NaN")
    if count < _FEWEST:
        return Estimate(float(result.value), None, None, None, count)
    times = (float(each["ensemble"]) for each in (result.e_tauint, result.e_dtauint))
    return Estimate(float(result.value), float(result.dvalue), next(times), next(times), count)
