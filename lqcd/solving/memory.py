"""The memory that a rank needs on its device, known before anything is allocated."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from lqcd.device.backend import Backend
from lqcd.device.kernels import padded, site_bytes
from lqcd.errors import InputError
from lqcd.fields.batch import Batch
from lqcd.fields.domain import face_sites
from lqcd.fusion.loop import plan_method
from lqcd.geometry.lattice import Lattice, show
from lqcd.wilson.coefficients import CLOVER_NUMBERS, Couplings, link_bytes
from lqcd.wilson.site_inverse import INVERSE_NUMBERS, WHOLE_NUMBERS, InverseForm, twisted_form
from solvers.cg.control import Reliable
from solvers.cg.multishift import MultiShift, pass_storage
from solvers.cg.options import CG, PRECISIONS
from solvers.system import Method

GAUGE_SITE_BYTES = 576


@dataclass(frozen=True)
class Footprint:
    lattice: Lattice
    couplings: Couplings
    compressed: bool
    """Whether the formats are those of a GPU, where links have two rows."""
    exactly_unitary: bool = True
    """Whether that is so even in double, as it is not for a 32-bit file."""

    def coefficients(self, storage: str, staged: bool = False) -> int:
        sites = self._sites
        reals = 12 if self.compressed and (self.exactly_unitary or storage != "double") else 18
        total = 8 * (sites + max(face_sites(self.lattice))) * link_bytes(storage, reals)
        if self.couplings.csw:
            parities = 2 if storage == "double" else 1
            total += sites * (parities * site_bytes(storage, CLOVER_NUMBERS) + self._inverse(storage, staged))
        return total

    def _inverse(self, storage: str, staged: bool) -> int:
        twist = abs(self.couplings.twist) + abs(self.couplings.epsilon)
        if twist and staged:
            return 2 * site_bytes(storage, WHOLE_NUMBERS)  # and its adjoint
        square = abs(self.couplings.twist_root) ** 2
        # These errors are about those of a thermalised field.
        form = twisted_form(storage, twist * square, 8 * twist * square**2, self.compressed)
        return (2 if twist and form == InverseForm.BOTH else 1) * site_bytes(storage, INVERSE_NUMBERS)

    def building(self) -> int:
        """The peak while an operator is built, when the gauge field is on the device too."""
        return self.coefficients("double") + GAUGE_SITE_BYTES * self.lattice.local_volume

    def vectors(self, options: CG, sources: int, shifts: int, full: bool) -> int:
        slots: Counter[str] = Counter({"double": 2 + shifts + 4 * full})
        wanted: Counter[tuple[object, str, int]] = Counter()
        for method, storage in _methods(options, shifts):
            plans = plan_method(method, shifts > 0)
            wanted |= Counter(("vector", storage, plans.slots(name, storage)) for name in method.vectors)
            for plan in (plans.step, plans.update):
                kinds = (exact for exact, _ in {(home.exact, n) for home, n in plan.temporaries.items()})
                wanted |= Counter(("temporary", "double" if exact else storage, 1) for exact in kinds)
            slots[storage] += method.shift_count
        for (_, storage, size), count in wanted.items():
            slots[storage] += size * count
        halo_sites = 8 * sum(face_sites(self.lattice))  # two faces, two phases, in and out
        per_column = sum(
            n * self._sites * site_bytes(s) + halo_sites * site_bytes(s, 12) for s, n in slots.items()
        )
        return Batch(sources, self.couplings.flavours).columns * per_column

    def working_set(self, options: CG, sources: int = 1, shifts: int = 0, full: bool = False) -> int:
        """What a solve adds to an operator."""
        lower = {storage for _, storage in _methods(options, shifts)} - {"double"}
        batch = Batch(sources, self.couplings.flavours)
        return self.vectors(options, sources, shifts, full) + sum(
            self.coefficients(storage, self.compressed and batch.is_staged(storage)) for storage in lower
        )

    def total(self, options: CG, sources: int = 1, shifts: int = 0, full: bool = False) -> int:
        return self.coefficients("double") + self.working_set(options, sources, shifts, full)

    @property
    def _sites(self) -> int:
        return padded(self.lattice.local_volume // 2)


def _methods(options: CG, shifts: int) -> Iterable[tuple[Method, str]]:
    yield Reliable(options.variant), PRECISIONS[options.precision]
    if shifts:
        yield MultiShift(shifts), pass_storage(options)


def free_bytes(lattice: Lattice, backend: Backend) -> int:
    """On the rank that has least, so that all ranks decide alike."""
    return min(lattice.world.gather(backend.free_bytes()))


def require_memory(needed: int, lattice: Lattice, backend: Backend) -> None:
    if needed > (free := free_bytes(lattice, backend)):
        raise InputError(
            f"the lattice {show(lattice.dims)} does not fit in memory: each rank needs {needed / 1e9:.2f} GB "
            f"on its {backend.name.upper()}, and {free / 1e9:.2f} GB are free"
        )
