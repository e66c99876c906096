"""The Dirac operators of one HMC, which share their memory and follow the gauge field along a trajectory."""

import weakref
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

from lqcd.fields.domain import Domain
from lqcd.fields.gauge import GaugeField
from lqcd.fusion.system import Workspace
from lqcd.fusion.traffic import count_bytes
from lqcd.hmc.actions import cost
from lqcd.hmc.clock import Clock
from lqcd.tmlqcd.settings import Quarks
from lqcd.wilson.coefficients import Coefficients
from lqcd.wilson.couplings import Couplings
from lqcd.wilson.dirac import WilsonOperator, checked_coupling, operator_on, positive_coupling


def couplings_of(quarks: Quarks) -> Couplings:
    given = {name: checked_coupling(name, x) for name, x in asdict(quarks).items() if x is not None}
    positive_coupling("kappa", quarks.kappa)
    return Couplings(
        **quarks.field_couplings(),
        flavours=1 + quarks.doublet,
        twist=given.get("two_kappa_mubar" if quarks.doublet else "two_kappa_mu", 0.0),
        epsilon=given.get("two_kappa_epsbar", 0.0),
        rho=given.get("rho", 0.0),
        scale=1 / given.get("stilde_max", 1.0) ** 0.5,
    )


@dataclass
class _Mass:
    """The operators that share an even-site inverse. They differ only in rho and the doublet's scale."""

    coefficients: Coefficients
    operators: dict[Couplings, WilsonOperator] = field(default_factory=dict)


class SharedOperators:
    """Nothing is held twice, so memory grows with the number of distinct masses and not of monomials.

    Operators with the same kappa, csw and boundary phases share their links and clover term. All share the
    work fields of CG. A new gauge field goes into the same memory, so each operator keeps its graphs, which
    take longer to set up than a heavy solve takes to run.
    """

    def __init__(self, domain: Callable[[], Domain], clock: Clock) -> None:
        """The domain is asked for late, since an HMC without quarks needs none."""
        self._domain, self._clock, self._workspace = domain, clock, Workspace()
        # The loops and the operators' spaces hold each other, so reference counts would not free them.
        weakref.finalize(self, self._workspace.forget_loops).atexit = False
        self._masses: dict[object, dict[Couplings, _Mass]] = {}

    def operator(self, couplings: Couplings, gauge: GaugeField) -> WilsonOperator:
        """It stays valid until any operator that shares its clover term is asked for on another field."""
        masses = self._masses.setdefault(tuple(couplings.field_couplings().values()), {})
        first = next((mass.coefficients for mass in masses.values()), None)
        if not first or first.field[0] != gauge.identity:
            clover = (cost.BUILDING_CLOVER + cost.INVERTING_CLOVER) * (couplings.csw != 0)
            count_bytes(gauge.lattice.local_volume * (cost.PACKING_LINKS + clover))
            with self._clock.timing("operators"):
                self._refill(list(masses.values()), gauge)
        if (key := replace(couplings, rho=0.0, scale=1.0)) not in masses:
            with self._clock.timing("operators"):
                masses[key] = _Mass(first.at_mass(key) if first else Coefficients(self._domain(), gauge, key))
                self._domain().backend.release_stacks()
        operators = masses[key].operators
        if couplings not in operators:
            operators[couplings] = operator_on(masses[key].coefficients, couplings)
            operators[couplings].space.shared_workspace = self._workspace
        return operators[couplings]

    def _refill(self, masses: list[_Mass], gauge: GaugeField) -> None:
        links_stay = masses and masses[0].coefficients.refill_links_and_clover(gauge)
        for mass in masses:
            if not (mass.coefficients.refill_inverse(gauge) and links_stay):
                mass.operators.clear()  # the new field needs another storage format
                self._workspace.forget_loops()
