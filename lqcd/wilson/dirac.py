"""The Wilson twisted-clover operators for one flavour and the doublet, as in docs/conventions.md."""

import math
import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any, ClassVar, Self, cast

import numpy as np

from lqcd.device import choose_backend
from lqcd.device.backend import Array, Backend
from lqcd.device.kernels import STORAGE_TYPES
from lqcd.errors import InputError
from lqcd.fields.domain import EVEN, ODD, domain_of
from lqcd.fields.gauge import GaugeField
from lqcd.wilson.by_name import FULL_KINDS, apply_by_name
from lqcd.wilson.coefficients import Coefficients
from lqcd.wilson.couplings import FIELD_COUPLINGS, Couplings, FieldCouplings
from lqcd.wilson.operators import Schur
from lqcd.wilson.room import require_room_to_build
from lqcd.wilson.stencil import Hop, Stencil
from lqcd.wilson.user_arrays import as_spinors
from solvers import checks

_LARGEST_COUPLING = 1e30  # its fifth power enters the errors of the clover term's inverse


class WilsonOperator:
    """What `Dirac` and `Doublet` share. It keeps its own copy of the links, on the device."""

    _NAMES: ClassVar[Mapping[str, str]]
    kappa: float
    """This and the other `FieldCouplings` are attributes that can only be read."""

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
        self.schur = Schur(Stencil(coefficients, couplings))
        """The even-odd operator on device vectors, which is what solvers are given."""
        self.couplings, self.coefficients, self.space = couplings, coefficients, self.schur.space
        self.last_setup: Any = None
        """What `lqcd.solve` keeps of the last solver that had a set-up."""
        weakref.finalize(self, self.space.release).atexit = False
        return self

    def __copy__(self) -> Self:
        """The copy shares the coefficients, and has work fields of its own."""
        return self._like(self.coefficients, self.couplings)

    def _like(self, coefficients: Coefficients, couplings: Couplings) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other._adopt(coefficients, couplings)

    @property
    def backend(self) -> str:
        """Where it runs: gpu or cpu."""
        return self.space.domain.backend.name

    @property
    def transport(self) -> str | None:
        """How its halos travel, or None on a single rank."""
        transport = self.space.domain.transport
        return None if transport is None else transport.name

    @property
    def flavours(self) -> int:
        return self.couplings.flavours

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape [t, z, y, x, spin, colour] of this rank's spinors. A doublet's flavour goes first."""
        return (*[2] * (self.flavours - 1), *self.lattice.shape, 4, 3)

    @property
    def application_bytes(self) -> int:
        """The unit of `work`: what the even-odd operator moves on this rank for one source, in double.

        Its two hops read three vectors and write two.
        """
        hops = (
            Hop(self.schur.stencil, "inverse", EVEN, "double"),
            Hop(self.schur.stencil, "site", ODD, "double"),
        )
        matrices = sum(hop.matrix_bytes(self.space.batch(1)) for hop in hops)
        return matrices + 5 * self.space.source_bytes("double")

    def apply(self, name: str, spinor: Array, precision: str = "double") -> Array:
        """Apply an operator by name to a spinor or a stack of them, as a NumPy or CuPy array.

        The fields are stored in double, single or half.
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


for _name in FIELD_COUPLINGS:
    setattr(WilsonOperator, _name, property(attrgetter(f"couplings.{_name}")))


