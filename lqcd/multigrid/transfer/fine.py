"""Between the fine lattice and the first coarse level: P, and what the Galerkin product needs to make it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Task
from lqcd.device.kernels import STORAGE_TYPES
from lqcd.fields.batch import Batch
from lqcd.fields.domain import EVEN, ODD, Domain
from lqcd.fields.sites import Sites
from lqcd.multigrid.coarse.quantised import QuantisedMatrix
from lqcd.multigrid.coarse.sites import CoarseSites
from lqcd.multigrid.coarse.space import CoarseSpace
from lqcd.multigrid.transfer.aggregates import Aggregates, Table
from lqcd.wilson.operators import Schur
from solvers.spaces import Vector

COMPONENTS = 6
"""Of one chirality of a spinor."""


class FineTransfer:
    """P, between the odd sites and the first coarse level. The even sites of a Schur residual are zero."""

    def __init__(self, domain: Domain, aggregates: Aggregates, coarse: CoarseSites, bits: int) -> None:
        self._domain, self._aggregates, self._coarse = domain, aggregates, coarse
        backend, xp, self._vectors = domain.backend, domain.backend.xp, coarse.components // 2
        self._room = room = -(-aggregates.volume // (2 * backend.team)) * backend.team
        self.matrix = QuantisedMatrix(backend, 2 * aggregates.count, self._vectors, COMPONENTS * room, bits)
        places = aggregates.odd_places(room)
        teams = places.reshape(2, -1, 1, backend.team)
        columns = teams + aggregates.volume * np.arange(COMPONENTS, dtype=np.int32)[:, None]
        self._columns = np.where(teams < 0, -1, columns).reshape(2, -1)
        """[the corner's parity, column]: where the pieces of P have the columns of transfer.h."""
        self._members = backend.empty((aggregates.count, room), np.int32)
        for part in backend.in_parts(aggregates.count, 24 * room):
            own = xp.asarray(places)[xp.asarray(aggregates.corner_parities[part])]
            sites = xp.asarray(aggregates.corners[part])[:, None] + xp.asarray(aggregates.offsets)[own]
            self._members[part] = xp.where(own < 0, -1, sites // 2)

    def fill(self, part: slice, P: Array) -> None:
        xp = self._domain.backend.xp
        columns = xp.asarray(self._columns)[xp.asarray(self._aggregates.corner_parities[part])]
        self.matrix.fill(2 * part.start, P.reshape(2 * len(P), self._vectors, -1), columns, conjugate=True)

    def restrict(self, r: Any) -> Vector:
        """Within a fused function, as is `prolong`."""
        launches = partial(self._launches, "restrict_fine", r.storage)
        return r.trace.call(launches, [r], CoarseSpace(self._coarse, r.space), "single", self.matrix.nbytes)

    def prolong(self, x: Any) -> Vector:
        """The result is in half precision."""
        launches = partial(self._launches, "prolong_fine", "half")
        return x.trace.call(launches, [x], x.space.fine, "half", self.matrix.nbytes)

    def _launches(
        self, name: str, storage: str, inputs: Sequence[Array], output: Array, batch: Batch
    ) -> list[Task]:
        backend, restricts, matrix = self._domain.backend, name == "restrict_fine", self.matrix
        arguments = {"matrix": matrix.entries, "units": matrix.units}
        arguments |= self._coarse.as_target(output if restricts else None)
        arguments |= {"from": inputs[0], "from_stride": self._coarse.stride, "fine": output}
        arguments |= {"members": self._members, "room": self._room, "padded": self._domain.padded}
        constants: dict[str, Any] = {
            "Store": STORAGE_TYPES[storage],
            "VECTORS": self._vectors,
            "COLUMNS": batch.per_thread,
        }
        launch = backend.site_kernel(
            name,
            arguments,
            self._aggregates.count * (matrix.row_tiles * backend.team if restricts else self._room),
            constants=matrix.constants | constants,
            groups=batch.columns // batch.per_thread,
            resident_blocks=4 if batch.per_thread == 1 else 3,
        )
        return [launch]


class FineLevel:
    """The fine lattice as the `FinerLevel` of a Galerkin product."""

    components = COMPONENTS

    def __init__(self, S: Schur, aggregates: Aggregates, stacks: Sequence[Any]) -> None:
        """The stacks are near-null vectors of S. With their even sites they become those of M."""
        self.sites: Sites = S.space.domain
        self.aggregates, self._stencil = aggregates, S.stencil
        self._stacks: list[Any] = [(odd, S.at(odd.storage).even_part(odd)) for odd in stacks]

    def _site_table(self, places: Table, chosen: Table) -> Array:
        """[aggregate, place]: the sites as blocked.h writes them."""
        aggregates, xp = self.aggregates, self.sites.backend.xp
        corners = xp.asarray(np.stack([aggregates.corners[chosen], aggregates.corner_parities[chosen]]))
        offsets = xp.asarray(np.stack([aggregates.offsets[places], aggregates.offset_parities[places]]))
        sites, parities = corners[:, :, None] + offsets[:, None]
        return (sites & ~1) | (parities & 1)

    def cut(self, places: Table, chosen: Table) -> Array:
        backend, sites = self.sites.backend, self._site_table(places, chosen)
        first, count = 0, sum(odd.count for odd, _ in self._stacks)
        pieces = backend.empty((len(chosen), 2, count, COMPONENTS, len(places)), np.complex64)
        for odd, even in self._stacks:
            arguments = {"odd": odd.buffer, "even": even.buffer, "padded": self.sites.padded, "to": pieces}
            arguments |= {"members": sites, "places": len(places), "first": first, "vectors": count}
            constants = {"Store": STORAGE_TYPES[odd.storage]}
            backend.site_kernel("cut_vectors", arguments, sites.size, constants=constants, groups=odd.count)()
            first += odd.count
        return pieces

    def forward_terms(self, places: Table, chosen: Table, sources: Table, pieces: Array) -> Array:
        backend, coefficients, couplings = (
            self.sites.backend,
            self._stencil.coefficients,
            self._stencil.couplings,
        )
        sites, links, count = self._site_table(places, chosen), coefficients.links("single"), pieces.shape[2]
        result = backend.empty((len(sites), 2, 2 * count, COMPONENTS, len(places)), np.complex64)
        arguments = {"from": backend.to_device(pieces), "from_places": pieces.shape[-1], "to": result}
        arguments |= {"places": len(places), "sites": sites, "sources": backend.to_device(sources)}
        for name, parity in (("even", EVEN), ("odd", ODD)):
            arguments[f"{name}_links"] = links.of(parity)
            arguments[f"{name}_clover"] = coefficients.clover("single", parity)
        arguments |= {"link_count": coefficients.link_count, "kappa": couplings.kappa}
        arguments |= couplings.phases(self.aggregates.finer.dims)
        constants = {"LINK_REALS": links.reals}
        backend.site_kernel("forward_terms", arguments, sites.size, constants=constants, groups=count)()
        return result

    def on_odd_sites(self, chosen: Table, pieces: Array) -> Array:
        is_odd = self._site_table(self.aggregates.places, chosen) & 1
        return pieces * is_odd.astype(np.float32)[:, None, None, None]
