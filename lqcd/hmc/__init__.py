"""Hybrid Monte Carlo from Python: monomials, integrators and a chain.

    action = [hmc.GaugeMonomial(beta=5.6), hmc.DeterminantMonomial(hmc.Quarks(kappa=0.15), timescale=1)]
    chain = hmc.Chain(gauge, action, hmc.Integrator([hmc.TwoMN(2), hmc.TwoMN(8)]))
    plaquettes = [trajectory.plaquette for trajectory in chain.run(100)]

The names below are the public interface. The modules behind them may change.
"""

from lqcd.hmc.actions.correction import CorrectionMonomial
from lqcd.hmc.actions.fermion import dot
from lqcd.hmc.actions.inverter import RunFailed
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.actions.monomials import (
    DeterminantMonomial,
    GaugeMonomial,
    Monomial,
    Pseudofermion,
    RatioMonomial,
)
from lqcd.hmc.actions.rational import RationalMonomial
from lqcd.hmc.chain.in_memory import Chain
from lqcd.hmc.dynamics import Trajectory
from lqcd.hmc.force_check import WrongForce, check_force
from lqcd.hmc.integrators import (
    OMF4,
    Integrator,
    Leapfrog,
    Timescale,
    TwoMN,
    TwoMNFG,
    TwoMNPosition,
    drift,
    kick,
)
from lqcd.tmlqcd.settings import Quarks

__all__ = [
    "OMF4",
    "Chain",
    "CorrectionMonomial",
    "DeterminantMonomial",
    "GaugeMonomial",
    "Integrator",
    "Kick",
    "Leapfrog",
    "Monomial",
    "Pseudofermion",
    "Quarks",
    "RatioMonomial",
    "RationalMonomial",
    "RunFailed",
    "Timescale",
    "Trajectory",
    "TwoMN",
    "TwoMNFG",
    "TwoMNPosition",
    "WrongForce",
    "check_force",
    "dot",
    "drift",
    "kick",
]
