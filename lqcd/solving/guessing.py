"""The chronological guess for a sequence of solves of the system qpqm."""

from collections import deque

import numpy as np

from lqcd.device.backend import Array
from lqcd.fields.domain import ODD
from lqcd.wilson.dirac import WilsonOperator
from lqcd.wilson.operators import Normal
from lqcd.wilson.user_arrays import as_spinors
from solvers.projection import chronological_guess
from solvers.spaces import Vector


class EarlierSolutions:
    def __init__(self, length: int) -> None:
        self._newest_first: deque[Vector] = deque(maxlen=length)

    def add(self, operator: WilsonOperator, solution: Array) -> None:
        self._newest_first.appendleft(operator.space.load(as_spinors(solution, operator.shape), ODD))

    def guess(self, operator: WilsonOperator, source: Array) -> Array:
        """The guess as an array on the operator's device, or None while there is no earlier solution."""
        A = Normal(operator.schur)
        best = chronological_guess(
            A, A.space.load(as_spinors(source, operator.shape), ODD), self._newest_first
        )
        if best is None:
            return None
        guess = A.space.backend.xp.zeros(operator.shape, np.complex128)
        A.space.save(best, as_spinors(guess, operator.shape), ODD)
        return guess
