"""The numbers that define an operator, as in docs/conventions.md."""

import cmath
import math
from dataclasses import dataclass

from lqcd.geometry.lattice import Extents


@dataclass(frozen=True)
class Couplings:
    """M = A + i twist gamma_5 tau_3 - epsilon tau_1 - H, and Q with rho on the odd sites, times `scale`."""

    kappa: float
    csw: float
    theta_t: float
    flavours: int
    twist: float
    epsilon: float = 0.0
    rho: float = 0.0
    scale: float = 1.0
    theta_space: tuple[float, ...] = (0.0, 0.0, 0.0)

    @property
    def twist_root(self) -> complex:
        """The twisted terms together have the eigenvalues plus and minus this."""
        return cmath.sqrt((self.epsilon - self.twist) * (self.epsilon + self.twist))

    def phases(self, dims: Extents) -> dict[str, tuple[float, ...]]:
        """Those of a hop along x, y, z and t, as a kernel's arguments."""
        thetas = (*self.theta_space, self.theta_t)
        angles = [theta * math.pi / extent for theta, extent in zip(thetas, dims, strict=True)]
        return {"phase_re": tuple(map(math.cos, angles)), "phase_im": tuple(map(math.sin, angles))}