class Dirac(WilsonOperator):
    """One flavour: M = A + i m gamma_5 - H and its adjoint Mdag, and the odd-site Qp, Qm and QpQm.

    Give the twisted mass as `mu` (a mu) or as `two_kappa_mu` (m). `rho` adds to m on the odd sites of Qp
    and Qm. The other couplings are `kappa`, `csw`, and `theta_x` to `theta_t`, of which the last is 1 by
    default and makes time antiperiodic. `transport` says how halos travel between GPUs.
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
        mu: float | None = None,
        two_kappa_mu: float | None = None,
        rho: float = 0.0,
        backend: str | Backend = "auto",
        transport: str = "auto",
        **field_couplings: float,
    ) -> None:
        common = _checked(field_couplings)
        twist = _mass("mu", mu, two_kappa_mu, common.kappa)
        super().__init__(
            gauge, replace(common, twist=twist, rho=checked_coupling("rho", rho)), backend, transport
        )

    two_kappa_mu = property(lambda self: self.couplings.twist)
    mu = property(lambda self: self.two_kappa_mu / (2 * self.kappa))
    rho = property(lambda self: self.couplings.rho)

    def with_rho(self, rho: float) -> Self:
        """The same operator at another rho. The two share their links and clover term."""
        return self._like(self.coefficients, replace(self.couplings, rho=checked_coupling("rho", rho)))

    def with_mu(self, mu: float | None = None, *, two_kappa_mu: float | None = None) -> Self:
        """The same operator at another twisted mass. The two share their links and clover term."""
        couplings = replace(self.couplings, twist=_mass("mu", mu, two_kappa_mu, self.kappa))
        with self.space.domain.backend.lock:
            return self._like(self.coefficients.at_mass(couplings), couplings)


class Doublet(WilsonOperator):
    """Two flavours: M = A + i mb gamma_5 tau_3 - eb tau_1 - H and Mdag, and the odd-site Q, Qdag and QQdag.

    Give each mass as a mass (`mubar`, `epsbar`) or times 2 kappa. Q is divided by sqrt(`stilde_max`).
    The other couplings are those of `Dirac`.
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
        mubar: float | None = None,
        epsbar: float | None = None,
        two_kappa_mubar: float | None = None,
        two_kappa_epsbar: float | None = None,
        stilde_max: float = 1.0,
        backend: str | Backend = "auto",
        transport: str = "auto",
        **field_couplings: float,
    ) -> None:
        common = _checked(field_couplings)
        self.stilde_max = positive_coupling("stilde_max", stilde_max)
        couplings = replace(
            common,
            flavours=2,
            twist=_mass("mubar", mubar, two_kappa_mubar, common.kappa),
            epsilon=_mass("epsbar", epsbar, two_kappa_epsbar, common.kappa),
            scale=1 / math.sqrt(stilde_max),
        )
        super().__init__(gauge, couplings, backend, transport)

    two_kappa_mubar = property(lambda self: self.couplings.twist)
    two_kappa_epsbar = property(lambda self: self.couplings.epsilon)
    mubar = property(lambda self: self.two_kappa_mubar / (2 * self.kappa))
    epsbar = property(lambda self: self.two_kappa_epsbar / (2 * self.kappa))


def operator_on(coefficients: Coefficients, couplings: Couplings) -> WilsonOperator:
    """The operator of either kind on coefficients that exist already, and are for its masses."""
    operator: WilsonOperator = object.__new__(Doublet if couplings.flavours > 1 else Dirac)
    operator.lattice, operator.setup_seconds = coefficients.domain.lattice, 0.0
    if isinstance(operator, Doublet):
        operator.stilde_max = couplings.scale**-2
    return operator._adopt(coefficients, couplings)


def apply_chain(operator: WilsonOperator, kind: str, spinor: Array, storage: str = "double") -> Array:
    spinors = as_spinors(spinor, operator.shape, may_stack=True)
    return apply_by_name(operator.schur.at(storage), kind, spinors).reshape(np.shape(spinor))


def checked_coupling(name: str, value: Any) -> float:
    return checks.number(name, checks.number(name, value), above=-_LARGEST_COUPLING, below=_LARGEST_COUPLING)


def positive_coupling(name: str, value: Any) -> float:
    if checked_coupling(name, value) <= 0:
        raise InputError(f"{name} must be positive, not {value}")
    return float(value)


def _checked(field_couplings: Mapping[str, float]) -> Couplings:
    given = FieldCouplings(**field_couplings).field_couplings()
    positive_coupling("kappa", given["kappa"])
    return Couplings(**{name: cast(Any, checked_coupling(name, value)) for name, value in given.items()})


def _mass(name: str, plain: float | None, doubled: float | None, kappa: float) -> float:
    if plain is not None and doubled is not None:
        raise InputError(f"{name} and two_kappa_{name} are the same setting: give one of them")
    if plain is not None:
        doubled = 2 * float(kappa) * checked_coupling(name, plain)
    return checked_coupling(f"two_kappa_{name}", 0.0 if doubled is None else doubled)
