"""The numbers that define an operator, as in docs/conventions.md."""

import cmath
import math
from dataclasses import dataclass, fields, replace
from typing import Any

from lqcd.geometry.lattice import Extents


@dataclass(frozen=True, kw_only=True)
class FieldCouplings:
    """What all the quark masses on one gauge field share, and with it the links and the clover term.

    A quark gains the phase exp(i pi theta) across the lattice, so theta = 1 is antiperiodic.
    """

    kappa: float
    csw: float = 0.0
    theta_x: float = 0.0
    theta_y: float = 0.0
    theta_z: float = 0.0
    theta_t: float = 1.0

    @property
    def thetas(self) -> tuple[float, ...]:
        return self.theta_x, self.theta_y, self.theta_z, self.theta_t

    def field_couplings(self) -> dict[str, Any]:
        """These couplings as keywords, without whatever a subclass adds."""
        return {name: getattr(self, name) for name in FIELD_COUPLINGS}


FIELD_COUPLINGS = tuple(each.name for each in fields(FieldCouplings))


@dataclass(frozen=True, kw_only=True)
class Couplings(FieldCouplings):
    """M = A + i twist gamma_5 tau_3 - epsilon tau_1 - H, and Q with rho on the odd sites, times `scale`."""

    flavours: int = 1
    twist: float = 0.0
    epsilon: float = 0.0
    rho: float = 0.0
    flavour_rho: float = 0.0
    """Like rho, with tau_1 in place of tau_3. It adds (scale times this)^2 to a doublet's Q Q^dagger."""
    scale: float = 1.0

    @property
    def negated_mu(self) -> "Couplings":
        """Those of gamma_5 M^dagger gamma_5."""
        return replace(self, twist=-self.twist, rho=-self.rho, flavour_rho=-self.flavour_rho)

    def shifted(self, shift: float) -> "Couplings":
        """Those whose Q Q^dagger is larger by a shift. A single flavour must have no twist."""
        if self.flavours == 2:
            return replace(self, flavour_rho=math.sqrt(shift) / self.scale)
        assert self.twist == 0
        return replace(self, rho=math.sqrt(self.rho**2 + shift))

    @property
    def twist_root(self) -> complex:
        """The twisted terms together have the eigenvalues plus and minus this."""
        return cmath.sqrt((self.epsilon - self.twist) * (self.epsilon + self.twist))

    def phases(self, dims: Extents) -> dict[str, tuple[float, ...]]:
        """The boundary phases of one hop along x, y, z and t, as a kernel's arguments."""
        angles = [theta * math.pi / extent for theta, extent in zip(self.thetas, dims, strict=True)]
        return {"phase_re": tuple(map(math.cos, angles)), "phase_im": tuple(map(math.sin, angles))}
