"""The fine lattice as a level: its near-null vectors in pieces, its operator on those, and its P."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Task
from lqcd.device.kernels import STORAGE_TYPES
from lqcd.fields.batch import Batch
from lqcd.fields.domain import EVEN, ODD, Domain
from lqcd.multigrid.aggregates import Aggregates, Table
from lqcd.multigrid.block_matrix import Octets
from lqcd.multigrid.coarse_space import CoarseSpace
from lqcd.wilson.operators import Schur
from solvers.algebra import fused
from solvers.spaces import Space, Vector

COMPONENTS = 6
"""Of one chirality of a spinor."""


class FineTransfer:
    """P, between the odd sites and the first coarse level. The even sites of a Schur residual are zero."""

    def __init__(self, domain: Domain, aggregates: Aggregates, coarse: CoarseSpace, bits: int) -> None:
        self._domain, self._aggregates, self._coarse = domain, aggregates, coarse
        backend, self._vectors = domain.backend, coarse.components // 2
        self._room = room = -(-aggregates.volume // (2 * backend.team)) * backend.team
        self.octets = Octets(backend, 2 * aggregates.count, self._vectors, COMPONENTS * room, bits)
        self._members, self._columns, self._sites = (
            backend.empty((aggregates.count, length), np.int32)
            for length in (room, COMPONENTS * room, aggregates.volume)
        )
        if not backend.rehearsal:
            self._fill_tables()

    def _fill_tables(self) -> None:
        aggregates, backend, xp = self._aggregates, self._domain.backend, self._domain.backend.xp
        is_odd = self._domain.lattice.odd_sites()
        places = aggregates.places_of(is_odd, self._room)
        self._members[...] = xp.asarray(aggregates.sites_at(places) // 2)
        self._sites[...] = xp.asarray(aggregates.members // 2 * 2 + is_odd.ravel()[aggregates.members])
        teams = xp.asarray(places).reshape(aggregates.count, -1, 1, backend.team)
        columns = teams + aggregates.volume * xp.arange(COMPONENTS, dtype=np.int32)[:, None]
        self._columns[...] = xp.where(teams < 0, -1, columns).reshape(self._columns.shape)

    def cut(self, S: Schur, vectors: Any) -> Array:
        """Near-null vectors of S in pieces, with the even sites that make them those of M."""
        aggregates, backend, even = (
            self._aggregates,
            self._domain.backend,
            S.at(vectors.storage).even_part(vectors),
        )
        pieces = backend.empty(
            (aggregates.count, 2, vectors.count, COMPONENTS, aggregates.volume), np.complex64
        )
        arguments = {"odd": vectors.buffer, "even": even.buffer, "padded": self._domain.padded}  # type: ignore[attr-defined]
        arguments |= {"to": pieces, "members": self._sites, "places": aggregates.volume}
        constants = {"Store": STORAGE_TYPES[vectors.storage]}
        backend.site_kernel(
            "cut_vectors", arguments, self._sites.size, constants=constants, groups=vectors.count
        )()
        return pieces

    def fill(self, P: Array) -> None:
        self.octets.fill(P.reshape(-1, self._vectors, P.shape[3] * P.shape[4]), self._columns, conjugate=True)

    def forward_terms(self, S: Schur, part: slice, places: Table, sources: Table, pieces: Array) -> Array:
        backend, coefficients, couplings = self._domain.backend, S.stencil.coefficients, S.stencil.couplings
        sites, links = (
            self._sites[part].take(backend.xp.asarray(places), axis=1),
            coefficients.links("single"),
        )
        result = backend.empty((len(sites), 2, 2 * self._vectors, COMPONENTS, len(places)), np.complex64)
        arguments = {
            "from": backend.to_device(pieces),
            "from_places": pieces.shape[-1],
            "to": result,
            "places": len(places),
        }
        arguments |= {
            "sites": sites,
            "sources": backend.to_device(sources),
            "link_count": coefficients.link_count,
        }
        for name, parity in (("even", EVEN), ("odd", ODD)):
            arguments |= {
                f"{name}_links": links.of(parity),
                f"{name}_clover": coefficients.clover("single", parity),
            }
        arguments |= {"kappa": couplings.kappa, **couplings.phases(self._domain.lattice.dims)}
        constants = {"LINK_REALS": links.reals}
        backend.site_kernel(
            "forward_terms", arguments, sites.size, constants=constants, groups=self._vectors
        )()
        return result

    def on_odd_sites(self, part: slice, pieces: Array) -> Array:
        return pieces * (self._sites[part] % 2).astype(np.float32)[:, None, None, None]

    @fused
    def restrict(self, r: Any) -> Vector:
        return r.trace.call(partial(self._launches, "restrict_fine", r.storage), [r], self._coarse, "single")

    @fused
    def prolong(self, x: Any, space: Space, storage: str) -> Vector:
        return x.trace.call(partial(self._launches, "prolong_fine", storage), [x], space, storage)

    def _launches(
        self, name: str, storage: str, inputs: Sequence[Array], output: Array, batch: Batch
    ) -> list[Task]:
        backend, restricts = self._domain.backend, name == "restrict_fine"
        arguments = self.octets.arguments | self._coarse.target(output if restricts else None)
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
            self.octets.row_tiles // 2 * backend.team if restricts else self._members.size,
            constants=self.octets.constants | constants,
            groups=batch.columns // batch.per_thread,
            resident_blocks=4 if batch.per_thread == 1 else 3,
        )
        return [launch]
