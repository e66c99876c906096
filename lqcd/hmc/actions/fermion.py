"""Dirac operators that follow the gauge field along a trajectory."""

import copy
from dataclasses import asdict, replace

from lqcd.device.backend import Array
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.hmc.clock import Clock
from lqcd.tmlqcd.settings import Quarks
from lqcd.wilson.coefficients import Coefficients
from lqcd.wilson.couplings import Couplings
from lqcd.wilson.dirac import Dirac, Doublet, WilsonOperator, apply_chain
from lqcd.wilson.operators import Normal
from solvers import lanczos

_SPECTRUM_ACCURACY = 0.02


class Family:
    """Operators that differ at most in rho, and so share their links and clover term.

    A new gauge field goes into the same memory. Each member thus keeps its solver's fields and graphs,
    which take longer to set up than a heavy solve takes to run.
    """

    def __init__(self, quarks: Quarks, fields: GaugeAlgebra, clock: Clock) -> None:
        self._quarks, self._fields, self._clock = quarks, fields, clock
        self._gauge: GaugeField | None = None
        self._head: WilsonOperator | None = None
        self._members: dict[Fermion, WilsonOperator] = {}

    def operator(self, member: "Fermion", gauge: GaugeField) -> WilsonOperator:
        if gauge is not self._gauge:
            with self._clock.timing("operators"):
                self._move_to(gauge)
        if member not in self._members:
            head, rho = self._head, member.quarks.rho
            assert head is not None
            self._members[member] = head.with_rho(rho or 0.0) if isinstance(head, Dirac) else copy.copy(head)
        return self._members[member]

    def _move_to(self, gauge: GaugeField) -> None:
        if self._head is None:
            given = {name: value for name, value in asdict(self._quarks).items() if value is not None}
            self._head = (Doublet if self._quarks.doublet else Dirac)(
                gauge, backend=self._fields.backend, transport=self._fields.wanted_transport, **given
            )
        elif not self._head.coefficients.renew(gauge):
            self._members.clear()
        self._gauge = gauge


class Fermion:
    """One monomial's Q, on whichever gauge field it is given."""

    def __init__(self, quarks: Quarks, family: Family) -> None:
        self.quarks, self.family = quarks, family

    def on(self, gauge: GaugeField) -> WilsonOperator:
        """Good until its family is given another gauge field."""
        return self.family.operator(self, gauge)

    def anew(self, gauge: GaugeField) -> WilsonOperator:
        """The same, without the set-up that it has kept of a solver."""
        (operator := self.on(gauge)).last_setup = None
        return operator

    def couplings(self, gauge: GaugeField) -> Couplings:
        return self.on(gauge).couplings

    def coefficients(self, gauge: GaugeField) -> Coefficients:
        return self.on(gauge).coefficients

    def q(self, gauge: GaugeField, v: Array, dagger: bool = False) -> Array:
        return apply_chain(self.on(gauge), "schur_dagger" if dagger else "schur", v)

    def normal(self, gauge: GaugeField, v: Array) -> Array:
        return apply_chain(self.on(gauge), "normal", v)

    def spectral_range(self, gauge: GaugeField, seed: int) -> tuple[float, float]:
        """Of Q Q^dagger before its division by StildeMax. Both ends lie inside the true range."""
        A, scale = Normal(self.on(gauge).schur), self.quarks.stilde_max or 1.0
        with A.space.lock:
            least, most = lanczos.spectral_range(A, A.space.noise(seed), _SPECTRUM_ACCURACY)
        return least * scale, most * scale

    def completed(self, gauge: GaugeField, v: Array, dagger: bool = False) -> Array:
        return apply_chain(self.on(gauge), "with_even_sites_dagger" if dagger else "with_even_sites", v)


class Fermions:
    """Hands out fermions, in as few families as can be."""

    def __init__(self, fields: GaugeAlgebra, clock: Clock) -> None:
        self._fields, self._clock = fields, clock
        self._families: dict[Quarks, Family] = {}

    def new(self, quarks: Quarks) -> Fermion:
        shared = replace(quarks, rho=None)
        if shared not in self._families:
            self._families[shared] = Family(shared, self._fields, self._clock)
        return Fermion(quarks, self._families[shared])
