"""Zolotarev's optimal approximation R(y) = norm prod_k (y + nu_k^2) / (y + mu_k^2) to 1 / sqrt(y)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

Reals = NDArray[np.float64]

LEAST_RATIO = 1e-9
"""Below this, SciPy's elliptic functions are themselves approximations."""


@dataclass(frozen=True)
class Factors:
    """prod_k (y + nu_k^2) / (y + mu_k^2), with the largest shift first."""

    nu: Reals
    mu: Reals

    def __call__(self, y: float) -> float:
        return float(np.prod((y + self.nu**2) / (y + self.mu**2)))

    def part(self, factors: range) -> "Factors":
        return Factors(self.nu[factors], self.mu[factors])

    def residues(self) -> Reals:
        """The product is 1 + sum_k r_k / (y + mu_k^2)."""
        return _residues(self.nu**2, self.mu**2)

    def root_residues(self) -> Reals:
        """prod_k (q + i mu_k) / (q + i nu_k) is 1 + i sum_k s_k / (q + i nu_k)."""
        return _residues(self.mu, self.nu)


def _residues(above: Reals, below: Reals) -> Reals:
    """Of prod_k (x + above_k) / (x + below_k)."""
    return np.prod((above - below[:, None]) / (below - below[:, None] + np.eye(len(below))), axis=1)


@dataclass(frozen=True)
class Approximation:
    factors: Factors
    norm: float
    error: float
    """The largest |1 - sqrt(y) R(y)| in the range."""


def zolotarev(degree: int, least: float) -> Approximation:
    """On the range from `least` to 1."""
    parameter = 1 - least
    angles = special.ellipk(parameter) * np.arange(1, degree + 1) / (2 * degree + 1)
    sn, cn, _, _ = special.ellipj(angles, parameter)
    # The small roots mirror the large ones. Computing them from cn, near its zero, would lose digits.
    roots = np.concatenate([cn / sn, math.sqrt(1 - parameter) * (sn / cn)[::-1]])
    factors = Factors(nu=roots[0::2], mu=roots[1::2])
    # The error alternates, and has opposite extremes at the two ends.
    low, high = math.sqrt(least) * factors(least), factors(1.0)
    return Approximation(factors, 2 / (low + high), abs(high - low) / (low + high))
