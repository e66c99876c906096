"""The terms of the action: what they have in common, the gauge action and the two-flavour determinants."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from lqcd.device.backend import Array
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra, Stream
from lqcd.hmc.actions.fermion import Fermion, Fermions
from lqcd.hmc.actions.inverter import Inverter
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.settings import ACCEPTANCE, DERIVATIVE, HEATBATH, Determinant, GaugeAction, MonomialSettings
from lqcd.multigrid.solver import Multigrid
from lqcd.tmlqcd.settings import Quarks


@dataclass(frozen=True)
class Tools:
    fields: GaugeAlgebra
    fermions: Fermions
    inverter: Inverter


class Monomial(ABC):
    def __init__(self, settings: MonomialSettings, tools: Tools) -> None:
        self.settings, self.tools = settings, tools

    @abstractmethod
    def heatbath(self, gauge: GaugeField, stream: Stream) -> float:
        """Draw the pseudofermion, and return the action."""

    @abstractmethod
    def action(self, gauge: GaugeField) -> float: ...

    @abstractmethod
    def force(self, kick: Kick, step: float) -> None: ...


class GaugeMonomial(Monomial):
    def __init__(self, settings: MonomialSettings, tools: Tools, action: GaugeAction) -> None:
        super().__init__(settings, tools)
        self._plaquettes, self._rectangles = action.beta * (1 - 8 * action.c1), action.beta * action.c1

    def heatbath(self, gauge: GaugeField, stream: Stream) -> float:
        return self.action(gauge)

    def action(self, gauge: GaugeField) -> float:
        loops = self.tools.fields.loops(gauge.links, self._rectangles != 0)
        return self._plaquettes * loops.plaquettes + self._rectangles * (loops.rectangles or 0.0)

    def force(self, kick: Kick, step: float) -> None:
        kick.loops(-step * self._plaquettes / 3, -step * self._rectangles / 3)


class Pseudofermion(Monomial):
    """An action that is quadratic in a field phi, less log det of the even-site block of so many flavours."""

    def __init__(self, settings: MonomialSettings, tools: Tools, quarks: Quarks, even_flavours: int) -> None:
        super().__init__(settings, tools)
        self.fermion = tools.fermions.new(quarks)
        if any(isinstance(solver.options, Multigrid) for solver in settings.solvers.values()):
            tools.inverter.multigrid.users.append(self.fermion)
        self.phi: Array = None
        # `log_det_even` is that of two flavours, and a constant without a clover term.
        self._log_weight = even_flavours / 2 if quarks.csw else 0.0

    @abstractmethod
    def coloured(self, gauge: GaugeField, noise: Array) -> Array:
        """The phi whose quadratic action is |noise|^2."""

    @abstractmethod
    def quadratic(self, gauge: GaugeField) -> float: ...

    @abstractmethod
    def quadratic_force(self, kick: Kick, step: float) -> None: ...

    def heatbath(self, gauge: GaugeField, stream: Stream) -> float:
        noise = self.tools.fields.odd_noise(self.fermion.on(gauge).shape, stream)
        self.phi = self.coloured(gauge, noise)
        return self.tools.fields.dot(noise, noise) - self._log_det(gauge)

    def action(self, gauge: GaugeField) -> float:
        return self.quadratic(gauge) - self._log_det(gauge)

    def force(self, kick: Kick, step: float) -> None:
        self.quadratic_force(kick, step)
        if self._log_weight:
            kick.log_det_even(-step * self._log_weight, self.fermion)

    def _log_det(self, gauge: GaugeField) -> float:
        return self._log_weight * self.fermion.coefficients(gauge).log_det_even

    def solve(self, phase: str, gauge: GaugeField, b: Array, shifts: Sequence[float] | None = None) -> Array:
        return self.tools.inverter.solve(self.settings, phase, self.fermion, gauge, b, shifts)


class DeterminantMonomial(Pseudofermion):
    """det Q Q^dagger, from the action |Q^-1 phi|^2."""

    def __init__(self, settings: MonomialSettings, tools: Tools, action: Determinant) -> None:
        super().__init__(settings, tools, action.quarks, even_flavours=2)

    def coloured(self, gauge: GaugeField, noise: Array) -> Array:
        return self.fermion.q(gauge, noise)

    def quadratic(self, gauge: GaugeField) -> float:
        return self.tools.fields.dot(self.phi, self.solve(ACCEPTANCE, gauge, self.phi))

    def quadratic_force(self, kick: Kick, step: float) -> None:
        x = self.solve(DERIVATIVE, kick.gauge, self.phi)
        kick.bilinear(-2 * step, self.fermion, x, self.fermion.q(kick.gauge, x, dagger=True))


class RatioMonomial(Pseudofermion):
    """det Q Q^dagger / det W W^dagger, from the action |Q^-1 W phi|^2 (Hasenbusch, hep-lat/0107019)."""

    def __init__(self, settings: MonomialSettings, tools: Tools, action: Determinant) -> None:
        super().__init__(settings, tools, action.quarks, even_flavours=0)
        assert action.denominator is not None
        self._w: Fermion = tools.fermions.new(action.denominator)

    def coloured(self, gauge: GaugeField, noise: Array) -> Array:
        x = self.tools.inverter.solve(self.settings, HEATBATH, self._w, gauge, self.fermion.q(gauge, noise))
        return self._w.q(gauge, x, dagger=True)

    def quadratic(self, gauge: GaugeField) -> float:
        source = self._w.q(gauge, self.phi)
        return self.tools.fields.dot(source, self.solve(ACCEPTANCE, gauge, source))

    def quadratic_force(self, kick: Kick, step: float) -> None:
        x = self.solve(DERIVATIVE, kick.gauge, self._w.q(kick.gauge, self.phi))
        y = self.fermion.q(kick.gauge, x, dagger=True)
        if self._w.family is self.fermion.family:  # then W - Q is a constant
            y -= self.phi
        else:
            kick.bilinear(2 * step, self._w, x, self.phi)
        kick.bilinear(-2 * step, self.fermion, x, y)
