"""The Wilson twisted-clover operators for one flavour and the doublet, as in docs/conventions.md."""

import math
import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from lqcd.device import choose_backend
from lqcd.device.backend import Array, Backend
from lqcd.device.kernels import STORAGE_TYPES
from lqcd.errors import InputError
from lqcd.fields.domain import domain_of
from lqcd.fields.gauge import GaugeField
from lqcd.wilson.by_name import FULL_KINDS, apply_by_name
from lqcd.wilson.coefficients import Coefficients
from lqcd.wilson.couplings import Couplings
from lqcd.wilson.operators import Schur
from lqcd.wilson.room import require_room_to_build
from lqcd.wilson.stencil import Stencil
from lqcd.wilson.user_arrays import as_spinors
from solvers import checks

_LARGEST_COUPLING = 1e30  # its fifth power enters the errors of the clover term's inverse


class WilsonOperator:
    """What `Dirac` and `Doublet` share. It keeps its own copy of the links, on the device."""

    _NAMES: ClassVar[Mapping[str, str]]

    def __init__(
        self, gauge: GaugeField, couplings: Couplings, backend: str | Backend, transport: str
    ) -> None:
        start = time.perf_counter()
        self.lattice = gauge.lattice
        chosen = choose_backend(backend, self.lattice.world)
        with chosen.lock:
            domain = domain_of(self.lattice, chosen, transport)
            require_room_to_build(domain, couplings)
            self._adopt(Coefficients(domain, gauge, couplings), couplings)
            chosen.synchronise()
            chosen.release_stacks()
            chosen.release_cached_memory()
        self.setup_seconds = time.perf_counter() - start
        """The time that building it took."""

    def _adopt(self, coefficients: Coefficients, couplings: Couplings) -> Self:
        self._stencil = Stencil(coefficients, couplings)
        self._binding: Any = None
        """The set-up of the last solver that had one."""
        weakref.finalize(self, self._stencil.space.release).atexit = False
        return self

    def __copy__(self) -> Self:
        """It shares the coefficients, and has fields of its own to solve with."""
        return self._like(self._stencil.coefficients, self._stencil.couplings)

    def _like(self, coefficients: Coefficients, couplings: Couplings) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other._adopt(coefficients, couplings)

    @property
    def backend(self) -> str:
        """Where it runs: gpu or cpu."""
        return self._stencil.domain.backend.name

    @property
    def transport(self) -> str | None:
        """How its halos travel, or None on a single rank."""
        transport = self._stencil.domain.transport
        return None if transport is None else transport.name

    @property
    def flavours(self) -> int:
        return self._stencil.couplings.flavours

    @property
    def shape(self) -> tuple[int, ...]:
        """Of this rank's part of a spinor: [t, z, y, x, spin, colour]. The doublet's flavour goes first."""
        return (*[2] * (self.flavours - 1), *self.lattice.shape, 4, 3)

    kappa = property(lambda self: self._stencil.couplings.kappa)
    csw = property(lambda self: self._stencil.couplings.csw)
    theta_x = property(lambda self: self._stencil.couplings.theta_space[0])
    theta_y = property(lambda self: self._stencil.couplings.theta_space[1])
    theta_z = property(lambda self: self._stencil.couplings.theta_space[2])
    theta_t = property(lambda self: self._stencil.couplings.theta_t)

    def apply(self, name: str, spinor: Array, precision: str = "double") -> Array:
        """Apply an operator by name to a NumPy or CuPy array, with fields stored in double, single or half.

        The even-odd operators read the odd sites, and their result is zero on the even ones.
        """
        kind = self._NAMES[checks.choice("the operator", name, self._NAMES)]
        return apply_chain(self, kind, spinor, checks.choice("precision", precision, STORAGE_TYPES))

    def linear_operator(self, name: str = "M") -> Any:
        """An operator by name as a SciPy LinearOperator, with its adjoint.

        It acts on `spinor.ravel()`, or for an even-odd operator on the odd sites of that alone.
        """
        from scipy.sparse.linalg import LinearOperator

        kind = self._NAMES[checks.choice("the operator", name, self._NAMES)]
        if self.lattice.world.size > 1:
            raise InputError("SciPy's methods know nothing of ranks, so linear_operator needs a single one")
        adjoint = (
            kind if kind == "normal" else kind.removesuffix("_dagger") if "_" in kind else f"{kind}_dagger"
        )
        sites = np.broadcast_to(self.lattice.odd_sites()[..., None, None] | (kind in FULL_KINDS), self.shape)

        def product(kind: str, flat: Array) -> Array:
            spinor = np.zeros(self.shape, np.complex128)
            spinor[sites] = np.ravel(flat)
            return apply_chain(self, kind, spinor)[sites]

        size = int(sites.sum())
        return LinearOperator(
            (size, size), lambda v: product(kind, v), lambda v: product(adjoint, v), dtype=complex
        )


