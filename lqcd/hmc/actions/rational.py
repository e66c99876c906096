"""One flavour or the doublet: det sqrt(y), with y = Q Q^dagger, as 1 / det R(y) times a correction."""

from dataclasses import replace
from typing import Any

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.hmc.actions.fermion import combined, dot, with_flavours_exchanged
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.actions.monomials import PlannedSolve, Pseudofermion
from lqcd.hmc.actions.zolotarev import RATIOS, Factors, zolotarev
from lqcd.hmc.settings import ACCEPTANCE, DERIVATIVE, HEATBATH
from lqcd.tmlqcd.settings import Quarks
from solvers import checks
from solvers.cg.options import MAX_SHIFTS
from solvers.spaces import Vector

SPECTRUM_INTERVAL = 10


def _checked_range(spectrum: tuple[float, float]) -> tuple[float, float]:
    ends = checks.numbers("spectrum", spectrum, most=2)
    if len(ends) < 2 or ends[1] <= 0 or not RATIOS[0] <= ends[0] / ends[1] <= RATIOS[1]:
        raise InputError(
            "spectrum must be a least and a largest eigenvalue, in a ratio from {:g} to {:g}".format(*RATIOS)
        )
    return ends[0], ends[1]


class ZolotarevMonomial(Pseudofermion):
    """What the factors of R and their correction have in common."""

    def __init__(
        self,
        quarks: Quarks,
        spectrum: tuple[float, float],
        degree: int,
        factors: range | None,
        spectrum_interval: int = SPECTRUM_INTERVAL,
        **options: Any,
    ) -> None:
        """`spectrum` is the range of Q Q^dagger, as StildeMin and StildeMax. It is checked now and then."""
        self.spectrum = least, most = _checked_range(spectrum)
        self.degree = checks.integer("degree", degree, 1, MAX_SHIFTS)
        self.spectrum_interval = checks.integer("spectrum_interval", spectrum_interval)
        if isinstance(quarks, Quarks) and (
            quarks.doublet or quarks.two_kappa_mubar or quarks.two_kappa_epsbar
        ):
            quarks = replace(quarks, stilde_max=most)
        super().__init__(quarks, **options)
        if quarks.two_kappa_mu or quarks.rho:
            raise InputError("a single flavour has no twisted mass and no rho")
        if options.get("history"):
            raise InputError("history does not apply to shifts, which share one Krylov space")
        self.approximation = zolotarev(degree, least / most)
        if not quarks.doublet:  # the doublet's Q is divided by sqrt(stilde_max) instead
            self.approximation = self.approximation.stretched(most)
        factors = range(degree) if factors is None else factors
        if not (
            isinstance(factors, range) and factors and factors.step == 1 and {*factors} <= {*range(degree)}
        ):
            raise InputError(f"factors must be a range within range({degree}), not {factors!r}")
        self.factors: Factors = self.approximation.factors.part(factors)

    def planned_solves(self) -> list[PlannedSolve]:
        return [solve._replace(shifts=len(self.factors.mu)) for solve in super().planned_solves()]

    def relative_error(self, eigenvalue: float) -> float:
        """|1 - sqrt(y) R(y)| at an eigenvalue of Q Q^dagger before its division by StildeMax."""
        y, approximation = eigenvalue / (self.quarks.stilde_max or 1.0), self.approximation
        return abs(1 - max(y, 0.0) ** 0.5 * approximation.norm * approximation.factors(y))

    def apply_hermitian_root(self, gauge: GaugeField, v: Vector) -> Vector:
        """Apply the Hermitian h with h^2 = y. For one flavour it is Q, and for the doublet Q tau_1."""
        return self.fermion.apply_q(gauge, with_flavours_exchanged(v) if self.quarks.doublet else v)


class RationalMonomial(ZolotarevMonomial):
    """The action phi^dagger prod_k (y + nu_k^2) / (y + mu_k^2) phi, over the `factors` k.

    With `trace_log` it includes the determinant of the even sites. By default the one with factor 0 does.
    """

    def __init__(
        self,
        quarks: Quarks,
        spectrum: tuple[float, float],
        degree: int = 12,
        factors: range | None = None,
        *,
        trace_log: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(quarks, spectrum, degree, factors, **options)
        if trace_log is None:
            trace_log = factors is None or 0 in factors
        self.even_flavours = (1 + self.quarks.doublet) * trace_log

    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Vector) -> Vector:
        # Since y = h^2, the partial fraction 1 / (h + i nu) is (h - i nu) / (y + nu^2).
        nu, residues = self.factors.nu, self.factors.root_residues()
        solutions = self.solve(HEATBATH, gauge, noise, (nu**2).tolist())
        odd_in_h = self.apply_hermitian_root(gauge, combined(residues, solutions))
        return combined([1j, *residues * nu], [odd_in_h, *solutions], noise)

    def pseudofermion_action(self, gauge: GaugeField) -> float:
        solutions = self.solve(ACCEPTANCE, gauge, self.phi, (self.factors.mu**2).tolist())
        return dot(self.phi, combined(self.factors.residues(), solutions, self.phi))

    def pseudofermion_force(self, kick: Kick) -> None:
        solutions = self.solve(DERIVATIVE, kick.gauge, self.phi, (self.factors.mu**2).tolist())
        for residue, x in zip(self.factors.residues().tolist(), solutions, strict=True):
            y = self.fermion.apply_q(kick.gauge, x, dagger=True)
            kick.bilinear(-2 * residue, self.fermion, x, y)
