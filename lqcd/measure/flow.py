"""The Wilson flow, by Luescher's third-order Runge-Kutta scheme (arXiv:1006.4518).

It starts from a gauge field in SU(3), which it leaves as it is, and runs on the device.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lqcd.device.backend import Array, Backend
from lqcd.fields.domain import GAUGE_SITE_BYTES
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.wilson.room import require_memory
from solvers import checks

Reals = NDArray[np.float64]

MAX_STEP = 0.157
"""With a larger step the scheme amplifies the highest modes, which should decay as exp(-16 t)."""
MAX_STEPS = 10**6

_STAGES = ((0.0, 1 / 4), (-17 / 9, 8 / 9), (-1.0, 3 / 4))  # X = first * X + second * Z, then W = exp(X) W
SCALE_AT = 0.3  # the value of t^2 E that defines t0, and of W that defines w0


@dataclass(frozen=True, eq=False)
class Flow:
    """Arrays by flow time, from 0 in equal steps, in lattice units."""

    t: Reals
    plaquette: Reals
    energy_clover: Reals
    """The mean over sites of -sum_{mu<nu} tr G_{mu nu}^2, with G the traceless clover field strength."""
    charge: Reals
    """The topological charge from the same G, with eps_txyz = +1 as in tmLQCD."""
    gauge: GaugeField
    """The field at the last time. Its links are still on the device."""

    @property
    def energy_plaquette(self) -> Reals:
        return 36 * (1 - self.plaquette)

    @property
    def w(self) -> Reals:
        """t d(t^2 E)/dt of the clover energy, by central differences, and one-sided ones at the ends."""
        t, energy = self.t, self.energy_clover
        return t * t * (2 * energy + t * np.gradient(energy, t, edge_order=2 if len(t) > 2 else 1))

    @property
    def t0(self) -> float | None:
        """Where t^2 E reaches 0.3, or None if it has not."""
        return _crossing(self.t, self.t**2 * self.energy_clover)

    @property
    def w0(self) -> float | None:
        """The root of the time at which `w` reaches 0.3 (Borsanyi et al., arXiv:1203.4469), or None."""
        time = _crossing(self.t, self.w)
        return None if time is None else math.sqrt(time)


def gradient_flow(
    gauge: GaugeField,
    time: float,
    *,
    step: float = 0.01,
    backend: str | Backend = "auto",
    transport: str = "auto",
    progress: Callable[[], object] = lambda: None,
) -> Flow:
    """Flow up to the first multiple of `step` that reaches `time`, and measure at each. Collective.

    `progress` is called after each step.
    """
    steps, lattice = step_count(time, step), gauge.lattice
    fields = GaugeAlgebra.of(lattice, backend, transport)
    require_memory(
        (3 + bool(lattice.split_directions)) * GAUGE_SITE_BYTES * fields.sites, lattice, fields.backend
    )
    links = fields.require_su3(gauge.links_on(fields.backend), "the gauge field")
    exponent, rows = fields.zero_momenta(), [_observe(fields, links)]
    for _ in range(steps):
        for kept, added in _STAGES:
            exponent *= kept
            fields.kick_by_loops(exponent, links, -added * step / 2)  # adds `added` times step * Z
            links = fields.drifted(links, exponent, 1.0)
        rows.append(_observe(fields, links))
        progress()
    plaquette, energy, charge = np.array(rows).T
    return Flow(
        np.arange(steps + 1, dtype=np.float64) * step, plaquette, energy, charge, gauge.derived(links)
    )


def step_count(time: float, step: float) -> int:
    checks.number("step", step, above=0, below=MAX_STEP)
    checks.number("time", time, above=0, below=step * MAX_STEPS)
    return math.ceil(time / step * (1 - 1e-12))  # 0.07 / 0.01 is a little over 7


def _observe(fields: GaugeAlgebra, links: Array) -> tuple[float, float, float]:
    arguments = fields.geometry(1) | {"gauge": fields.extended(links, 1)}
    sums = fields.lattice.world.sum(fields.backend.site_sums("clover_energy", arguments, fields.sites, 2))
    return fields.loops(links).plaquette, sums[0] / fields.lattice.volume, sums[1] / (4 * math.pi**2)


def _crossing(t: Reals, values: Reals) -> float | None:
    """The time at which values that start at 0 first reach 0.3, by linear interpolation."""
    after = int(np.argmax(values >= SCALE_AT))
    around = slice(after - 1, after + 1)
    return float(np.interp(SCALE_AT, values[around], t[around])) if after else None
