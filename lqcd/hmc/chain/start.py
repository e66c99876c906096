"""What a chain needs before its first trajectory: room in memory, and a gauge field."""

from dataclasses import dataclass, replace
from pathlib import Path

from lqcd.errors import InputError
from lqcd.fields.domain import GAUGE_SITE_BYTES
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.hmc.settings import GaugeAction, Rational, Settings
from lqcd.io import load_gauge
from lqcd.multigrid.solver import Multigrid
from lqcd.solving.memory import Job
from lqcd.solving.preparing import METHODS
from lqcd.tmlqcd.settings import Quarks
from lqcd.tmlqcd.store_counter import COUNTER_FILES, counter_files, read_counter
from lqcd.wilson.couplings import Couplings
from lqcd.wilson.room import require_memory
from solvers.request import Request

# Links at the start, now and one step on; momenta and a force by itself; the clover term's insertions.
_DYNAMICS_SITE_BYTES = 3 * GAUGE_SITE_BYTES + 2 * 256 + 432
_SPINOR_SITE_BYTES = 192
_SPINORS_OF_A_FORCE = 5


def require_room(settings: Settings, fields: GaugeAlgebra) -> None:
    """Refuse a run that would not fit in memory. Every monomial keeps its own solver's fields."""
    lattice, backend = fields.lattice, fields.backend
    needed, temporary, multigrid = fields.sites * _DYNAMICS_SITE_BYTES, 0, 0
    clovers: dict[Quarks, int] = {}
    for monomial in settings.monomials:
        action = monomial.action
        if isinstance(action, GaugeAction):
            continue
        shifts = len(action.factors or range(action.degree)) if isinstance(action, Rational) else 0
        operators = [action.quarks] if isinstance(action, Rational) else [action.quarks, action.denominator]
        spinor = fields.sites * _SPINOR_SITE_BYTES * (1 + action.quarks.doublet)
        needed, temporary = needed + spinor, max(temporary, spinor * (shifts + _SPINORS_OF_A_FORCE))
        for quarks in filter(None, operators):
            private = 0
            for solver in monomial.solvers.values():
                request = Request.checked(METHODS, solver.options, [0.0] * shifts or None, {})
                size = Job(lattice, _couplings(quarks), backend.name, request, "qpqm").footprint()
                clovers[replace(quarks, rho=None)] = size.operator
                if isinstance(size.solver, Multigrid):  # all monomials share its set-up
                    multigrid = max(multigrid, size.peak - size.operator)
                else:
                    private = max(private, size.peak - size.operator)
            needed += private
    renewal = max(clovers.values(), default=0)  # a new clover term is built beside the old one
    require_memory(needed + sum(clovers.values()) + temporary + renewal + multigrid, lattice, backend)


def _couplings(quarks: Quarks) -> Couplings:
    twist, epsilon = quarks.two_kappa_mubar or quarks.two_kappa_mu or 0.0, quarks.two_kappa_epsbar or 0.0
    return Couplings(**quarks.field_couplings(), flavours=1 + quarks.doublet, twist=twist, epsilon=epsilon)


@dataclass(frozen=True)
class Origin:
    """Where a new chain starts."""

    start: str | Path
    store: int | None = None
    trajectory: int = 0
    note: str = ""


def find_origin(settings: Settings, folder: Path) -> Origin:
    """`readin` looks for a counter file in the chain's folder, the working folder and beside the input."""
    start, asked = settings.start, settings.store_counter
    if asked is None:
        return Origin(start)
    store, trajectory, reason = asked, 0, f"InitialStoreCounter = {asked}"
    if not isinstance(store, int):
        if paths := counter_files([folder, Path(), settings.input_path.parent]):
            counter, reason = read_counter(paths[0]), f"{reason} with {paths[0]}"
            store, trajectory = counter.store, counter.trajectory
            if not isinstance(start, Path):
                raise InputError(
                    f"{reason} would continue an ensemble at trajectory {trajectory}, but from a {start} "
                    f"field: set StartCondition = continue to go on from {counter.file}, or "
                    "InitialStoreCounter = 0 for a new chain"
                )
            start = paths[0].parent / counter.file
        else:
            store, reason = 0, f"{reason} finds no {COUNTER_FILES[0]}"
    field = start if isinstance(start, Path) else f"a {start} field"
    note = (
        f"{reason}: the chain starts from {field} at trajectory {trajectory}, "
        f"and first saves conf.{store:04}; Measurements counts the trajectories of each run"
    )
    return Origin(start, store, trajectory, note)


def read_gauge(path: Path, fields: GaugeAlgebra) -> GaugeField:
    lattice = fields.lattice
    return fields.gauge(load_gauge(path, lattice=lattice.dims, grid=lattice.grid, comm=lattice.world).links)


def first_gauge(start: str | Path, seed: int, fields: GaugeAlgebra) -> GaugeField:
    """`start` is hot, cold or a gauge file."""
    if not isinstance(start, Path):
        return fields.gauge(fields.random_links(seed) if start == "hot" else fields.unit_links())
    if not start.exists():
        raise InputError(f"the gauge file to start from, {start.absolute()}, does not exist")
    return fields.gauge(fields.require_su3(read_gauge(start, fields).links, str(start)))
