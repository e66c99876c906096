"""The quarks of one monomial, and what a monomial does with their vectors on the odd sites."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from lqcd.fields.domain import ODD
from lqcd.fields.gauge import GaugeField
from lqcd.hmc.actions.operators import SharedOperators, couplings_of
from lqcd.tmlqcd.settings import Quarks
from lqcd.wilson.dirac import WilsonOperator
from lqcd.wilson.operators import Normal
from lqcd.wilson.user_arrays import as_spinors
from solvers import algebra, lanczos
from solvers.spaces import Vector

_SPECTRUM_ACCURACY = 0.02


class Fermion:
    """The even-odd operator Q of one monomial, on whichever gauge field it is given."""

    def __init__(self, quarks: Quarks, shared: SharedOperators) -> None:
        self.quarks, self.couplings, self._shared = quarks, couplings_of(quarks), shared

    def operator(self, gauge: GaugeField) -> WilsonOperator:
        """It stays valid until any operator that shares its clover term is asked for on another field."""
        return self._shared.operator(self.couplings, gauge)

    def differs_only_in_rho(self, other: "Fermion") -> bool:
        return replace(self.couplings, rho=other.couplings.rho) == other.couplings

    def apply_q(self, gauge: GaugeField, v: Vector, dagger: bool = False) -> Vector:
        q = self.operator(gauge).schur.q
        return (q.negated_mu if dagger else q) @ v

    def apply_q_q_dagger(self, gauge: GaugeField, v: Vector) -> Vector:
        return self.apply_q(gauge, self.apply_q(gauge, v, dagger=True))

    def packed(self, gauge: GaugeField, spinor: Any) -> Vector:
        """The odd sites of an array with the operator's shape, as a vector on the device."""
        operator = self.operator(gauge)
        return operator.space.load(as_spinors(spinor, operator.shape), ODD)

    def unpacked(self, gauge: GaugeField, v: Vector) -> Any:
        """A vector as an array with the operator's shape, which is zero on the even sites."""
        operator = self.operator(gauge)
        spinor = operator.space.backend.xp.zeros(operator.shape, complex)
        operator.space.save(v, as_spinors(spinor, operator.shape), ODD)
        return spinor

    def spectral_range(self, gauge: GaugeField, seed: int) -> tuple[float, float]:
        """Estimate the extreme eigenvalues of Q Q^dagger, not divided by StildeMax, from within."""
        A, scale = Normal(self.operator(gauge).schur), self.quarks.stilde_max or 1.0
        with A.space.lock:
            least, most = lanczos.spectral_range(A, A.space.noise(seed), _SPECTRUM_ACCURACY)
        return least * scale, most * scale


def dot(left: Vector, right: Vector) -> float:
    """The real part of the scalar product of two vectors, summed over all ranks."""
    return float(algebra.dot(left, right)[0])


def combined(weights: Iterable[complex], vectors: Sequence[Vector], start: Vector | None = None) -> Vector:
    """start + sum_k weight_k vector_k, by one kernel for any number of terms."""
    return algebra.combination(list(weights), vectors, start)


def with_flavours_exchanged(v: Any) -> Vector:
    """tau_1 v for a vector of the doublet, which holds one flavour after the other."""
    exchanged, half = v.space.empty(), v.buffer.size // 2
    v.space.backend.copy(exchanged.buffer[:half], v.buffer[half:])
    v.space.backend.copy(exchanged.buffer[half:], v.buffer[:half])
    return exchanged
