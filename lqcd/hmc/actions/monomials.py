"""The terms of the action: what they have in common, the gauge action and the two-flavour determinants."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import solvers
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra, Stream
from lqcd.hmc.actions.fermion import Fermion, dot
from lqcd.hmc.actions.inverter import Inverter
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.actions.operators import SharedOperators
from lqcd.hmc.settings import ACCEPTANCE, CHAIN_PHASES, DERIVATIVE, HEATBATH
from lqcd.solving.preparing import METHODS
from lqcd.tmlqcd.settings import Quarks, Solver
from solvers import checks
from solvers.spaces import Vector

MOST_HISTORY = 100


@dataclass(frozen=True)
class SharedParts:
    """What the monomials of one HMC have in common."""

    fields: GaugeAlgebra
    inverter: Inverter
    operators: SharedOperators


class PlannedSolve(NamedTuple):
    quarks: Quarks
    solver: Solver
    shifts: int


class Monomial(ABC):
    """A term of the action. A subclass gives `action` and `force`, and `heatbath` if it draws any field."""

    name = ""
    """Without one, it is named after its class."""
    timescale = 0
    has_force: ClassVar[bool] = True
    parts: SharedParts
    """Those of the chain that is running it."""

    def __init__(self, *, timescale: int | None = None, name: str = "") -> None:
        self.timescale, self.name = self.timescale if timescale is None else timescale, name or self.name

    def heatbath(self, gauge: GaugeField, stream: Stream) -> float:
        """Draw the monomial's own fields for a new trajectory, and return the action."""
        return self.action(gauge)

    @abstractmethod
    def action(self, gauge: GaugeField) -> float: ...

    @abstractmethod
    def force(self, kick: Kick) -> None:
        """Tell the kick of each term by which the action changes with the links of `kick.gauge`."""

    def planned_solves(self) -> list[PlannedSolve]:
        """The kinds of solve that it makes, from which the memory is predicted."""
        return []


class GaugeMonomial(Monomial):
    """Plaquettes with the coefficient beta (1 - 8 c1), and rectangles with beta c1."""

    def __init__(self, beta: float, c1: float = 0.0, **placement: Any) -> None:
        super().__init__(**placement)
        self.beta, self.c1 = checks.number("beta", beta), checks.number("c1", c1)

    def action(self, gauge: GaugeField) -> float:
        loops = self.parts.fields.loops(gauge.links, self.c1 != 0)
        plaquettes, rectangles = self._coefficients()
        return plaquettes * loops.plaquettes + rectangles * (loops.rectangles or 0.0)

    def force(self, kick: Kick) -> None:
        kick.loops(*(-coefficient / 3 for coefficient in self._coefficients()))

    def _coefficients(self) -> tuple[float, float]:
        return self.beta * (1 - 8 * self.c1), self.beta * self.c1


class Pseudofermion(Monomial):
    """An action quadratic in the pseudofermion phi, less `even_flavours` times log det of the even sites.

    The tolerances are relative and not squared. `history` is the number of earlier solutions from which
    each solve of the force takes its guess.
    """

    even_flavours = 0
    phases: ClassVar[tuple[str, ...]] = CHAIN_PHASES
    """Those in which it solves."""

    def __init__(
        self,
        quarks: Quarks,
        *,
        solver: str | solvers.Solver = "cg",
        force_tol: float = 1e-8,
        action_tol: float = 1e-10,
        history: int = 0,
        **placement: Any,
    ) -> None:
        super().__init__(**placement)
        self.quarks = _checked(quarks)
        self.phi: Any = None
        usual = Solver(METHODS.build(solver, {}), checks.fraction("action_tol", action_tol) ** 2, True)
        of_force = replace(
            usual,
            squared_residual=checks.fraction("force_tol", force_tol) ** 2,
            history=checks.integer("history", history, 0, MOST_HISTORY),
        )
        self.solvers = {phase: of_force if phase == DERIVATIVE else usual for phase in self.phases}
        self.heatbath_excess = 0.0
        """The action of the latest phi less |noise|^2, for a monomial that draws it approximately."""

    @property
    def fermion(self) -> Fermion:
        return self.fermion_of(self.quarks)

    def fermion_of(self, quarks: Quarks) -> Fermion:
        return Fermion(quarks, self.parts.operators)

    def planned_solves(self) -> list[PlannedSolve]:
        return [PlannedSolve(self.quarks, solver, 0) for solver in self.solvers.values()]

    @abstractmethod
    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Vector) -> Vector:
        """The pseudofermion phi whose action is |noise|^2."""

    @abstractmethod
    def pseudofermion_action(self, gauge: GaugeField) -> float: ...

    @abstractmethod
    def pseudofermion_force(self, kick: Kick) -> None: ...

    def heatbath(self, gauge: GaugeField, stream: Stream) -> float:
        self.phi, shape = None, self.fermion.operator(gauge).shape
        noise = self.fermion.packed(gauge, self.parts.fields.odd_noise(shape, stream))
        self.phi = self.pseudofermion_from_noise(gauge, noise)
        return dot(noise, noise) + self.heatbath_excess - self._log_det(gauge)

    def action(self, gauge: GaugeField) -> float:
        return self.pseudofermion_action(gauge) - self._log_det(gauge)

    def force(self, kick: Kick) -> None:
        self.pseudofermion_force(kick)
        if self._log_weight:
            kick.log_det_even(-self._log_weight, self.fermion)

    @property
    def _log_weight(self) -> float:
        """`log_det_even` is that of two flavours, and a constant without a clover term."""
        return self.even_flavours / 2 if self.quarks.csw else 0.0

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
        """(Q Q^dagger + shift)^-1 b for each shift, or else a list of just (Q Q^dagger)^-1 b."""
        return self.parts.inverter.solve(self, phase, self.fermion, gauge, b, shifts, tol)


