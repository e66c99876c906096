"""Whether an operator fits in memory, from building it on a backend that only counts."""

from dataclasses import replace

import numpy as np

from lqcd.device.backend import Backend
from lqcd.device.rehearsal import Rehearsal
from lqcd.errors import InputError
from lqcd.fields.domain import Domain
from lqcd.fields.gauge import GaugeField
from lqcd.geometry.lattice import Lattice, show
from lqcd.geometry.world import ALONE
from lqcd.wilson.coefficients import Coefficients
from lqcd.wilson.couplings import Couplings


def rehearse_coefficients(
    lattice: Lattice, couplings: Couplings, backend: str, exactly_unitary: bool = True
) -> Coefficients:
    """Coefficients as large as a thermalised field's. The links of a 32-bit file need all three rows."""
    square = abs(couplings.twist_root) ** 2
    sums = {"pack_links": (not exactly_unitary, 0, 0), "invert_clover": (0, square**2, 1, 0, 64 * square**2)}
    lattice = replace(lattice, world=ALONE)
    links = np.broadcast_to(np.complex128(0), (*lattice.shape, 4, 3, 3))
    return Coefficients(
        Domain(lattice, Rehearsal(backend, sums), "auto"), GaugeField.adopt(links, lattice), couplings
    )


def free_bytes(lattice: Lattice, backend: Backend) -> int:
    """The free memory of the rank that has least, so that all ranks decide alike."""
    return min(lattice.world.gather(backend.free_bytes()))


def require_memory(needed: int, lattice: Lattice, backend: Backend, advice: str = "") -> None:
    if needed > (free := free_bytes(lattice, backend)):
        raise InputError(
            f"the lattice {show(lattice.dims)} does not fit in memory: each rank needs {needed / 1e9:.2f} GB "
            f"on its {backend.name.upper()}, and {free / 1e9:.2f} GB are free{advice}"
        )


def require_room_to_build(domain: Domain, couplings: Couplings) -> None:
    counter = rehearse_coefficients(domain.lattice, couplings, domain.backend.name).domain.backend
    assert isinstance(counter, Rehearsal)
    require_memory(counter.peak, domain.lattice, domain.backend)
