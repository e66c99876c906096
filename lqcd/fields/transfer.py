"""Moving one parity of users' arrays, [t, z, y, x, spin, colour], into and out of the kernels' fields."""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from lqcd.device.backend import Array, Launch, Task
from lqcd.device.forking import Pool
from lqcd.fields.domain import Domain

_THREADED_BYTES = 1 << 22  # below this, handing work to threads costs more than it saves
_HOST_THREADS = 16  # a strided copy waits for memory, and one thread gets about 2 GB/s


@cache
def _threads() -> Pool:
    return Pool(_HOST_THREADS)


def _cleared(array: Array) -> Array:
    array.fill(0)
    return array


def zeros_in_background(shape: Sequence[int]) -> Callable[[], Array]:
    """Start on a host array, whose pages the system is slower to hand out than a copy is to fill."""
    array = np.empty(shape, np.complex128)
    if array.nbytes < _THREADED_BYTES:  # late, when the host waits for the device's last cycle anyway
        return cache(partial(_cleared, array))
    parts = [
        _threads().submit(_cleared, part) for part in np.array_split(array.reshape(-1), _HOST_THREADS // 2)
    ]

    def finished() -> Array:
        for part in parts:
            part.result()
        return array

    return finished


class Transfer:
    """A field is the buffer of a vector in double."""

    def __init__(self, domain: Domain) -> None:
        self._domain, backend = domain, domain.backend
        t, z, y, x = domain.lattice.shape
        self._shape = (t, z, y, x // 2, 4, 3)
        if backend.asynchronous:
            self._pinned = (
                backend.allocate_visible(192 * domain.sites).view(np.complex128).reshape(self._shape)
            )
        for launch in [self._reorder(None, 0, None, 0, outward, 1.0) for outward in (False, True)]:
            launch.prepare()

    def load(self, spinor: Array, parity: int, field: Array, column: int) -> None:
        backend = self._domain.backend
        if not backend.asynchronous:
            spinor = backend.to_host(spinor)
        if self._kernels_reach(spinor, field):
            self._reorder(spinor, parity, field, column, False, 1.0, both_parities=True)()
            return
        packed = backend.empty(self._shape, np.complex128)
        if isinstance(spinor, np.ndarray) and backend.asynchronous:
            backend.synchronise()  # the last column may still be on its way
            self._copy(spinor, self._pinned, parity, outward=False)
            backend.copy(packed, self._pinned)
        else:
            self._copy(spinor, packed, parity, outward=False)
        self._reorder(packed, parity, field, column, False, 1.0)()

    def save(self, field: Array, column: int, factor: float, spinor: Array, parity: int) -> None:
        backend = self._domain.backend
        if self._kernels_reach(spinor, field):
            self._reorder(spinor, parity, field, column, True, factor, both_parities=True)()
            return
        packed = backend.empty(self._shape, np.complex128)
        self._reorder(packed, parity, field, column, True, factor)()
        if isinstance(spinor, np.ndarray) and backend.asynchronous:
            backend.copy(self._pinned, packed)
            backend.synchronise()
            packed = self._pinned
        self._copy(spinor, packed, parity, outward=True)

    def _kernels_reach(self, spinor: Array, field: Array) -> bool:
        """One launch then does the work of nine, which an HMC's many short transfers need."""
        here = isinstance(spinor, self._domain.backend.xp.ndarray) and spinor.device == field.device
        return here and spinor.dtype == np.complex128 and spinor.flags.c_contiguous

    def _reorder(
        self,
        plain: Array,
        parity: int,
        field: Array,
        column: int,
        outward: bool,
        factor: float,
        both_parities: bool = False,
    ) -> Launch:
        domain = self._domain
        arguments = {
            "plain": plain,
            "both_parities": both_parities,
            "factor": factor,
            **domain.geometry[parity],
        }
        arguments["column"] = None if field is None else field[192 * domain.padded * column :]
        return domain.backend.site_kernel("reorder", arguments, domain.sites, constants={"OUTWARD": outward})

    def _copy(self, spinor: Array, packed: Array, parity: int, outward: bool) -> None:
        """The parities of t, z and y fix that of x, so eight strided copies take all the sites."""
        threaded = isinstance(spinor, np.ndarray) and packed.nbytes >= _THREADED_BYTES
        shares = _HOST_THREADS // 8 if threaded else 1
        jobs: list[Task] = []
        for t, z, y in itertools.product((0, 1), repeat=3):
            rows = np.s_[t::2, z::2, y::2]
            sites = spinor[(*rows, slice((self._domain.local_parity(parity) + t + z + y) % 2, None, 2))]
            to, source = (sites, packed[rows]) if outward else (packed[rows], sites)
            jobs += [partial(to[k::shares].__setitem__, ..., source[k::shares]) for k in range(shares)]
        list((_threads().map if threaded else map)(operator.call, jobs))
