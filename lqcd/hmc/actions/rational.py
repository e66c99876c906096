"""One flavour or the doublet: det sqrt(y), with y = Q Q^dagger, as 1 / det R(y) times a correction."""

from lqcd.fields.gauge import GaugeField
from lqcd.hmc.actions.fermion import combined, dot, with_flavours_exchanged
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.actions.monomials import Pseudofermion, SharedParts
from lqcd.hmc.actions.zolotarev import Factors, zolotarev
from lqcd.hmc.settings import ACCEPTANCE, DERIVATIVE, HEATBATH, MonomialSettings, Rational
from solvers.spaces import Vector


class ZolotarevMonomial(Pseudofermion):
    """What the factors of R and their correction have in common."""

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

    def apply_hermitian_root(self, gauge: GaugeField, v: Vector) -> Vector:
        """Apply the Hermitian h with h^2 = y. For one flavour it is Q, and for the doublet Q tau_1."""
        return self.fermion.apply_q(gauge, with_flavours_exchanged(v) if self.rational.quarks.doublet else v)


class RationalMonomial(ZolotarevMonomial):
    """The action phi^dagger prod_k (y + nu_k^2) / (y + mu_k^2) phi."""

    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Vector) -> Vector:
        # Since y = h^2, the partial fraction 1 / (h + i nu) is (h - i nu) / (y + nu^2).
        nu, residues = self.factors.nu, self.factors.root_residues()
        solutions = self.solve(HEATBATH, gauge, noise, (nu**2).tolist())
        odd_in_h = self.apply_hermitian_root(gauge, combined(residues, solutions))
        return combined([1j, *residues * nu], [odd_in_h, *solutions], noise)

    def pseudofermion_action(self, gauge: GaugeField) -> float:
        solutions = self.solve(ACCEPTANCE, gauge, self.phi, (self.factors.mu**2).tolist())
        return dot(self.phi, combined(self.factors.residues(), solutions, self.phi))

    def pseudofermion_force(self, kick: Kick, step: float) -> None:
        solutions = self.solve(DERIVATIVE, kick.gauge, self.phi, (self.factors.mu**2).tolist())
        for residue, x in zip(self.factors.residues().tolist(), solutions, strict=True):
            y = self.fermion.apply_q(kick.gauge, x, dagger=True)
            kick.bilinear(-2 * step * residue, self.fermion, x, y)
