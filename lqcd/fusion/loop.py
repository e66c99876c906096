"""A method's cycles on the lattice: PERIOD steps, the deferred updates of x, and a reliable update.

The device decides everything. A step or an update that is not due costs only its launches, so the result
does not depend on how far the host runs ahead.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from lqcd.device.backend import Task, prepare
from lqcd.device.kernels import STORAGE_TYPES
from lqcd.fields.batch import Batch
from lqcd.fields.domain import Field
from lqcd.fusion.device_state import DeviceState
from lqcd.fusion.plan import Plan, make_plan
from lqcd.fusion.program import Program
from lqcd.fusion.scalar_text import StateLayout
from lqcd.fusion.trace import TracedState
from lqcd.wilson.operators import Normal
from lqcd.wilson.stencil import Stencil
from solvers.system import PERIOD, Method, Snapshot, Status

RING_DEPTH = {"half": 16, "single": 8, "double": 4}
"""Steps between two updates of x. Each divides PERIOD, and the rings take about the same memory."""

# Short solves would only wait for a cycle that they do not need, so the host runs ahead after this many.
CYCLES_BEFORE_RUNNING_AHEAD = 4


@dataclass(frozen=True)
class MethodPlans:
    layout: StateLayout
    step: Plan
    update: Plan

    def slots(self, name: str, storage: str) -> int:
        return RING_DEPTH[storage] + 1 if name == self.step.ring else 1


@cache
def plan_method(method: Method, shifted: bool) -> MethodPlans:
    layout = StateLayout(method.scalars, 3 * method.shift_count or 1)
    vectors = {"b": True, "x": True} | dict.fromkeys(method.vectors, False)

    def operator(s: TracedState, exact: bool) -> Normal:
        return Normal(exact, s.shift if shifted else None)

    return MethodPlans(
        layout,
        make_plan(lambda s: method.step(operator(s, False), s), vectors, layout, defers=True),
        make_plan(lambda s: method.update(operator(s, False), operator(s, True), s), vectors, layout),
    )


class Loop:
    """`fields` has b, x, the method's vectors and, with shifts, their directions."""

    def __init__(
        self,
        method: Method,
        plans: MethodPlans,
        stencil: Stencil,
        batch: Batch,
        storage: str,
        fields: Mapping[str, Field],
        temporary: Callable[[str, int], Field],
    ) -> None:
        self._domain = domain = stencil.domain
        backend, depth = domain.backend, RING_DEPTH[storage]
        self._state = DeviceState(
            backend, plans.layout, max(plans.step.state_size, plans.update.state_size), batch.systems
        )
        self._cleared = [fields[name].slot(0) for name in method.vectors]
        self._cleared += [fields["directions"].buffer] if method.shift_count else []
        step, update = (
            Program(plan, stencil, batch, storage, fields, temporary, self._state, when)
            for plan, when in ((plans.step, Status.ITERATING), (plans.update, Status.UPDATE_DUE))
        )
        # MPI calls cannot be part of a graph, so on a split lattice the host issues each step.
        replays = backend.asynchronous and not domain.is_split and not backend.debug
        self._seen = backend.allocate_visible(8 * depth * batch.systems).view(np.float64).reshape(depth, -1)
        self._steps = [step.tasks(slot, None if replays else self._seen[slot]) for slot in range(depth)]
        self._update = update.tasks()
        self._flush = self._flush_tasks(plans, batch, storage, fields, method.shift_count)
        run = [*itertools.chain(*self._steps), *self._flush]
        prepare([*run, *self._update])
        self._graph = backend.record(run * (PERIOD // depth) + self._update) if replays else None
        if self._graph is not None:  # an idle run loads its kernels
            self._state.write([{"status": Status.CONVERGED}] * batch.systems)
            self._graph()

    def cycles(self, start: Sequence[Mapping[str, float]]) -> Iterator[list[Snapshot]]:
        for buffer in self._cleared:
            self._domain.backend.zero(buffer)
        self._state.write(start)
        _run(self._update)
        yield self._state.request()()
        cycle = self._graph or self._issue_cycle
        for _ in range(CYCLES_BEFORE_RUNNING_AHEAD) if self._graph else itertools.count():
            cycle()
            yield self._state.request()()
        cycle()
        waiting = self._state.request()
        while True:
            cycle()
            previous, waiting = waiting, self._state.request()
            yield previous()

    def _issue_cycle(self) -> None:
        backend = self._domain.backend
        # By the time a GPU's halos have been exchanged for one step, it has finished the step before.
        lag = backend.asynchronous and not backend.debug
        for _ in range(PERIOD // len(self._steps)):
            for slot, step in enumerate(self._steps):
                _run(step)
                if slot >= lag and Status.ITERATING not in self._seen[slot - lag].tolist():
                    break
            _run(self._flush)
            backend.synchronise()
            statuses = self._seen[slot].tolist()
            if Status.ITERATING not in statuses:
                break
        if Status.UPDATE_DUE in statuses:
            _run(self._update)

    def _flush_tasks(
        self, plans: MethodPlans, batch: Batch, storage: str, fields: Mapping[str, Field], shifts: int
    ) -> list[Task]:
        if plans.step.ring is None:
            return []
        domain, ring = self._domain, fields[plans.step.ring]
        constants: dict[str, int | str] = {"Store": STORAGE_TYPES[storage], "FLAVOURS": batch.flavours}
        arguments = {
            "ring": ring.buffer,
            "padded": domain.padded,
            "state": self._state.buffer,
            "state_size": self._state.size,
            "pending": plans.layout.slots["pending"],
        }
        accumulated = arguments | {
            "ring": ring.buffer[plans.step.ring_offset * ring.slot_bytes :],
            "x": fields["x"].buffer,
            "directions": fields["directions"].buffer if shifts else None,
            "weights": plans.layout.weights,
            "columns": batch.columns,
        }
        kernel, groups = domain.backend.site_kernel, batch.columns * max(1, shifts)
        return [
            kernel(
                "accumulate",
                accumulated,
                domain.sites,
                constants=constants | {"SHIFTS": shifts > 0},
                groups=groups,
                resident_blocks=4,
            ),
            kernel("rewind_ring", arguments, domain.sites, constants=constants, groups=batch.columns),
        ]


def _run(tasks: Sequence[Task]) -> None:
    for task in tasks:
        task()
