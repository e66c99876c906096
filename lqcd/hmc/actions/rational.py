"""One flavour or the doublet: det sqrt(y), with y = Q Q^dagger, as 1 / det R(y) times a correction."""

from collections.abc import Iterable

from lqcd.device.backend import Array
from lqcd.fields.gauge import GaugeField
from lqcd.hmc.actions.inverter import RunFailed
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.actions.monomials import Pseudofermion, SharedParts
from lqcd.hmc.actions.zolotarev import Factors, zolotarev
from lqcd.hmc.settings import ACCEPTANCE, DERIVATIVE, HEATBATH, MonomialSettings, Rational

_MOST_TERMS = 50


class ZolotarevMonomial(Pseudofermion):
    def __init__(self, settings: MonomialSettings, parts: SharedParts, action: Rational) -> None:
        doublet = action.quarks.doublet
        super().__init__(settings, parts, action.quarks, even_flavours=(1 + doublet) * action.trace_log)
        self.rational = action
        self.approximation = zolotarev(action.degree, action.stilde_min / action.stilde_max)
        if not doublet:  # the doublet's Q is divided by sqrt(stilde_max) instead
            self.approximation = self.approximation.stretched(action.stilde_max)
        self.factors: Factors = self.approximation.factors.part(action.factors or range(action.degree))

    def relative_error(self, eigenvalue: float) -> float:
        """|1 - sqrt(y) R(y)| at an eigenvalue of Q Q^dagger before its division by StildeMax."""
        y, approximation = eigenvalue / (self.rational.quarks.stilde_max or 1.0), self.approximation
        return abs(1 - max(y, 0.0) ** 0.5 * approximation.norm * approximation.factors(y))

    def product(self, phase: str, gauge: GaugeField, v: Array) -> Array:
        """Apply this monomial's factors of R to v."""
        solutions = self.solve(phase, gauge, v, (self.factors.mu**2).tolist())
        return v + _combined(self.factors.residues(), solutions)


class RationalMonomial(ZolotarevMonomial):
    """The action phi^dagger prod_k (y + nu_k^2) / (y + mu_k^2) phi."""

    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Array) -> Array:
        # y is the square of a Hermitian q, so 1 / (q + i nu) is (q - i nu) / (y + nu^2).
        # For one flavour q is Q, and for the doublet Q tau_1.
        nu, residues = self.factors.nu, self.factors.root_residues()
        solutions = self.solve(HEATBATH, gauge, noise, (nu**2).tolist())
        weighted = _combined(residues, solutions)
        odd_in_q = self.fermion.apply_q(gauge, weighted[::-1] if self.rational.quarks.doublet else weighted)
        return noise + 1j * odd_in_q + _combined(residues * nu, solutions)

    def pseudofermion_action(self, gauge: GaugeField) -> float:
        return self.parts.fields.dot(self.phi, self.product(ACCEPTANCE, gauge, self.phi))

    def pseudofermion_force(self, kick: Kick, step: float) -> None:
        solutions = self.solve(DERIVATIVE, kick.gauge, self.phi, (self.factors.mu**2).tolist())
        for residue, x in zip(self.factors.residues().tolist(), solutions, strict=True):
            y = self.fermion.apply_q(kick.gauge, x, dagger=True)
            kick.bilinear(-2 * step * residue, self.fermion, x, y)


class CorrectionMonomial(ZolotarevMonomial):
    """The action phi^dagger (1 + Z)^(-1/2) phi, where Z = y R^2 - 1 is small."""

    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Array) -> Array:
        return self._power(HEATBATH, gauge, 1 / 4, noise)

    def pseudofermion_action(self, gauge: GaugeField) -> float:
        return self.parts.fields.dot(self.phi, self._power(ACCEPTANCE, gauge, -1 / 2, self.phi))

    def pseudofermion_force(self, kick: Kick, step: float) -> None:
        """It acts in the accept step alone."""

    def _power(self, phase: str, gauge: GaugeField, exponent: float, v: Array) -> Array:
        """(1 + Z)^exponent v by the binomial series, to the tolerance of the solves."""
        norm = self.parts.fields.norm
        total, term, size = v.copy(), v, norm(v)
        negligible = self.parts.inverter.tolerance(self.settings, phase, v) * size
        for k in range(1, _MOST_TERMS + 1):
            squared = self.product(phase, gauge, self.product(phase, gauge, term))
            z_term = self.approximation.norm**2 * self.fermion.apply_q_q_dagger(gauge, squared) - term
            term = (exponent - k + 1) / k * z_term
            total += term
            previous, size = size, norm(term)
            if size * size <= negligible * previous:  # the next term, if they go on shrinking like this
                return total
            if size > previous:
                break
        raise RunFailed(
            self.settings.name,
            "its series does not converge, since the rational approximation is poor on this field; "
            "widen the range from StildeMin to StildeMax, or raise DegreeOfRational",
        )


def _combined(weights: Iterable[float], vectors: Array) -> Array:
    terms = (float(weight) * vector for weight, vector in zip(weights, vectors, strict=True))
    total = next(terms)
    for term in terms:
        total += term
    return total
