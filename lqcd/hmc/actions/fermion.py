"""Dirac operators that follow the gauge field along a trajectory."""

import copy

from lqcd.device.backend import Array
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.hmc.clock import Clock
from lqcd.tmlqcd.settings import Quarks
from lqcd.wilson.dirac import Dirac, WilsonOperator, apply_chain
from lqcd.wilson.operators import Normal
from solvers import lanczos

_SPECTRUM_ACCURACY = 0.02


class SharedClover:
    """Operators that differ at most in rho, and so share their links and clover term.

    A new gauge field goes into the same memory. Each member thus keeps its solver's fields and graphs,
    which take longer to set up than a heavy solve takes to run.
    """

    def __init__(self, quarks: Quarks, fields: GaugeAlgebra, clock: Clock) -> None:
        self._quarks, self._fields, self._clock = quarks, fields, clock
        self._gauge: GaugeField | None = None
        self._at_zero_rho: WilsonOperator | None = None
        self._members: dict[Fermion, WilsonOperator] = {}

    def operator(self, member: "Fermion", gauge: GaugeField) -> WilsonOperator:
        if gauge is not self._gauge:
            with self._clock.timing("operators"):
                if self._at_zero_rho is None:
                    self._at_zero_rho = self._quarks.operator(gauge, self._fields)
                elif not self._at_zero_rho.coefficients.renew(
                    gauge
                ):  # the new field needs another storage format
                    self._members.clear()
            self._gauge = gauge
        if member not in self._members:
            base, rho = self._at_zero_rho, member.quarks.rho
            assert base is not None
            self._members[member] = base.with_rho(rho or 0.0) if isinstance(base, Dirac) else copy.copy(base)
        return self._members[member]


class Fermion:
    """The even-odd operator Q of one monomial, on whichever gauge field it is given."""

    def __init__(self, quarks: Quarks, shared: SharedClover) -> None:
        self.quarks, self.shared = quarks, shared

    def operator(self, gauge: GaugeField) -> WilsonOperator:
        """It stays valid until any operator that shares its clover term is asked for on another field."""
        return self.shared.operator(self, gauge)

    def without_setup(self, gauge: GaugeField) -> WilsonOperator:
        """The operator, after dropping whatever set-up an earlier solve has left on it."""
        (operator := self.operator(gauge)).last_setup = None
        return operator

    def apply_q(self, gauge: GaugeField, v: Array, dagger: bool = False) -> Array:
        return apply_chain(self.operator(gauge), "schur_dagger" if dagger else "schur", v)

    def apply_q_q_dagger(self, gauge: GaugeField, v: Array) -> Array:
        return apply_chain(self.operator(gauge), "normal", v)

    def spectral_range(self, gauge: GaugeField, seed: int) -> tuple[float, float]:
        """Estimate the extreme eigenvalues of Q Q^dagger, not divided by StildeMax, from within."""
        A, scale = Normal(self.operator(gauge).schur), self.quarks.stilde_max or 1.0
        with A.space.lock:
            least, most = lanczos.spectral_range(A, A.space.noise(seed), _SPECTRUM_ACCURACY)
        return least * scale, most * scale

    def with_even_sites(self, gauge: GaugeField, v: Array, dagger: bool = False) -> Array:
        return apply_chain(self.operator(gauge), "with_even_sites_dagger" if dagger else "with_even_sites", v)
