"""Adding forces to the momenta. Each method takes one kind of term of the action."""

from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.device.kernels import site_bytes
from lqcd.errors import InputError
from lqcd.fields.domain import EVEN, ODD, Domain
from lqcd.fields.gauge import GaugeField
from lqcd.fusion.traffic import count_bytes
from lqcd.gauge.links import GaugeAlgebra
from lqcd.hmc.actions import cost
from lqcd.hmc.actions.fermion import Fermion
from solvers.spaces import Vector

_GELL_MANN = np.array(
    [
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
        [[0, -1j, 0], [1j, 0, 0], [0, 0, 0]],
        np.diag([1, -1, 0]),
        [[0, 0, 1], [0, 0, 0], [1, 0, 0]],
        [[0, 0, -1j], [0, 0, 0], [1j, 0, 0]],
        [[0, 0, 0], [0, 0, 1], [0, 1, 0]],
        [[0, 0, 0], [0, 0, -1j], [0, 1j, 0]],
        np.diag([1, 1, -2]) / 3**0.5,
    ]
)


class Kick:
    """All the forces on one gauge field. `finish` adds those that pass through the clover term, at once."""

    def __init__(self, fields: GaugeAlgebra, gauge: GaugeField, momenta: Array) -> None:
        self.gauge = gauge
        self.step = 1.0
        """The time for which the next forces act. The integrator sets it."""
        self._fields, self._momenta = fields, momenta
        self._launch = fields.backend.site_kernel
        self._insertions: Array = None

    def loops(self, plaquette_weight: float, rectangle_weight: float) -> None:
        """The sum over plaquettes of Re tr P and over rectangles of Re tr R, with these weights."""
        weights = self.step * plaquette_weight, self.step * rectangle_weight
        self._fields.kick_by_loops(self._momenta, self.gauge.links, *weights)
        count_bytes(self._fields.sites * cost.gauge_force(rectangle_weight != 0))

    def staples(self, staples: Array) -> None:
        """Any term that changes by the sum over links of Re tr (dU V), for an array V like the links."""
        xp, links = self._fields.backend.xp, self.gauge.links
        if np.shape(staples) != links.shape:
            raise InputError(f"staples must have the links' shape {links.shape}, not {np.shape(staples)}")
        traces = xp.einsum("aij,...ji->...a", xp.asarray(_GELL_MANN), links @ xp.asarray(staples))
        self._momenta += self.step * traces.imag
        count_bytes(self._fields.sites * cost.DRIFT)

    def bilinear(self, weight: float, fermion: Fermion, x: Vector, y: Vector) -> None:
        """Re x^dagger Q y at fixed x and y. With their even sites filled in, dQ becomes gamma_5 dM."""
        operator, couplings = fermion.operator(self.gauge), fermion.couplings
        S, domain = operator.schur, operator.coefficients.domain
        weight *= self.step * couplings.scale * couplings.kappa
        count_bytes(self._fields.sites * cost.bilinear_force(couplings.flavours, couplings.csw != 0))
        pairs: dict[int, tuple[Any, Any]] = {EVEN: (S.negated_mu.even_part(x), S.even_part(y)), ODD: (x, y)}
        spinors = {parity: tuple(v.buffer for v in pair) for parity, pair in pairs.items()}
        for parity in (EVEN, ODD):
            here = domain.geometry[parity] | {"here": spinors[parity], "padded": domain.padded}
            hop = {
                **self._fields.geometry(0),
                **couplings.phases(domain.lattice.dims),
                "flavours": couplings.flavours,
                "there": spinors[1 - parity],
                "halos": _forward_halos(domain, 1 - parity, spinors[1 - parity], couplings.flavours),
                "face_sites": domain.face_sites,
                "links": self.gauge.links,
                "momenta": self._momenta,
                "weight": -weight,
            }
            self._launch("hop_force", here | hop, domain.sites, groups=4)()
            for flavour in range(couplings.flavours if couplings.csw else 0):
                insertion = self._inserting(weight * couplings.csw) | {"flavour": flavour}
                self._launch("spinor_insertion", here | insertion, domain.sites)()

    def log_det_even(self, weight: float, fermion: Fermion) -> None:
        """The log of the determinant of the even sites, for two flavours."""
        if (couplings := fermion.couplings).csw:
            coefficients = fermion.operator(self.gauge).coefficients
            arguments = {
                **coefficients.domain.geometry[EVEN],
                **self._inserting(self.step * weight * couplings.kappa * couplings.csw),
                "g1": coefficients.inverse("double").first,
            }
            self._launch("trace_insertion", arguments, coefficients.domain.sites)()

    def _inserting(self, weight: float) -> dict[str, Array]:
        if self._insertions is None:
            self._insertions = self._fields.backend.xp.zeros((*self._fields.lattice.shape, 6, 9), np.float64)
        return {"insertions": self._insertions, "weight": weight}

    def finish(self) -> None:
        if self._insertions is None:
            return
        fields = self._fields
        count_bytes(fields.sites * cost.CLOVER_FORCE)
        arguments = fields.geometry(1) | {
            "gauge": fields.extended(self.gauge.links, 1),
            "insertions": fields.extended(self._insertions, 1),
            "momenta": self._momenta,
        }
        self._launch("clover_force", arguments, fields.sites, groups=4)()
        self._insertions = None


def _forward_halos(domain: Domain, parity: int, pair: tuple[Array, ...], flavours: int) -> tuple[Array, ...]:
    """For each split direction, two spinors on the next rank's first layer, as columns of one field."""
    halos: list[Array] = [None] * 4
    for mu in domain.lattice.split_directions:
        size = domain.face_sites[mu]
        arguments = {
            "from": pair,
            "to": domain.backend.allocate(2 * flavours * size * site_bytes("double")),
            "face": domain.lists[parity].faces[2 * mu],
            "flavours": flavours,
            "padded": domain.padded,
        }
        domain.backend.site_kernel("gather_face", arguments, size, groups=2 * flavours)()
        halos[mu] = domain.pass_on(arguments["to"], mu, -1)
    return tuple(halos)
