"""What a chain needs before its first trajectory: room in memory, and a gauge field."""

from dataclasses import replace
from pathlib import Path

from lqcd.errors import InputError
from lqcd.fields.domain import GAUGE_SITE_BYTES
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.geometry.lattice import show
from lqcd.hmc.settings import GaugeAction, Quarks, Rational, Settings
from lqcd.io import load_gauge, open_gauge
from lqcd.wilson.coefficients import Couplings
from lqcd.wilson.room import require_memory

# Links at the start, now and one step on; momenta; the clover term's insertions.
_DYNAMICS_SITE_BYTES = 3 * GAUGE_SITE_BYTES + 256 + 432
_SPINOR_SITE_BYTES = 192
_SPINORS_OF_A_FORCE = 5
_FARTHEST_FROM_SU3 = 1e-4


def require_room(settings: Settings, fields: GaugeAlgebra) -> None:
    """Every monomial keeps its solver's fields, so that a trajectory allocates nothing new."""
    needed, passing = fields.sites * _DYNAMICS_SITE_BYTES, 0
    families: dict[Quarks, int] = {}
    for monomial in settings.monomials:
        action = monomial.action
        if isinstance(action, GaugeAction):
            continue
        shifts = len(action.factors or range(action.degree)) if isinstance(action, Rational) else 0
        operators = [action.quarks] if isinstance(action, Rational) else [action.quarks, action.denominator]
        spinor = fields.sites * _SPINOR_SITE_BYTES * (1 + action.quarks.doublet)
        needed, passing = needed + spinor, max(passing, spinor * (shifts + _SPINORS_OF_A_FORCE))
        for quarks in filter(None, operators):
            footprint = Footprint(fields.lattice, _couplings(quarks), fields.backend.compresses_links)
            needed += max(
                footprint.working_set(each.options, 1, shifts) for each in monomial.solvers.values()
            )
            families[replace(quarks, rho=None)] = footprint.coefficients("double")
    renewal = max(families.values(), default=0)
    require_memory(needed + sum(families.values()) + passing + renewal, fields.lattice, fields.backend)


def _couplings(quarks: Quarks) -> Couplings:
    twist = quarks.two_kappa_mubar or quarks.two_kappa_mu or 0.0
    return Couplings(
        quarks.kappa, quarks.csw, quarks.theta_t, 1 + quarks.doublet, twist, quarks.two_kappa_epsbar or 0.0
    )


def read_gauge(path: Path, fields: GaugeAlgebra) -> GaugeField:
    lattice = fields.lattice
    if (dims := open_gauge(path).dims) != lattice.dims:
        raise InputError(
            f"{path} holds a lattice of {show(dims)}, and the input asks for {show(lattice.dims)}"
        )
    return fields.gauge(load_gauge(path, grid=lattice.grid, comm=lattice.world).links)


def first_gauge(settings: Settings, fields: GaugeAlgebra) -> GaugeField:
    if not isinstance(settings.start, Path):
        return fields.gauge(
            fields.random_links(settings.seed) if settings.start == "hot" else fields.unit_links()
        )
    if not settings.start.exists():
        raise InputError(f"the GaugeConfigInputFile {settings.start.absolute()} does not exist")
    links = read_gauge(settings.start, fields).links
    projected = fields.projected(links)
    distance = float(abs(projected - links).max())
    if not all(fields.lattice.world.gather(distance < _FARTHEST_FROM_SU3)):
        raise InputError(
            f"{settings.start} has links that are not in SU(3); open boundaries are not supported"
        )
    return fields.gauge(projected)
