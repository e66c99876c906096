"""Adding forces to the momenta. Each method takes one kind of term of the action, weighted with its step."""

import numpy as np

from lqcd.device.backend import Array
from lqcd.fields.domain import EVEN
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.hmc.actions.fermion import Fermion


class Kick:
    """All the forces on one gauge field. `finish` adds those that pass through the clover term, at once."""

    def __init__(self, fields: GaugeAlgebra, gauge: GaugeField, momenta: Array) -> None:
        self.gauge = gauge
        self._fields, self._momenta = fields, momenta
        self._launch = fields.backend.site_kernel
        self._insertions: Array = None

    def loops(self, plaquette_weight: float, rectangle_weight: float) -> None:
        """The sum over plaquettes of Re tr P and over rectangles of Re tr R, with these weights."""
        self._fields.kick_by_loops(self._momenta, self.gauge.links, plaquette_weight, rectangle_weight)

    def bilinear(self, weight: float, fermion: Fermion, x: Array, y: Array) -> None:
        """Re x^dagger Q y at fixed x and y. With their even sites filled in, dQ becomes gamma_5 dM."""
        fields, couplings = self._fields, fermion.operator(self.gauge).couplings
        weight *= couplings.scale * couplings.kappa
        hop = fields.geometry(1) | {
            "links": self.gauge.links,
            "momenta": self._momenta,
            "weight": -weight,
            **couplings.phases(fields.lattice.dims),
        }
        x, y = fermion.with_even_sites(self.gauge, x, dagger=True), fermion.with_even_sites(self.gauge, y)
        for left, right in zip(*(v.reshape(-1, *v.shape[-6:]) for v in (x, y)), strict=True):
            spinors = {"x": fields.extended(left, 1), "y": fields.extended(right, 1)}
            self._launch("hop_force", hop | spinors, fields.sites, groups=4)()
            if couplings.csw:
                arguments = {"x": left, "y": right} | self._inserting(weight * couplings.csw)
                self._launch("spinor_insertion", arguments, fields.sites)()

    def log_det_even(self, weight: float, fermion: Fermion) -> None:
        couplings = fermion.operator(self.gauge).couplings
        if couplings.csw:
            coefficients = fermion.operator(self.gauge).coefficients
            arguments = {
                **coefficients.domain.geometry[EVEN],
                **self._inserting(weight * couplings.kappa * couplings.csw),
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
        arguments = fields.geometry(1) | {
            "gauge": fields.extended(self.gauge.links, 1),
            "insertions": fields.extended(self._insertions, 1),
            "momenta": self._momenta,
        }
        self._launch("clover_force", arguments, fields.sites, groups=4)()
        self._insertions = None