class DeterminantMonomial(Pseudofermion):
    """det Q Q^dagger, from the action |Q^-1 phi|^2."""

    phases = (DERIVATIVE, ACCEPTANCE)

    def __init__(self, quarks: Quarks, **options: Any) -> None:
        super().__init__(quarks, **options)
        self.even_flavours = 4 if quarks.doublet else 2

    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Vector) -> Vector:
        return self.fermion.apply_q(gauge, noise)

    def pseudofermion_action(self, gauge: GaugeField) -> float:
        return dot(self.phi, self.solve(ACCEPTANCE, gauge, self.phi)[0])

    def pseudofermion_force(self, kick: Kick) -> None:
        (x,) = self.solve(DERIVATIVE, kick.gauge, self.phi)
        kick.bilinear(-2, self.fermion, x, self.fermion.apply_q(kick.gauge, x, dagger=True))


class RatioMonomial(Pseudofermion):
    """det Q Q^dagger / det W W^dagger, from the action |Q^-1 W phi|^2 (Hasenbusch, hep-lat/0107019)."""

    def __init__(self, quarks: Quarks, denominator: Quarks, **options: Any) -> None:
        super().__init__(quarks, **options)
        self.denominator = _checked(denominator)
        if denominator.doublet != quarks.doublet:
            raise InputError("the two sides of a ratio must both be doublets, or neither")
        if (quarks.csw or denominator.csw) and replace(denominator, rho=quarks.rho) != quarks:
            raise InputError(
                "with a clover term the two sides of a ratio may differ only in rho, "
                "since the determinants of their even sites must cancel"
            )

    @property
    def _denominator(self) -> Fermion:
        return self.fermion_of(self.denominator)

    def planned_solves(self) -> list[PlannedSolve]:
        return [
            PlannedSolve(self.denominator if phase == HEATBATH else self.quarks, solver, 0)
            for phase, solver in self.solvers.items()
        ]

    def pseudofermion_from_noise(self, gauge: GaugeField, noise: Vector) -> Vector:
        source = self.fermion.apply_q(gauge, noise)
        (x,) = self.parts.inverter.solve(self, HEATBATH, self._denominator, gauge, source)
        return self._denominator.apply_q(gauge, x, dagger=True)

    def pseudofermion_action(self, gauge: GaugeField) -> float:
        source = self._denominator.apply_q(gauge, self.phi)
        return dot(source, self.solve(ACCEPTANCE, gauge, source)[0])

    def pseudofermion_force(self, kick: Kick) -> None:
        (x,) = self.solve(DERIVATIVE, kick.gauge, self._denominator.apply_q(kick.gauge, self.phi))
        y = self.fermion.apply_q(kick.gauge, x, dagger=True)
        if self._denominator.differs_only_in_rho(self.fermion):  # then W - Q is a constant
            y -= self.phi
        else:
            kick.bilinear(2, self._denominator, x, self.phi)
        kick.bilinear(-2, self.fermion, x, y)


def _checked(quarks: Quarks) -> Quarks:
    if not isinstance(quarks, Quarks):
        raise InputError(f"a monomial's quarks must be an hmc.Quarks, not {quarks!r}")
    if quarks.doublet and (quarks.two_kappa_mu or quarks.rho):
        raise InputError("a doublet has no two_kappa_mu and no rho")
    if not quarks.doublet and (quarks.two_kappa_mubar or quarks.two_kappa_epsbar):
        raise InputError("two_kappa_mubar and two_kappa_epsbar need a doublet, which has a stilde_max too")
    return quarks
