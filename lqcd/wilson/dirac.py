"""The Wilson twisted-clover operators for one flavour and the doublet, as in docs/conventions.md."""

import copy
import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from lqcd.device import choose_backend
from lqcd.device.backend import Array, Backend
from lqcd.device.kernels import STORAGE_TYPES
from lqcd.errors import InputError
from lqcd.fields.domain import domain_of
from lqcd.fields.gauge import GaugeField
from lqcd.fusion.trace import EVEN, ODD, TracedState
from lqcd.fusion.workspace import Function, Workspace
from lqcd.solving.memory import Footprint, require_memory
from lqcd.wilson.coefficients import Coefficients, Couplings
from lqcd.wilson.operators import Normal, even_part, full, schur
from lqcd.wilson.stencil import Stencil


class WilsonOperator:
    """What `Dirac` and `Doublet` share. It keeps its own copy of the links, on the device."""

    _NAMES: ClassVar[Mapping[str, str]]

    def __init__(
        self, gauge: GaugeField, couplings: Couplings, backend: str | Backend, transport: str
    ) -> None:
        start = time.perf_counter()
        if couplings.kappa <= 0:
            raise InputError(f"kappa must be positive, not {couplings.kappa}")
        self.lattice = gauge.lattice
        chosen = choose_backend(backend, self.lattice.world)
        domain = domain_of(self.lattice, chosen, transport)
        self._footprint = Footprint(self.lattice, couplings, chosen.compresses_links)
        require_memory(self._footprint.building(), self.lattice, chosen)
        self._stencil = Stencil(Coefficients(domain, gauge, couplings), couplings)
        self._workspace: Workspace | None = None
        chosen.synchronise()
        chosen.release_stacks()
        self.setup_seconds = time.perf_counter() - start
        """The time that building it took."""

    @property
    def backend(self) -> str:
        """Where it runs: gpu or cpu."""
        return self._stencil.domain.backend.name

    @property
    def transport(self) -> str | None:
        """How its halos travel, or None on a single rank."""
        return self._stencil.domain.transport

    @property
    def flavours(self) -> int:
        return self._stencil.couplings.flavours

    @property
    def shape(self) -> tuple[int, ...]:
        """Of this rank's part of a spinor: [t, z, y, x, spin, colour]. The doublet's flavour goes first."""
        return (*[2] * (self.flavours - 1), *self.lattice.shape, 4, 3)

    def apply(self, name: str, spinor: Array, precision: str = "double") -> Array:
        """Apply an operator by name to a NumPy or CuPy array, with fields stored in double, single or half.

        The even-odd operators read the odd sites, and their result is zero on the even ones.
        """
        if name not in self._NAMES:
            raise InputError(f"the operator must be one of {', '.join(self._NAMES)}, not {name!r}")
        if precision not in STORAGE_TYPES:
            raise InputError(f"precision must be one of {', '.join(STORAGE_TYPES)}, not {precision!r}")
        with self._stencil.domain.lock:
            return apply_chain(self, self._NAMES[name], spinor, precision)


class Dirac(WilsonOperator):
    """One flavour: M = A + i m gamma_5 - H, and the odd-site Qp, Qm and QpQm.

    Give the twisted mass as `mu` (a mu) or as `two_kappa_mu` (m). `rho` adds to m on the odd sites of Qp
    and Qm. `theta_t` = 1 makes time antiperiodic. `transport` says how halos travel between GPUs.
    """

    _NAMES: ClassVar = {"M": "full", "Qp": "schur", "Qm": "schur_dagger", "QpQm": "normal"}

    def __init__(
        self,
        gauge: GaugeField,
        *,
        kappa: float,
        csw: float = 0.0,
        mu: float | None = None,
        two_kappa_mu: float | None = None,
        rho: float = 0.0,
        theta_t: float = 1.0,
        backend: str | Backend = "auto",
        transport: str = "auto",
    ) -> None:
        numbers = _finite(kappa=kappa, csw=csw, theta_t=theta_t, rho=rho)
        twist = _mass("mu", mu, two_kappa_mu, kappa)
        super().__init__(gauge, Couplings(**numbers, flavours=1, twist=twist), backend, transport)

    def with_rho(self, rho: float) -> Self:
        """The same operator at another rho. The two share their links and clover term."""
        other = copy.copy(self)
        other._stencil = replace(
            self._stencil, couplings=replace(self._stencil.couplings, **_finite(rho=rho))
        )
        other._workspace = None
        return other


