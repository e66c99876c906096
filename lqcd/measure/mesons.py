"""Meson two-point functions at zero momentum, from solutions of M x = source."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.geometry.cores import working_threads
from lqcd.measure.gamma import gamma, spin_matrix
from lqcd.measure.time_slices import over_all_times
from lqcd.wilson.dirac import WilsonOperator
from solvers import checks

Complexes = NDArray[np.complex128]
Reals = NDArray[np.float64]

_HOST_BLOCK = 2**15  # a thread rearranges this many numbers at a time, so that they stay in its cache
_DEVICE_BLOCK = 2**24


@dataclass(frozen=True, eq=False)
class Correlators:
    """Arrays by time, counted from the source. Each is a sum over the solutions, times 2 / (LX LY LZ)."""

    _overlaps: Complexes
    """[t, i, a, j, b]: conj(x_i[a]) x_j[b] summed over the slice and the colours.

    a and b are spins at the sink. i and j are those of point sources, or else have the one value 0.
    """

    def meson(self, sink: str | ArrayLike, source: str | ArrayLike = "5") -> Complexes:
        """tr(sink S source gamma_5 S^dagger gamma_5) on each time slice, where S is the propagator.

        Each is a 4x4 matrix or names a product of gamma matrices: "1", "5", "x", "5t", "xy" and so on.
        A source other than gamma_5 needs the solutions of `point_sources`, in their order.
        """
        at_sink = gamma("5") @ spin_matrix("the sink", sink)
        at_source = spin_matrix("the source", source) @ gamma("5")
        if self._overlaps.shape[1] == 1:
            if not np.array_equal(at_source, at_source[0, 0] * np.eye(4)):
                raise InputError("a source other than gamma_5 needs the solutions of all the point sources")
            at_source = at_source[:1, :1]
        return np.einsum("tiajb,ab,ji->t", self._overlaps, at_sink, at_source)

    @property
    def pp(self) -> Reals:
        """x^dagger x"""
        return self.meson("5").real

    @property
    def pa(self) -> Reals:
        """x^dagger gamma_t x"""
        return self.meson("5t").real

    @property
    def pv(self) -> Reals:
        """x^dagger i gamma_t gamma_5 x"""
        return self.meson("t").imag


def correlators(operator: WilsonOperator, solutions: Array, source_time: int = 0) -> Correlators:
    """Contract a solution of the system "full", or a stack of them: NumPy or CuPy arrays. Collective.

    Every rank gets the whole result. A doublet's flavours are summed.
    """
    lattice, extent = operator.lattice, operator.lattice.dims[3]
    checks.integer("source_time", source_time, 0, extent - 1)
    solutions = solutions if hasattr(solutions, "__cuda_array_interface__") else np.asarray(solutions)
    if solutions.dtype.kind not in "iufc":
        raise InputError(f"the solutions must hold numbers, not {solutions.dtype}")
    if operator.shape not in (solutions.shape, solutions.shape[1:]) or not solutions.size:
        raise InputError(
            f"the solutions must have the shape {list(operator.shape)}, or be a stack of such, "
            f"not {list(solutions.shape)}"
        )
    flavours = operator.flavours
    by_spin = solutions.shape == (12 * flavours, *operator.shape)
    sources = (flavours, 4, 3 * flavours) if by_spin else (1, 1, -1)
    slices = np.moveaxis(
        solutions.reshape(*sources, lattice.shape[0], math.prod(lattice.shape[1:]), 4, 3), 3, 0
    )
    if isinstance(slices, np.ndarray):
        # BLAS cannot share out products this small, so the threads take a time slice each instead.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(working_threads(lattice.world)) as threads:
            local = list(threads.map(lambda part: _slice_overlaps(part, _HOST_BLOCK), slices))
    else:
        local = [_slice_overlaps(part, _DEVICE_BLOCK).get() for part in slices]
    overlaps = np.reshape(local, (-1, sources[1], 4, sources[1], 4))
    return Correlators(over_all_times(lattice, overlaps, source_time) * (2 * extent / lattice.volume))


def pcac_mass(pp: ArrayLike, pa: ArrayLike) -> Reals:
    """The PCAC mass a m by time, the last axis. It is meaningful for ensemble means away from the source."""
    pp, pa = np.asarray(pp, np.float64), np.asarray(pa, np.float64)
    if pp.shape != pa.shape or not pp.ndim:
        raise InputError(f"pp and pa must be arrays of one shape, not {list(pp.shape)} and {list(pa.shape)}")
    return (np.roll(pa, 1, axis=-1) - np.roll(pa, -1, axis=-1)) / (4 * pp)


def _slice_overlaps(spinors: Array, block: int) -> Array:
    """Contract [flavour, source spin, source, site, spin, colour] over all but its two spin axes."""
    sites = spinors.shape[3]
    width = max(1, block * sites // spinors.size)
    total: Any = 0
    for first in range(0, sites, width):
        part = spinors[:, :, :, first : first + width].transpose(1, 4, 0, 2, 5, 3)
        rows = part.astype(np.complex128, order="C").reshape(4 * len(part), -1)
        total = total + rows.conj() @ rows.T
    return total
