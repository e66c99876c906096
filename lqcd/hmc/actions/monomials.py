"""The terms of the action: what they have in common, the gauge action and the two-flavour determinants."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra, Stream
from lqcd.hmc.actions.fermion import Fermion, dot
from lqcd.hmc.actions.inverter import Inverter
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.actions.operators import SharedOperators
from lqcd.hmc.settings import ACCEPTANCE, DERIVATIVE, HEATBATH, Determinant, GaugeAction, MonomialSettings
from lqcd.tmlqcd.settings import Quarks
from solvers.spaces import Vector


@dataclass(frozen=True)
class SharedParts:
    """What the monomials of one HMC have in common."""

    fields: GaugeAlgebra
    inverter: Inverter
    operators: SharedOperators

    def new_fermion(self, quarks: Quarks) -> Fermion:
        return Fermion(quarks, self.operators)


class Monomial(ABC):
    def __init__(self, settings: MonomialSettings, parts: SharedParts) -> None:
        self.settings, self.parts = settings, parts

    @abstractmethod
    def heatbath(self, gauge: GaugeField, stream: Stream) -> float:
        """Draw the pseudofermion, and return the action."""

    @abstractmethod
    def action(self, gauge: GaugeField) -> float: ...

    @abstractmethod
    def force(self, kick: Kick, step: float) -> None: ...


class GaugeMonomial(Monomial):
    def __init__(self, settings: MonomialSettings, parts: SharedParts, action: GaugeAction) -> None:
        super().__init__(settings, parts)
        self._plaquettes, self._rectangles = action.beta * (1 - 8 * action.c1), action.beta * action.c1

    def heatbath(self, gauge: GaugeField, stream: Stream) -> float:
        return self.action(gauge)

    def action(self, gauge: GaugeField) -> float:
        loops = self.parts.fields.loops(gauge.links, self._rectangles != 0)
        return self._plaquettes * loops.plaquettes + self._rectangles * (loops.rectangles or 0.0)

    def force(self, kick: Kick, step: float) -> None:
        kick.loops(-step * self._plaquettes / 3, -step * self._rectangles / 3)


class Pseudofermion(Monomial):
    """An action quadratic in the pseudofermion phi, less `even_flavours` times log det of the even sites."""

    def __init__(
        self, settings: MonomialSettings, parts: SharedParts, quarks: Quarks, even_flavours: int
    ) -> None:
        super().__init__(settings, parts)
        self.fermion = parts.new_fermion(quarks)
        parts.inverter.multigrid.add_user(self.fermion, list(settings.solvers.values()))
        self.phi: Any = None
        self.heatbath_excess = 0.0
        """The action of the latest phi less |noise|^2, for a monomial that draws it approximately."""
        # `log_det_even` is that of two flavours, and a constant without a clover term.
        self._log_weight = even_flavours / 2 if quarks.csw else 0.0

    @abstractmethod
    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Vector) -> Vector:
        """The pseudofermion phi whose action is |noise|^2."""

    @abstractmethod
    def pseudofermion_action(self, gauge: GaugeField) -> float: ...

    @abstractmethod
    def pseudofermion_force(self, kick: Kick, step: float) -> None: ...

    def heatbath(self, gauge: GaugeField, stream: Stream) -> float:
        self.phi, shape = None, self.fermion.operator(gauge).shape
        noise = self.fermion.packed(gauge, self.parts.fields.odd_noise(shape, stream))
        self.phi = self.pseudofermion_from_noise(gauge, noise)
        return dot(noise, noise) + self.heatbath_excess - self._log_det(gauge)

    def action(self, gauge: GaugeField) -> float:
        return self.pseudofermion_action(gauge) - self._log_det(gauge)

    def force(self, kick: Kick, step: float) -> None:
        self.pseudofermion_force(kick, step)
        if self._log_weight:
            kick.log_det_even(-step * self._log_weight, self.fermion)

    def _log_det(self, gauge: GaugeField) -> float:
        return self._log_weight * self.fermion.operator(gauge).coefficients.log_det_even

    def solve(
        self,
        phase: str,
        gauge: GaugeField,
        b: Vector,
        shifts: Sequence[float] | None = None,
        tol: float | None = None,
    ) -> list[Vector]:
        return self.parts.inverter.solve(self.settings, phase, self.fermion, gauge, b, shifts, tol)


class DeterminantMonomial(Pseudofermion):
    """det Q Q^dagger, from the action |Q^-1 phi|^2."""

    def __init__(self, settings: MonomialSettings, parts: SharedParts, action: Determinant) -> None:
        super().__init__(settings, parts, action.quarks, even_flavours=2)

    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Vector) -> Vector:
        return self.fermion.apply_q(gauge, noise)

    def pseudofermion_action(self, gauge: GaugeField) -> float:
        return dot(self.phi, self.solve(ACCEPTANCE, gauge, self.phi)[0])

    def pseudofermion_force(self, kick: Kick, step: float) -> None:
        (x,) = self.solve(DERIVATIVE, kick.gauge, self.phi)
        kick.bilinear(-2 * step, self.fermion, x, self.fermion.apply_q(kick.gauge, x, dagger=True))


class RatioMonomial(Pseudofermion):
    """det Q Q^dagger / det W W^dagger, from the action |Q^-1 W phi|^2 (Hasenbusch, hep-lat/0107019)."""

    def __init__(self, settings: MonomialSettings, parts: SharedParts, action: Determinant) -> None:
        super().__init__(settings, parts, action.quarks, even_flavours=0)
        assert action.denominator is not None
        self._denominator: Fermion = parts.new_fermion(action.denominator)

    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Vector) -> Vector:
        source = self.fermion.apply_q(gauge, noise)
        (x,) = self.parts.inverter.solve(self.settings, HEATBATH, self._denominator, gauge, source)
        return self._denominator.apply_q(gauge, x, dagger=True)

    def pseudofermion_action(self, gauge: GaugeField) -> float:
        source = self._denominator.apply_q(gauge, self.phi)
        return dot(source, self.solve(ACCEPTANCE, gauge, source)[0])

    def pseudofermion_force(self, kick: Kick, step: float) -> None:
        (x,) = self.solve(DERIVATIVE, kick.gauge, self._denominator.apply_q(kick.gauge, self.phi))
        y = self.fermion.apply_q(kick.gauge, x, dagger=True)
        if self._denominator.differs_only_in_rho(self.fermion):  # then W - Q is a constant
            y -= self.phi
        else:
            kick.bilinear(2 * step, self._denominator, x, self.phi)
        kick.bilinear(-2 * step, self.fermion, x, y)
