"""From the settings of an input file to the objects that a Python program would make itself."""

from typing import Any

from lqcd.gauge.links import GaugeAlgebra
from lqcd.hmc.actions.correction import CorrectionMonomial
from lqcd.hmc.actions.monomials import (
    DeterminantMonomial,
    GaugeMonomial,
    Monomial,
    Pseudofermion,
    RatioMonomial,
)
from lqcd.hmc.actions.rational import RationalMonomial
from lqcd.hmc.dynamics import Dynamics
from lqcd.hmc.settings import Determinant, GaugeAction, MonomialSettings, Settings


def dynamics_of(settings: Settings, fields: GaugeAlgebra) -> Dynamics:
    monomials = monomials_of(settings)
    return Dynamics(monomials, settings.integrator, fields, settings.seed, settings.thermalisation_sweeps)


def monomials_of(settings: Settings) -> list[Monomial]:
    return [monomial_of(each) for each in settings.monomials]


def monomial_of(settings: MonomialSettings) -> Monomial:
    action = settings.action
    options: dict[str, Any] = {"name": settings.name, "timescale": settings.timescale}
    if isinstance(action, GaugeAction):
        return GaugeMonomial(action.beta, action.c1, **options)
    monomial: Pseudofermion
    if isinstance(action, Determinant):
        quarks, denominator = action.quarks, action.denominator
        monomial = (
            RatioMonomial(quarks, denominator, **options)
            if denominator
            else DeterminantMonomial(quarks, **options)
        )
    else:
        approximation = action.quarks, (action.stilde_min, action.stilde_max), action.degree
        options["spectrum_interval"] = action.spectrum_interval
        monomial = (
            RationalMonomial(*approximation, action.factors, trace_log=action.trace_log, **options)
            if action.factors
            else CorrectionMonomial(*approximation, **options)
        )
    monomial.solvers = dict(settings.solvers)  # an input can give each phase a solver of its own
    return monomial