class Dirac(WilsonOperator):
    """One flavour: M = A + i m gamma_5 - H and its adjoint Mdag, and the odd-site Qp, Qm and QpQm.

    Give the twisted mass as `mu` (a mu) or as `two_kappa_mu` (m). `rho` adds to m on the odd sites of Qp
    and Qm. `theta_t` = 1 makes time antiperiodic. `transport` says how halos travel between GPUs.
    """

    _NAMES: ClassVar = {
        "M": "full",
        "Mdag": "full_dagger",
        "Qp": "schur",
        "Qm": "schur_dagger",
        "QpQm": "normal",
    }

    def __init__(
        self,
        gauge: GaugeField,
        *,
        kappa: float,
        csw: float = 0.0,
        mu: float | None = None,
        two_kappa_mu: float | None = None,
        rho: float = 0.0,
        theta_x: float = 0.0,
        theta_y: float = 0.0,
        theta_z: float = 0.0,
        theta_t: float = 1.0,
        backend: str | Backend = "auto",
        transport: str = "auto",
    ) -> None:
        common = _common(kappa, csw, theta_x, theta_y, theta_z, theta_t)
        twist = _mass("mu", mu, two_kappa_mu, kappa)
        super().__init__(
            gauge, replace(common, twist=twist, rho=checked_coupling("rho", rho)), backend, transport
        )

    two_kappa_mu = property(lambda self: self._stencil.couplings.twist)
    mu = property(lambda self: self.two_kappa_mu / (2 * self.kappa))
    rho = property(lambda self: self._stencil.couplings.rho)

    def with_rho(self, rho: float) -> Self:
        """The same operator at another rho. The two share their links and clover term."""
        return self._like(
            self._stencil.coefficients, replace(self._stencil.couplings, rho=checked_coupling("rho", rho))
        )

    def with_mu(self, mu: float | None = None, *, two_kappa_mu: float | None = None) -> Self:
        """The same at another twisted mass, with which it also shares them."""
        couplings = replace(self._stencil.couplings, twist=_mass("mu", mu, two_kappa_mu, self.kappa))
        with self._stencil.domain.backend.lock:
            return self._like(self._stencil.coefficients.at_mass(couplings), couplings)


class Doublet(WilsonOperator):
    """Two flavours: M = A + i mb gamma_5 tau_3 - eb tau_1 - H and Mdag, and the odd-site Q, Qdag and QQdag.

    Give each mass as a mass (`mubar`, `epsbar`) or times 2 kappa. Q is divided by sqrt(`stilde_max`).
    """

    _NAMES: ClassVar = {
        "M": "full",
        "Mdag": "full_dagger",
        "Q": "schur",
        "Qdag": "schur_dagger",
        "QQdag": "normal",
    }

    def __init__(
        self,
        gauge: GaugeField,
        *,
        kappa: float,
        csw: float = 0.0,
        mubar: float | None = None,
        epsbar: float | None = None,
        two_kappa_mubar: float | None = None,
        two_kappa_epsbar: float | None = None,
        stilde_max: float = 1.0,
        theta_x: float = 0.0,
        theta_y: float = 0.0,
        theta_z: float = 0.0,
        theta_t: float = 1.0,
        backend: str | Backend = "auto",
        transport: str = "auto",
    ) -> None:
        self.stilde_max = positive_coupling("stilde_max", stilde_max)
        couplings = replace(
            _common(kappa, csw, theta_x, theta_y, theta_z, theta_t),
            flavours=2,
            twist=_mass("mubar", mubar, two_kappa_mubar, kappa),
            epsilon=_mass("epsbar", epsbar, two_kappa_epsbar, kappa),
            scale=1 / math.sqrt(stilde_max),
        )
        super().__init__(gauge, couplings, backend, transport)

    two_kappa_mubar = property(lambda self: self._stencil.couplings.twist)
    two_kappa_epsbar = property(lambda self: self._stencil.couplings.epsilon)
    mubar = property(lambda self: self.two_kappa_mubar / (2 * self.kappa))
    epsbar = property(lambda self: self.two_kappa_epsbar / (2 * self.kappa))


def apply_chain(operator: WilsonOperator, kind: str, spinor: Array, storage: str = "double") -> Array:
    result = apply_by_name(Schur(operator._stencil, storage), kind, as_spinors(spinor, operator.shape))
    return result.reshape(operator.shape)


def checked_coupling(name: str, value: Any) -> float:
    return checks.number(name, checks.number(name, value), above=-_LARGEST_COUPLING, below=_LARGEST_COUPLING)


def positive_coupling(name: str, value: Any) -> float:
    if checked_coupling(name, value) <= 0:
        raise InputError(f"{name} must be positive, not {value}")
    return float(value)


def _common(kappa: float, csw: float, *thetas: float) -> Couplings:
    *space, time = (
        checked_coupling(f"theta_{axis}", theta) for axis, theta in zip("xyzt", thetas, strict=True)
    )
    return Couplings(
        positive_coupling("kappa", kappa),
        checked_coupling("csw", csw),
        time,
        1,
        0.0,
        theta_space=tuple(space),
    )


def _mass(name: str, plain: float | None, doubled: float | None, kappa: float) -> float:
    if plain is not None and doubled is not None:
        raise InputError(f"{name} and two_kappa_{name} are the same setting: give one of them")
    if plain is not None:
        doubled = 2 * float(kappa) * checked_coupling(name, plain)
    return checked_coupling(f"two_kappa_{name}", 0.0 if doubled is None else doubled)
