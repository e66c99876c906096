"""A plan bound to buffers: the launches that carry it out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lqcd.device import kernels
from lqcd.device.backend import Array, Launch, Partials, SideQueue, Task, Together
from lqcd.device.kernels import STORAGE_TYPES
from lqcd.fields.batch import Batch
from lqcd.fields.sites import SiteKernel, Sites
from lqcd.fusion.device_state import DeviceState
from lqcd.fusion.plan import Plan, Reduction, Sweep
from lqcd.fusion.site_text import Access


def _sites(sweep: Sweep) -> Sites:
    return sweep.space.sites  # type: ignore[attr-defined]


@dataclass(frozen=True)
class _Beside(Launch):
    """Runs beside the main queue's next kernels, until the side queue is joined."""

    side: SideQueue
    launch: Launch

    def prepare(self) -> None:
        self.launch.prepare()

    def __call__(self) -> None:
        self.side.fork()
        self.side.run(self.launch)


class Program:
    def __init__(
        self,
        plan: Plan,
        batch: Batch,
        buffer_of: Callable[[Access, int], Array],
        state: DeviceState,
        when: int = 0,
    ) -> None:
        """`buffer_of` also gets the slot of the ring. It acts only on systems whose status is `when`."""
        self._plan, self._batch, self._buffer, self._state, self._when = (
            plan,
            batch,
            buffer_of,
            state,
            float(when),
        )
        self._backend = backend = state.backend
        self._in_half = any(
            access.buffer.storage == "half" for sweep in plan.sweeps for access in sweep.fields
        )
        self._partials = {}
        for sweep in plan.sweeps:
            if sweep.sums:
                tiles = _sites(sweep).sum_tiles
                buffer = backend.allocate(8 * batch.systems * sweep.sums * tiles)
                backend.zero(buffer)
                self._partials[sweep] = Partials(buffer, tiles)
        # Every rank adds all the ranks' shares of a sum in the same order, so all decide alike.
        self._gathers = {
            reduction: transport.gather(8 * batch.systems * len(reduction.terms))
            for reduction in plan.reductions
            if reduction.terms and (transport := _sites(reduction.terms[0][0]).transport)
        }

    def launches(self, slot: int = 0, seen: Array = None) -> list[Task]:
        """One run, with the ring at `slot`. The new status of each system is also written to `seen`."""
        return [task for stage in self.stages(slot, seen) for task in stage]

    def stages(self, slot: int = 0, seen: Array = None) -> Iterator[list[Task]]:
        """The same, as the tasks up to and including each sweep, and then those after the last one."""
        plan = self._plan
        halves = [(reduction, *self._reduce(reduction, slot, seen)) for reduction in plan.reductions]
        for index in range(len(plan.sweeps) + 1):
            tasks = []
            for reduction, start, finish in halves:
                tasks += start if reduction.after + 1 == index else []
                tasks += finish if reduction.before == index else []
            if index < len(plan.sweeps):
                # Going back and forth starts each kernel on the sites that the last one left in the cache.
                backwards = (slot * len(plan.sweeps) + index) % 2 == 1
                sends = [
                    task
                    for reduction, gather in self._gathers.items()
                    if reduction.after < index < reduction.before
                    for task in gather.meanwhile
                ]
                tasks += self._sweep(plan.sweeps[index], slot, backwards, sends)
            yield tasks

    @cached_property
    def _side(self) -> SideQueue:
        return self._backend.side_queue()

    def _sweep(self, sweep: Sweep, slot: int, backwards: bool, meanwhile: Sequence[Task]) -> list[Task]:
        batch, slots, stencil = self._batch, self._state.layout.slots, sweep.stencil
        inputs, fields = (
            [self._buffer(access, slot) for access in each] for each in (sweep.inputs, sweep.fields)
        )
        if sweep.launcher is not None:
            return sweep.launcher(inputs, fields[0], batch)
        storages = [access.buffer.storage for access in sweep.fields]
        in_double = "double" in (stencil and stencil.storage, *storages)
        # Beside staged hops, those in double take one source at a time too: few need an update at once.
        per_thread = 1 if stencil and self._in_half and batch.is_staged("half") else batch.per_thread
        constants: dict[str, int | str] = {
            "COLUMNS": per_thread,
            "FLAVOURS": batch.flavours,
            "R": "double" if in_double else "float",
            "SEVERAL_SITES": not in_double,
            **{f"F{number}": STORAGE_TYPES[storage] for number, storage in enumerate(storages)},
        }
        arguments = {
            **{f"f{number}": buffer for number, buffer in enumerate(fields)},
            "padded": _sites(sweep).padded,
            "state": self._state.buffer,
            "state_size": self._state.size,
            "gate": slots["last_reduction_ran" if sweep.follows_last_reduction else "status"],
            "when": 1.0 if sweep.follows_last_reduction else self._when,
            "factors": sweep.factor_slots or (0,),
            "constants": sweep.constants or (0.0,),
        }
        options = {
            "groups": batch.columns // per_thread,
            "staging_warps": batch.staging_warps if stencil and batch.is_staged(stencil.storage) else 0,
            "sums": sweep.sums * per_thread // batch.flavours,
            "backwards": backwards,
        }
        name = stencil.name if stencil else "combine"
        kernel = SiteKernel(name, sweep.text, constants, arguments, options, self._partials.get(sweep))
        return [stencil.launch(kernel, inputs[0], meanwhile) if stencil else kernel.on(_sites(sweep))]

    def _reduce(self, reduction: Reduction, slot: int, seen: Array) -> tuple[list[Task], list[Task]]:
        """The tasks that start a reduction once its sums are made, and those that finish it."""
        backend, systems = self._backend, self._batch.systems
        sites = _sites(reduction.terms[0][0]) if reduction.terms else None
        tiles = sites.sum_tiles if sites else 0
        terms: dict[str, Any] = {
            "lists": tuple(
                self._partials[sweep].buffer[8 * place * tiles :] for sweep, place in reduction.terms
            )
            or (None,),
            "system_strides": tuple(sweep.sums * tiles for sweep, _ in reduction.terms) or (0,),
            "terms": tiles,
            "term_stride": 1,
        }
        start: list[Task] = []
        wait: list[Task] = []
        if gather := self._gathers.get(reduction):
            share = backend.scalar_kernel(
                kernels.read("rank_sums.cu"), terms | {"shares": gather.share}, systems, tiles
            )
            start, wait, count = [share, *gather.start], [*gather.finish], len(reduction.terms)
            terms = {
                "lists": tuple(gather.shares[8 * place :] for place in range(count)),
                "system_strides": (count,) * count,
                "terms": gather.shares.size // gather.share.size,
                "term_stride": systems * count,
            }
        own = {
            "state": self._state.buffer,
            "state_size": self._state.size,
            "when": self._when,
            "slot": slot,
            "seen": seen,
        }
        finish = backend.scalar_kernel(reduction.text, terms | own, systems, terms["terms"])
        # The last reduction changes the status, which the sweeps in between would read.
        has_slack = reduction.after + 1 < reduction.before and reduction is not self._plan.reductions[-1]
        if has_slack and sites and (sites.transport is None or sites.transport.gathers_beside):
            return [_Beside(self._side, Together([*start, *wait, finish]))], [self._side.join]
        return start, [*wait, finish]
