"""Moving one parity of users' arrays, [t, z, y, x, spin, colour], into and out of the kernels' fields."""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from lqcd.device.backend import Array, Launch, Task
from lqcd.device.forking import Pool
from lqcd.fields.domain import Domain, Field

_THREADED_BYTES = 1 << 22  # below this, handing work to threads costs more than it saves
_HOST_THREADS = 16  # a strided copy waits for memory, and one thread gets about 2 GB/s


@cache
def _threads() -> Pool:
    return Pool(_HOST_THREADS)


def zeros_in_background(shape: Sequence[int]) -> Callable[[], Array]:
    """Start on a host array, whose pages the system is slower to hand out than a copy is to fill."""
    array = np.empty(shape, np.complex128)
    if array.nbytes < _THREADED_BYTES:
        array.fill(0)
        return lambda: array
    parts = [
        _threads().submit(part.fill, 0) for part in np.array_split(array.reshape(-1), _HOST_THREADS // 2)
    ]

    def finished() -> Array:
        for part in parts:
            part.result()
        return array

    return finished


class Transfer:
    """`staging` is device memory for one column in double."""

    def __init__(self, domain: Domain, staging: Array) -> None:
        self._domain, backend = domain, domain.backend
        t, z, y, x = domain.lattice.shape
        size, shape = 192 * domain.sites, (t, z, y, x // 2, 4, 3)
        self._device = staging[:size].view(np.complex128).reshape(shape)
        self._host = (
            backend.allocate_visible(size).view(np.complex128).reshape(shape)
            if backend.asynchronous
            else self._device
        )
        for launch in [self._reorder(self._device, 0, None, outward, 1.0) for outward in (False, True)]:
            launch.prepare()

    def load(self, spinor: Array, parity: int, field: Field, column: int) -> None:
        backend = self._domain.backend
        if not backend.asynchronous:
            spinor = backend.to_host(spinor)
        if self._kernels_reach(spinor):
            self._reorder(spinor, parity, self._column(field, column), False, 1.0)()
            return
        if isinstance(spinor, np.ndarray) and backend.asynchronous:
            backend.synchronise()  # the last column may still be on its way
            self._copy(spinor, self._host, parity, outward=False)
            backend.copy(self._device, self._host)
        else:
            self._copy(spinor, self._device, parity, outward=False)
        self._reorder(self._device, parity, self._column(field, column), False, 1.0)()

    def save(self, field: Field, column: int, factor: float, spinor: Array, parity: int) -> None:
        backend = self._domain.backend
        if self._kernels_reach(spinor):
            self._reorder(spinor, parity, self._column(field, column), True, factor)()
            return
        self._reorder(self._device, parity, self._column(field, column), True, factor)()
        if isinstance(spinor, np.ndarray) and backend.asynchronous:
            backend.copy(self._host, self._device)
            backend.synchronise()
            self._copy(spinor, self._host, parity, outward=True)
        else:
            self._copy(spinor, self._device, parity, outward=True)

    def _column(self, field: Field, column: int) -> Array:
        return field.buffer[192 * self._domain.padded * column :]

    def _kernels_reach(self, spinor: Array) -> bool:
        """One launch then does the work of nine, which an HMC's many short transfers need."""
        here = isinstance(spinor, self._domain.backend.xp.ndarray) and spinor.device == self._device.device
        return here and spinor.dtype == np.complex128 and spinor.flags.c_contiguous

    def _reorder(self, plain: Array, parity: int, column: Array, outward: bool, factor: float) -> Launch:
        arguments = {"plain": plain, "both_parities": plain is not self._device, "column": column}
        arguments |= {"factor": factor, **self._domain.geometry[parity]}
        return self._domain.backend.site_kernel(
            "reorder", arguments, self._domain.sites, constants={"OUTWARD": outward}
        )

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
