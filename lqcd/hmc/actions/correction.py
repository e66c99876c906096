"""The correction monomial, whose weight det sqrt(y) R(y) removes the error of the rational approximation.

Let h be the Hermitian root of y = Q Q^dagger. Then S = h R(y) is nearly the sign of h, and applying it takes
one multi-shift solve. Z = S^2 - 1 is at most delta in size, which is twice the approximation's error, as
long as the spectrum stays in the approximation's range. The action is phi^dagger (1 + Z)^(-1/2) phi, and the
heatbath is phi = (1 + Z)^(1/4) eta. Both are summed as binomial series.

Relative residuals `tol` put an error of at most gain * tol * |v| into S v, where `gain` follows from the
poles of R and is about 3. So even the first term of the action is known only to gain * tol * |phi|^2. That is
the allowance for every other error too: to leading order in delta, each solve and the end of each series
change dH by no more. All later solves act on smaller terms, and are looser by as much. The heatbath cannot
know Z at the end of the trajectory, and takes it to be about as large as at the start.
"""

import math
from typing import Any

from scipy.special import binom

from lqcd.fields.gauge import GaugeField
from lqcd.hmc.actions.fermion import combined, dot
from lqcd.hmc.actions.inverter import RunFailed
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.actions.rational import ZolotarevMonomial
from lqcd.hmc.settings import ACCEPTANCE, HEATBATH
from lqcd.tmlqcd.settings import Quarks
from solvers.spaces import Vector

_MOST_POWERS = 50
_LOOSEST = 0.01  # with a looser solve, its error could be taken for a series that diverges


class CorrectionMonomial(ZolotarevMonomial):
    has_force = False
    phases = (HEATBATH, ACCEPTANCE)

    def __init__(
        self, quarks: Quarks, spectrum: tuple[float, float], degree: int = 12, **options: Any
    ) -> None:
        super().__init__(quarks, spectrum, degree, None, **options)

    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Vector) -> Vector:
        """The last term that matters to dH is not added to phi. Only its effect on the action is counted.

        Leaving the term c Z^k eta out of phi lowers the action by 2 c eta^dagger Z^k eta. To leading order it
        does so on every gauge field alike, so dH stays the same. That number is cheaper than the vector:
        for k = 1 it takes one solve instead of two, and for any other k none. The error of a loosely solved
        Z eta is counted in the same way.
        """
        powers = _Powers(self, HEATBATH, gauge, noise)
        phi, first_power, moment = noise, None, powers.odd_moment(1.0)
        self.heatbath_excess = 0.0
        for order in range(1, _MOST_POWERS + 1):
            coefficient, size = float(binom(1 / 4, order)), math.sqrt(powers.relative_size2)
            if 4 * abs(coefficient) * powers.first_bound * powers.z_bound * size <= powers.allowance:
                self.heatbath_excess -= 2 * coefficient * moment
                return phi
            if first_power is None:
                powers.first_even_moment()
                first_power = powers.vector
                self.heatbath_excess += 2 * coefficient * (dot(noise, first_power) - moment)
            else:
                powers.odd_moment(1 / size)
                powers.even_moment(1 / size)
            phi = combined([coefficient], [powers.vector], phi)
            moment = dot(first_power, powers.vector)
        raise powers.divergence()

    def pseudofermion_action(self, gauge: GaugeField) -> float:
        """Each term phi^dagger Z^k phi takes one solve."""
        powers = _Powers(self, ACCEPTANCE, gauge, self.phi)
        action = powers.first_size2
        for order in range(1, 2 * _MOST_POWERS + 1):
            if order % 2:
                moment = powers.odd_moment(1 / powers.relative_size2)
            elif order == 2:
                moment = powers.first_even_moment()
            else:
                moment = powers.even_moment(1 / (powers.relative_size2 * powers.z_bound))
            action += float(binom(-1 / 2, order)) * moment
            next_moment = powers.z_bound ** (1 + order % 2) * powers.relative_size2
            if abs(binom(-1 / 2, order + 1)) * next_moment <= powers.allowance:
                return action
        raise powers.divergence()

    def pseudofermion_force(self, kick: Kick) -> None:
        """There is none, since this monomial acts in the accept step alone."""


