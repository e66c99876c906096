"""Zolotarev's optimal approximation R(y) = norm prod_k (y + nu_k^2) / (y + mu_k^2) to 1 / sqrt(y)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

Reals = NDArray[np.float64]

RATIOS = (1e-12, 0.9)
"""The least and the most that the lower end of the range may be."""

_THETA_TERMS = 8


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
        """prod_k (h + i mu_k) / (h + i nu_k) is 1 + i sum_k s_k / (h + i nu_k)."""
        return _residues(self.mu, self.nu)

    def low_pass_residues(self) -> Reals:
        """prod_k mu_k^2 / (y + mu_k^2) is sum_k c_k / (y + mu_k^2)."""
        poles = self.mu**2
        return np.prod(poles / (poles - poles[:, None] + np.eye(len(poles))), axis=1)


def _residues(above: Reals, below: Reals) -> Reals:
    """The residues of prod_k (x + above_k) / (x + below_k) at its poles."""
    return np.prod((above - below[:, None]) / (below - below[:, None] + np.eye(len(below))), axis=1)


@dataclass(frozen=True)
class Approximation:
    factors: Factors
    norm: float
    error: float
    """The largest |1 - sqrt(y) R(y)| in the range."""

    @property
    def gain(self) -> float:
        """Relative residuals `tol` in the shifted solves change sqrt(y) R(y) v by at most gain * tol * |v|.

        This holds for any spectrum, since sqrt(y) / (y + mu^2) is at most 1 / (2 mu).
        """
        return self.norm * float(np.sum(self.factors.residues() / (2 * self.factors.mu)))

    def stretched(self, most: float) -> "Approximation":
        """The same for a range that ends at `most` instead of 1."""
        root = math.sqrt(most)
        return Approximation(
            Factors(self.factors.nu * root, self.factors.mu * root), self.norm / root, self.error
        )


def zolotarev(degree: int, least: float) -> Approximation:
    """The approximation with `degree` factors on the range from `least` to 1."""
    sc = _sc(np.arange(1, degree + 1) / (2 * degree + 1), least)
    roots = np.concatenate([1 / sc, math.sqrt(least) * sc[::-1]])  # the small ones mirror the large ones
    factors = Factors(nu=roots[0::2], mu=roots[1::2])
    # The error alternates, and has opposite extremes at the two ends.
    low, high = math.sqrt(least) * factors(least), factors(1.0)
    return Approximation(factors, 2 / (low + high), abs(high - low) / (low + high))


def _sc(fractions: Reals, least: float) -> Reals:
    """Jacobi's sn / cn at these fractions of K, for the parameter 1 - least.

    `special.ellipj` loses digits so close to 1. Theta series in the complementary nome do not.
    """
    exponent = math.pi * special.ellipkm1(least) / special.ellipk(least)
    n = np.arange(-_THETA_TERMS, _THETA_TERMS + 1)[:, None]
    odd, even = (((-1.0) ** n * np.exp(exponent * k * (fractions - k))).sum(axis=0) for k in (n + 0.5, n))
    return odd / (even * least**0.25)
