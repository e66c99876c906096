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
    """Those of a typical thermalised field. The links of a 32-bit file are not unitary in double."""
    square = abs(couplings.twist_root) ** 2
    sums = {"pack_links": (not exactly_unitary, 0, 0), "invert_clover": (0, square**2, 1, 0, 64 * square**2)}
    lattice = replace(lattice, world=ALONE)
    links = np.broadcast_to(np.complex128(0), (*lattice.shape, 4, 3, 3))
    return Coefficients(
        Domain(lattice, Rehearsal(backend, sums), "auto"), GaugeField.adopt(links, lattice), couplings
    )


def peak_of(backend: Backend) -> int:
    assert isinstance(backend, Rehearsal)
    return backend.peak


def free_bytes(lattice: Lattice, backend: Backend) -> int:
    """On the rank that has least, so that all ranks decide alike."""
    return min(lattice.world.gather(backend.free_bytes()))


def require_memory(needed: int, lattice: Lattice, backend: Backend, advice: str = "") -> None:
    if needed > (free := free_bytes(lattice, backend)):
        raise InputError(
            f"the lattice {show(lattice.dims)} does not fit in memory: each rank needs {needed / 1e9:.2f} GB "
            f"on its {backend.name.upper()}, and {free / 1e9:.2f} GB are free{advice}"
        )


def require_room_to_build(domain: Domain, couplings: Couplings) -> None:
    rehearsed = rehearse_coefficients(domain.lattice, couplings, domain.backend.name)
    require_memory(peak_of(rehearsed.domain.backend), domain.lattice, domain.backend)