class _Powers:
    """Steps through the vectors Z^j v. The two moments must be asked for in turn, and each takes one solve.

    The argument `slack` of each is the factor by which its solve may be looser than the monomial's.
    """

    def __init__(self, monomial: CorrectionMonomial, phase: str, gauge: GaugeField, v: Vector) -> None:
        self._monomial, self._phase, self._gauge = monomial, phase, gauge
        self._tol = monomial.parts.inverter.tolerance(monomial, phase, v)
        self._gain = monomial.approximation.gain
        self.allowance = self._gain * self._tol
        """The error that each step may add to the action, relative to |v|^2."""
        self.z_bound = self._delta = (1 + monomial.approximation.error) ** 2 - 1
        """The bound on |Z|. It is delta, or 1 once there is any sign of an eigenvalue outside the range."""
        self.vector, self.first_size2 = v, dot(v, v)
        self._size2, self._first_bound = self.first_size2, 1.0
        self._halfway: Any = None  # S times `vector`
        self._error = 0.0  # the most that the solves have added to it, relative to the size of `vector`

    @property
    def relative_size2(self) -> float:
        """|Z^j v|^2 / |v|^2"""
        return self._size2 / self.first_size2

    @property
    def first_bound(self) -> float:
        """The bound on |Z v| / |v|. A few modes outside the range raise it far less than they do |Z|."""
        return min(self.z_bound, self._first_bound)

    def odd_moment(self, slack: float) -> float:
        """v^dagger Z^(2 j + 1) v, which is |S Z^j v|^2 - |Z^j v|^2."""
        self._error, is_first = 0.0, self._halfway is None
        self._halfway, solutions = self._apply_s(self.vector, slack)
        moment = dot(self._halfway, self._halfway) - self._size2
        is_too_large = abs(moment) > (self.z_bound + 2 * self._error) * self._size2
        if is_too_large or (is_first and self._has_low_mode(solutions)):
            self.z_bound = 1.0
        return moment

    def first_even_moment(self) -> float:
        """It is solved as loosely as a small Z v allows, and once more if Z v turns out to be large."""
        v, error = self.vector, self._error
        expected = min(self.z_bound, 2 * max(self._delta, math.sqrt(self.allowance)))
        self.even_moment(1 / expected)
        if (found := math.sqrt(self.relative_size2)) > expected and self.z_bound > expected:
            self.vector, self._size2, self._error, expected = v, self.first_size2, error, min(1.0, 2 * found)
            self.even_moment(1 / expected)
        self._first_bound = expected
        return self._size2

    def even_moment(self, slack: float) -> float:
        """Step from j to j + 1, and return v^dagger Z^(2 j + 2) v, which is |Z^(j + 1) v|^2."""
        self.vector = self._apply_s(self._halfway, slack)[0] - self.vector
        before, self._size2 = self._size2, dot(self.vector, self.vector)
        if self._size2 > before:
            raise self.divergence()
        if self._size2 > (self.z_bound + self._error) ** 2 * before:
            self.z_bound = 1.0
        return self._size2

    def divergence(self) -> RunFailed:
        return RunFailed(
            self._monomial.name,
            "its series does not converge, since the rational approximation is poor on this field; "
            "widen the range from StildeMin to StildeMax, or raise DegreeOfRational",
        )

    def _apply_s(self, v: Vector, slack: float) -> tuple[Vector, list[Vector]]:
        """S v, and the solutions (y + mu_k^2)^-1 v that it is made of."""
        monomial, tol = self._monomial, max(self._tol, min(self._tol * slack, _LOOSEST))
        solutions = monomial.solve(self._phase, self._gauge, v, (monomial.factors.mu**2).tolist(), tol)
        self._error += self._gain * tol
        product = monomial.approximation.norm * combined(monomial.factors.residues(), solutions, v)
        return monomial.apply_hermitian_root(self._gauge, product), solutions

    def _has_low_mode(self, solutions: list[Vector]) -> bool:
        """Whether y has an eigenvalue below the range, as far as these solutions show it.

        One such mode among millions is lost in a moment. But the solutions combine to g(y) v, with the
        low-pass filter g = prod_k mu_k^2 / (y + mu_k^2), and below the range |Z| is at most delta + g^2. So a
        mode that matters to the action stands out in that vector, and pulls its Rayleigh quotient down.
        """
        monomial = self._monomial
        filtered = combined(monomial.factors.low_pass_residues(), solutions)
        image = monomial.apply_hermitian_root(self._gauge, filtered)
        least = monomial.spectrum[0] / (monomial.quarks.stilde_max or 1.0)
        return dot(image, image) < least * dot(filtered, filtered)
