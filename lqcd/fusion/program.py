"""A plan bound to fields, a precision and an operator: the launches that carry it out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lqcd.device import kernels
from lqcd.device.backend import Array, Backend, Launch, Partials, SideQueue, Task
from lqcd.device.kernels import STORAGE_TYPES
from lqcd.fields.batch import Batch
from lqcd.fields.domain import Field
from lqcd.fusion.device_state import DeviceState
from lqcd.fusion.plan import Plan, Reduction, Sweep
from lqcd.fusion.site_text import Access
from lqcd.wilson.stencil import SiteKernel, Stencil


class _GlobalSum:
    """A reduction over ranks. Every rank adds all the shares in the same order, so all decide alike."""

    def __init__(self, backend: Backend, comm: Any, count: int) -> None:
        self._backend, self._comm = backend, comm
        self.share = backend.allocate_visible(8 * count).view(np.float64)
        self.shares = backend.allocate_visible(8 * count * comm.Get_size()).view(np.float64)
        self._request: Any = None

    def mark(self) -> None:
        """The kernel that writes this rank's share has just been enqueued."""
        self._await_share, self._request = self._backend.mark(), None

    def send(self) -> None:
        """Best called once the device has other work, since it waits for the share."""
        if self._request is None:
            self._await_share()
            self._request = self._comm.Iallgather(self.share, self.shares)

    def wait(self) -> None:
        self.send()
        self._request.Wait()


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
        stencil: Stencil,
        batch: Batch,
        working: str,
        fields: Mapping[str, Field],
        temporary: Callable[[str, int], Field],
        state: DeviceState,
        when: int = 0,
    ) -> None:
        """It does nothing for a system whose status is not `when`."""
        self._plan, self._stencil, self._batch, self._working = plan, stencil, batch, working
        self._fields, self._temporary, self._state, self._when = fields, temporary, state, float(when)
        self._domain = domain = stencil.domain
        self._partials = {}
        for sweep in plan.sweeps:
            if sweep.sums:
                buffer = domain.backend.allocate(8 * batch.systems * sweep.sums * domain.sum_tiles)
                domain.backend.zero(buffer)
                self._partials[sweep] = Partials(buffer, domain.sum_tiles)
        comm = domain.lattice.world.comm
        self._global_sums = {
            reduction: _GlobalSum(domain.backend, comm, batch.systems * len(reduction.terms))
            for reduction in plan.reductions
            if reduction.terms and domain.is_split and comm is not None
        }

    def tasks(self, slot: int = 0, seen: Array = None) -> list[Task]:
        """One run, with the ring at `slot`. The new status of each system is also written to `seen`."""
        plan, tasks = self._plan, []
        halves = [(reduction, *self._reduce(reduction, slot, seen)) for reduction in plan.reductions]
        for index in range(len(plan.sweeps) + 1):
            for reduction, start, finish in halves:
                tasks += start if reduction.after + 1 == index else []
                tasks += finish if reduction.before == index else []
            if index < len(plan.sweeps):
                # Going back and forth starts each kernel on the sites that the last one left in the cache.
                backwards = (slot * len(plan.sweeps) + index) % 2 == 1
                sends = [
                    total.send
                    for reduction, total in self._global_sums.items()
                    if reduction.after < index < reduction.before
                ]
                tasks.append(self._sweep(plan.sweeps[index], slot, backwards, sends))
        return tasks

    @cached_property
    def _side(self) -> SideQueue:
        return self._domain.backend.side_queue()

    def _storage(self, exact: bool) -> str:
        return "double" if exact else self._working

    def _buffer(self, access: Access, slot: int) -> Array:
        home = access.home
        if isinstance(home.name, int):
            number = self._plan.temporaries[home]
            if not home.exact and self._working == "double":  # both kinds then draw on the same buffers
                number += len({n for other, n in self._plan.temporaries.items() if other.exact})
            return self._temporary(self._storage(home.exact), number).slot(0)
        return self._fields[home.name].slot(slot + access.renewed if home.name == self._plan.ring else 0)

    def _sweep(self, sweep: Sweep, slot: int, backwards: bool, meanwhile: Sequence[Task]) -> Launch:
        batch, slots = self._batch, self._state.layout.slots
        storages = [self._storage(access.home.exact) for access in sweep.fields]
        hop_storage = self._storage(sweep.hop is not None and sweep.hop.exact)
        in_double = "double" in (hop_storage, *storages)
        can_stage = sweep.hop is not None and self._domain.backend.stages_batches
        staged = can_stage and batch.is_staged(hop_storage)
        # Its hops in double take one source at a time too, since few are due for an update at once.
        per_thread = 1 if can_stage and batch.is_staged(self._working) else batch.per_thread
        constants: dict[str, int | str] = {
            "COLUMNS": per_thread,
            "FLAVOURS": batch.flavours,
            "R": "double" if in_double else "float",
            "SEVERAL_SITES": not in_double,
            **{f"F{number}": STORAGE_TYPES[storage] for number, storage in enumerate(storages)},
        }
        arguments = {
            **{f"f{number}": self._buffer(access, slot) for number, access in enumerate(sweep.fields)},
            "padded": self._domain.padded,
            "state": self._state.buffer,
            "state_size": self._state.size,
            "gate": slots["latch" if sweep.latched else "status"],
            "when": 1.0 if sweep.latched else self._when,
            "factors": sweep.factor_slots or (0,),
        }
        options = {
            "groups": batch.columns // per_thread,
            "staging_warps": batch.staging_warps if staged else 0,
            "sums": sweep.sums * per_thread // batch.flavours,
            "backwards": backwards,
        }
        name = f"hop_{sweep.hop.kind}" if sweep.hop else "combine"
        kernel = SiteKernel(name, sweep.text, constants, arguments, options, self._partials.get(sweep))
        if sweep.hop is None:
            return kernel.on(self._domain)
        assert sweep.neighbours is not None
        neighbours = self._buffer(sweep.neighbours, slot)
        return self._stencil.launch(kernel, sweep.hop, hop_storage, neighbours, meanwhile)

    def _reduce(self, reduction: Reduction, slot: int, seen: Array) -> tuple[list[Task], list[Task]]:
        """What to do once its sums are made, and once its scalars are needed."""
        backend, tiles, systems = self._domain.backend, self._domain.sum_tiles, self._batch.systems
        terms: dict[str, Any] = {
            "lists": tuple(
                self._partials[sweep].buffer[8 * place * tiles :] for sweep, place in reduction.terms
            )
            or (None,),
            "system_strides": tuple(sweep.sums * tiles for sweep, _ in reduction.terms) or (0,),
            "terms": tiles if reduction.terms else 0,
            "term_stride": 1,
        }
        start: list[Task] = []
        wait: list[Task] = []
        if total := self._global_sums.get(reduction):
            share = backend.scalar_kernel(
                kernels.read("rank_sums.cu"), terms | {"shares": total.share}, systems, tiles
            )
            start, wait, count = [share, total.mark], [total.wait], len(reduction.terms)
            terms = {
                "lists": tuple(total.shares[place:] for place in range(count)),
                "system_strides": (count,) * count,
                "terms": self._domain.lattice.world.size,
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
        if has_slack and not self._domain.is_split:
            return [_Beside(self._side, finish)], [self._side.join]
        return start, [*wait, finish]