class Doublet(WilsonOperator):
    """Two flavours: M = A + i mb gamma_5 tau_3 - eb tau_1 - H, and the odd-site Q, Qdag and QQdag.

    Give each mass as a mass (`mubar`, `epsbar`) or times 2 kappa. Q is divided by sqrt(`stilde_max`).
    """

    _NAMES: ClassVar = {"M": "full", "Q": "schur", "Qdag": "schur_dagger", "QQdag": "normal"}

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
        theta_t: float = 1.0,
        backend: str | Backend = "auto",
        transport: str = "auto",
    ) -> None:
        numbers = _finite(kappa=kappa, csw=csw, theta_t=theta_t)
        if _finite(stilde_max=stilde_max)["stilde_max"] <= 0:
            raise InputError(f"stilde_max must be positive, not {stilde_max}")
        couplings = Couplings(
            **numbers,
            flavours=2,
            twist=_mass("mubar", mubar, two_kappa_mubar, kappa),
            epsilon=_mass("epsbar", epsbar, two_kappa_epsbar, kappa),
            scale=1 / math.sqrt(stilde_max),
        )
        super().__init__(gauge, couplings, backend, transport)


def _finite(**numbers: Any) -> dict[str, Any]:
    for name, value in numbers.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"{name} must be a finite number, not {value!r}")
    return {name: float(value) for name, value in numbers.items()}


def _mass(name: str, plain: float | None, doubled: float | None, kappa: float) -> float:
    if plain is not None and doubled is not None:
        raise InputError(f"{name} and two_kappa_{name} are the same setting: give one of them")
    (value,) = _finite(
        **{name: next((given for given in (plain, doubled) if given is not None), 0.0)}
    ).values()
    return value if plain is None else 2 * float(kappa) * value


def workspace_of(operator: WilsonOperator, sources: int, shifts: int) -> Workspace:
    """An operator keeps one workspace, so its memory does not grow with the kinds of solve it has seen."""
    kept = operator._workspace
    if kept is None or (kept.batch.sources, kept.shifts) != (sources, shifts):
        del kept
        operator._workspace = Workspace(operator._stencil, sources, shifts)
    assert operator._workspace is not None
    return operator._workspace


def as_spinors(operator: WilsonOperator, array: Any, batched: bool = False) -> Array:
    """A checked view with the axes [source, flavour, t, z, y, x, spin, colour]."""
    array = array if hasattr(array, "__cuda_array_interface__") else np.asarray(array)
    if array.dtype.kind not in "iufc":
        raise InputError(f"a spinor must hold numbers, not {array.dtype}")
    stacked = batched and array.ndim == len(operator.shape) + 1 and len(array) > 0
    if array.shape[stacked:] != operator.shape:
        raise InputError(f"a spinor must have the shape {list(operator.shape)}, not {list(array.shape)}")
    array = array if stacked else array[None]
    return array if len(operator.shape) == 7 else array[:, None]


def in_kind(result: Array, like: Array) -> Array:
    """The result as a CuPy array, if that is what the caller gave."""
    if isinstance(result, np.ndarray) and not isinstance(like, np.ndarray):
        import cupy

        return cupy.asarray(result)
    return result


@cache
def _chain(kind: str, exact: bool) -> Function:
    dagger = kind.endswith("_dagger")

    def function(s: TracedState) -> None:
        if kind == "full":
            s.x_even = full(s.b_even, s.b, EVEN, exact=exact)
            s.x = full(s.b, s.b_even, ODD, exact=exact)
        elif kind.startswith("completed"):
            s.x = s.b
            s.x_even = even_part(s.b, exact=exact, dagger=dagger)
        else:
            s.x = Normal(exact) @ s.b if kind == "normal" else schur(s.b, exact=exact, dagger=dagger)

    return function


def apply_chain(operator: WilsonOperator, kind: str, spinor: Array, storage: str = "double") -> Array:
    """Besides the named operators, `kind` may be "completed" or "completed_dagger", which forces need.

    Those keep the odd sites of v and put B_ee^-1 H_eo v on the even ones, with the B of Q or Q^dagger.
    """
    (flavours,) = as_spinors(operator, spinor)
    kept = operator._workspace
    workspace = kept if kept is not None and kept.batch.sources == 1 else workspace_of(operator, 1, 0)
    inputs = {ODD: "b", EVEN: "b_even"} if kind == "full" else {ODD: "b"}
    outputs = {ODD: "x"} if kind.startswith(("schur", "normal")) else {ODD: "x", EVEN: "x_even"}
    for column, values in enumerate(flavours):
        for parity, name in inputs.items():
            workspace.transfer.load(values, parity, workspace.field(name), column)
    names = {name: name for name in (*inputs.values(), *outputs.values())}
    workspace.run(_chain(kind, storage == "double"), names, working=storage)
    arrays = np if isinstance(flavours, np.ndarray) else workspace.backend.xp
    result = arrays.zeros(flavours.shape, np.complex128)
    for column, values in enumerate(result):
        for parity, name in outputs.items():
            workspace.transfer.save(workspace.field(name), column, 1.0, values, parity)
    return in_kind(result.reshape(operator.shape), flavours)
