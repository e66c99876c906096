"""Gaussian smearing of spinors, also known as Wuppertal smearing (Guesken, Nucl. Phys. Proc. Suppl. 17, 361).

Time slices do not mix. So a few at a time are packed for the kernel, taken through all the steps, and
unpacked. Empty slices at either end are left out, which for a source is all but one.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Backend, Launch
from lqcd.device.kernels import padded
from lqcd.fields.gauge import GaugeField, on_host
from lqcd.gauge.links import GaugeAlgebra
from lqcd.gauge.smearing import checked_smearing
from lqcd.geometry.lattice import Lattice
from lqcd.measure.user_fields import as_array, as_stack, module_of

_BRICK = (2, 4, 4)
"""The extents z, y, x of the 32 sites that a GPU's warp takes. A compact shape has few outside neighbours."""
_WORK_BYTES = 2**31
"""The work arrays hold as many time slices as fit into this, and at least one."""
_STAGING_WARPS = 4
"""With more spinors than a block has warps, those warps take them in turn, and share the links."""
_SPINOR, _LINK = 12, 9  # complex numbers


def gaussian_smear(
    gauge: GaugeField,
    spinor: Array,
    *,
    alpha: float,
    steps: int,
    backend: str | Backend = "auto",
    transport: str = "auto",
) -> Array:
    """Each step gives (psi + alpha times the sum of the six spatial shifts) / (1 + 6 alpha). Collective.

    `spinor` is one or a stack, as a NumPy or CuPy array, and the result is of its kind. No boundary phase
    is applied.
    """
    alpha, steps = checked_smearing("alpha", alpha, steps)
    given = as_array("a spinor", spinor)
    stack, fields = as_stack(given, gauge.lattice), GaugeAlgebra.of(gauge.lattice, backend, transport)
    times = _occupied_times(stack, gauge.lattice)
    links = gauge.links_on(fields.backend, keep=True)[times]
    smeared = fields.in_kind(
        _Slices(fields).smear(links, fields.on_device(stack[:, times]), alpha, steps), given
    )
    if smeared.shape == stack.shape:
        return smeared.reshape(given.shape)
    result = module_of(given).zeros(stack.shape, np.complex128)
    result[:, times] = smeared
    return result.reshape(given.shape)


def _occupied_times(stack: Array, lattice: Lattice) -> slice:
    """The local times outside of which the stack is zero on every rank. Ranks must exchange faces in step."""
    is_occupied: Array = on_host(stack[0, :, 0, 0, 0]).any(axis=(1, 2))
    if not (is_occupied[0] and is_occupied[-1]):  # one site settles it for a propagator
        is_occupied = on_host(stack.reshape(*stack.shape[:2], -1).any(axis=2)).any(axis=0)
    times = np.flatnonzero(np.any(lattice.world.gather(is_occupied), axis=0)).tolist() or [0]
    return slice(times[0], times[-1] + 1)


@dataclass(frozen=True)
class _Face:
    """The slots that go to the rank one step along mu, and those that the opposite rank's then fill."""

    mu: int
    step: int
    sent: Array
    received: Array


class _Slices:
    """The layout of slices.h. A slice's own sites come first, brick by brick, and then other ranks' faces."""

    def __init__(self, fields: GaugeAlgebra) -> None:
        self._fields, shape = fields, fields.lattice.shape[1:]
        self._sites = used = math.prod(shape)
        brick = np.gcd(shape, _BRICK)
        by_brick = np.arange(self._sites).reshape(*(shape // brick), *brick)
        slots = by_brick.transpose(0, 3, 1, 4, 2, 5).reshape(shape)
        neighbours, self._faces = np.empty((3, 2, self._sites), int), []
        for mu in range(3):
            for side, (step, first, last) in enumerate(((1, 0, -1), (-1, -1, 0))):
                here = np.moveaxis(slots, 2 - mu, 0)
                there = np.roll(here, -step, axis=0)
                if mu in fields.lattice.split_directions:
                    there[last].flat = range(used, used := used + there[last].size)
                    self._faces.append(_Face(mu, -step, self._table(here[first]), self._table(there[last])))
                neighbours[mu, side, here] = there
        self._own, self._neighbours, self._slots = self._table(slots), self._table(neighbours), padded(used)

    def smear(self, links: Array, stack: Array, alpha: float, steps: int) -> Array:
        """`links` and the contiguous `stack` have the same time slices."""
        fields, (count, times) = self._fields, stack.shape[:2]
        at_once = min(times, max(1, _WORK_BYTES // (16 * self._slots * (2 * count * _SPINOR + 3 * _LINK))))
        result = fields.empty(stack.shape, np.complex128)
        work = [fields.empty((at_once, count, self._slots, _SPINOR), np.complex128) for _ in range(2)]
        link_work = fields.empty((at_once, 3, self._slots, _LINK), np.complex128)
        strides = self._sites, times * self._sites, 1
        for first in range(0, times, at_once):
            old, new, packed_links = (each[: times - first] for each in (*work, link_work))
            rest = slice(first * self._sites * _SPINOR, None)
            self._move(links[first:], (4 * self._sites, 1, 4), packed_links, self._own, outward=False)
            self._exchange_faces(packed_links)
            self._move(stack.reshape(-1)[rest], strides, old, self._own, outward=False)
            there, back = (self._step(packed_links, *pair, alpha) for pair in ((old, new), (new, old)))
            for _ in range(steps):
                self._exchange_faces(old)
                there()
                old, new, there, back = new, old, back, there
            self._move(result.reshape(-1)[rest], strides, old, self._own, outward=True)
        return result

    def _table(self, slots: Array) -> Array:
        return self._fields.backend.to_device(slots.astype(np.int32).ravel())

    def _step(self, links: Array, old: Array, new: Array, alpha: float) -> Launch:
        arguments = {"links": links, "from": old, "to": new, "neighbours": self._neighbours}
        arguments |= {"sites": self._sites, "slots": self._slots}
        arguments |= {"own_weight": 1 / (1 + 6 * alpha), "hop_weight": alpha / (1 + 6 * alpha)}
        backend, spinors = self._fields.backend, old.shape[1]
        is_staged = backend.stages_batches and spinors > _STAGING_WARPS
        shape: dict[str, Any] = {"groups": spinors, "staging_warps": is_staged * _STAGING_WARPS}
        return backend.site_kernel(
            "smear_spinors", arguments, len(old) * self._sites, resident_blocks=3, **shape
        )

    def _exchange_faces(self, packed: Array) -> None:
        times, columns, _, numbers = packed.shape
        for face in self._faces:
            layer = self._fields.empty((times, columns, face.sent.size, numbers), np.complex128)
            strides = columns * face.sent.size, face.sent.size, 1
            self._move(layer, strides, packed, face.sent, outward=True)
            self._move(
                self._fields.pass_on(layer, face.mu, face.step), strides, packed, face.received, outward=False
            )

    def _move(
        self, plain: Array, strides: tuple[int, ...], packed: Array, slots: Array, outward: bool
    ) -> None:
        """`strides` count the records of `plain` from one slice, column and listed slot to the next."""
        times, columns, _, numbers = packed.shape
        arguments = {"plain": plain, "strides": strides, "packed": packed, "slots": self._slots}
        self._fields.backend.site_kernel(
            "move_slices",
            arguments | {"list": slots, "listed": slots.size},
            times * slots.size,
            constants={"NUMBERS": numbers, "OUTWARD": outward},
            groups=columns,
        )()
