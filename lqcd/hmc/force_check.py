"""Checking a monomial's force against finite differences of its action."""

from lqcd.device.backend import Array
from lqcd.fields.gauge import GaugeField
from lqcd.gauge import links as streams
from lqcd.gauge.links import Stream
from lqcd.hmc.actions.monomials import Monomial
from lqcd.hmc.chain.in_memory import fields_for
from lqcd.hmc.dynamics import Dynamics
from lqcd.hmc.integrators import Integrator, Leapfrog
from solvers import checks


class WrongForce(AssertionError):
    """A monomial's force or heatbath does not belong to its action."""


def check_force(
    monomial: Monomial,
    gauge: GaugeField,
    *,
    tol: float = 1e-6,
    step: float = 1e-3,
    seed: int = 0,
    backend: str = "auto",
    transport: str = "auto",
) -> float:
    """Return the relative error of the force, or raise WrongForce if that is above `tol`. Collective.

    The links move by about `step` in two directions. One is that of the force, which shows a wrong factor.
    The other is random, and shows a term that the force lacks.
    """
    tol, step = checks.fraction("tol", tol), checks.fraction("step", step)
    fields = fields_for(gauge, backend, transport)
    dynamics = Dynamics([monomial], Integrator([Leapfrog(1)]), fields, seed)
    gauge = fields.gauge(fields.require_su3(gauge.links_on(fields.backend), "the gauge field"))
    drawn = float(monomial.heatbath(gauge, Stream(seed, 0, streams.FIRST_MONOMIAL)))
    action = float(monomial.action(gauge))
    if not abs(drawn - action) <= tol * max(1.0, abs(action)):
        raise WrongForce(
            f"the heatbath of {monomial.name} returns {drawn:.10g}, but its action is {action:.10g}"
        )

    def slope(direction: Array) -> float:
        def difference(h: float) -> float:
            ahead, behind = (float(monomial.action(dynamics.drifted(gauge, direction, s))) for s in (h, -h))
            return (ahead - behind) / (2 * h)

        return (4 * difference(step / 2) - difference(step)) / 3

    force, noise = dynamics.force(monomial, gauge), fields.momenta(Stream(seed, 0, streams.MOMENTA))
    size, worst = fields.norm(force), 0.0
    directions = {"the force": force * (fields.norm(noise) / size)} if size else {}
    for name, direction in (directions | {"a random direction": noise}).items():
        found, foretold = slope(direction), -fields.dot(force, direction)
        # Along a random direction, the slope is typically as large as the norm of the force.
        error = abs(found - foretold) / (max(abs(found), abs(foretold), size) or 1.0)
        if not error <= tol:
            raise WrongForce(
                f"along {name}, the action of {monomial.name} has the slope {found:.8g}, "
                f"but its force gives {foretold:.8g}"
            )
        worst = max(worst, error)
    return worst
