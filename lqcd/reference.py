"""The operators in plain NumPy, straight from docs/conventions.md. They share nothing with the kernels.

They take whole fields on one rank, and are slow: use them to check a result.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_ONE, _ZERO = np.eye(2), np.zeros((2, 2))
_PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
GAMMA = [
    *(np.block([[_ZERO, -1j * s], [1j * s, _ZERO]]) for s in _PAULI),
    np.block([[_ZERO, -_ONE], [-_ONE, _ZERO]]),
]
"""Along x, y, z and t."""
GAMMA_5 = np.diag([1.0, 1.0, -1.0, -1.0])


def _dagger(matrices: Array) -> Array:
    return matrices.conj().swapaxes(-1, -2)


def _from(field: Array, mu: int, step: int) -> Array:
    """At each site n, the value at n + step mu. The field ends in [t, z, y, x, a, b]."""
    return np.roll(field, -step, axis=-3 - mu)


@dataclass(frozen=True)
class Reference:
    """One flavour, or the doublet if `two_kappa_mubar` is given. `links` is [t, z, y, x, mu, 3, 3]."""

    links: Array
    kappa: float
    csw: float = 0.0
    two_kappa_mu: float = 0.0
    rho: float = 0.0
    two_kappa_mubar: float | None = None
    two_kappa_epsbar: float = 0.0
    stilde_max: float = 1.0
    theta_t: float = 1.0
    theta_x: float = 0.0
    theta_y: float = 0.0
    theta_z: float = 0.0

    @cached_property
    def odd(self) -> Array:
        return np.indices(self.links.shape[:4]).sum(axis=0) % 2 == 1

    @cached_property
    def clover(self) -> Array:
        """A, as a 12x12 matrix at each site."""
        term: Array = np.zeros((*self.odd.shape, 12, 12), complex)
        for mu, nu in itertools.combinations(range(4), 2) if self.csw else ():
            loop = [(mu, 1), (nu, 1), (mu, -1), (nu, -1)]
            leaves: Array = np.sum([self._path(loop[k:] + loop[:k]) for k in range(4)], axis=0)
            sigma = 0.5j * (GAMMA[mu] @ GAMMA[nu] - GAMMA[nu] @ GAMMA[mu])
            term += 1j * self.kappa * self.csw * np.kron(sigma, (leaves - _dagger(leaves)) / 8)
        return term + np.eye(12)

    def _path(self, steps: list[tuple[int, int]]) -> Array:
        product = np.broadcast_to(np.eye(3), (*self.odd.shape, 3, 3))
        for mu, step in reversed(steps):
            link = self.links[..., mu, :, :]
            product = link @ _from(product, mu, 1) if step > 0 else _from(_dagger(link) @ product, mu, -1)
        return product

    def phase(self, mu: int) -> complex:
        theta = (self.theta_x, self.theta_y, self.theta_z, self.theta_t)[mu]
        return np.exp(1j * np.pi * theta / self.odd.shape[3 - mu])

    def hopping(self, psi: Array) -> Array:
        total = np.zeros(psi.shape, complex)
        for mu, gamma in enumerate(GAMMA):
            link = self.links[..., mu, :, :]
            total += self.phase(mu) * (np.eye(4) - gamma) @ _from(psi, mu, 1) @ link.swapaxes(-1, -2)
            total += np.conj(self.phase(mu)) * (np.eye(4) + gamma) @ _from(psi @ link.conj(), mu, -1)
        return self.kappa * total

    def site_matrices(self, sites: Array, sign: int = 1, rho: float = 0.0) -> Array:
        """B on the chosen sites, with flavour as the slowest index."""
        gamma_5 = np.kron(GAMMA_5, np.eye(3))
        if self.two_kappa_mubar is None:
            return self.clover[sites] + sign * 1j * (self.two_kappa_mu + rho) * gamma_5
        twist = sign * 1j * self.two_kappa_mubar * np.kron(_PAULI[2], gamma_5)
        return (
            np.kron(_ONE, self.clover[sites]) + twist - self.two_kappa_epsbar * np.kron(_PAULI[0], np.eye(12))
        )

    def _on_sites(
        self, psi: Array, sites: Array, sign: int = 1, rho: float = 0.0, inverse: bool = False
    ) -> Array:
        by_site = psi.reshape(-1, *self.odd.shape, 12)[:, sites].swapaxes(0, 1)
        vectors, matrices = by_site.reshape(len(by_site), -1, 1), self.site_matrices(sites, sign, rho)
        images = np.linalg.solve(matrices, vectors) if inverse else matrices @ vectors
        result = np.zeros((by_site.shape[1], *self.odd.shape, 12), complex)
        result[:, sites] = images.reshape(by_site.shape).swapaxes(0, 1)
        return result.reshape(psi.shape)

    def M(self, psi: Array) -> Array:
        return self._on_sites(psi, np.ones_like(self.odd)) - self.hopping(psi)

    def Q(self, psi: Array, dagger: bool = False) -> Array:
        """Qp or Q_nd on the odd sites of psi, or with `dagger` Qm or Q_nd^dagger."""
        sign = -1 if dagger else 1
        even = self._on_sites(self.hopping(psi), ~self.odd, sign, inverse=True)
        return (
            GAMMA_5
            @ (self._on_sites(psi, self.odd, sign, self.rho) - self.hopping(even))
            / np.sqrt(self.stilde_max)
        )

    def QQdag(self, psi: Array) -> Array:
        return self.Q(self.Q(psi, dagger=True))
