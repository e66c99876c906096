"""A method's cycles on the lattice: PERIOD steps, the deferred updates of x, and a reliable update.

The device decides everything. A step or an update that is not due costs only its launches, so the result
does not depend on how far the host runs ahead.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lqcd.device.backend import Array, Task, prepare, run
from lqcd.device.kernels import STORAGE_TYPES, site_bytes
from lqcd.fields.batch import Batch
from lqcd.fields.sites import Sites
from lqcd.fusion.device_state import DeviceState
from lqcd.fusion.plan import Plan, make_plan
from lqcd.fusion.program import Program
from lqcd.fusion.scalar_text import StateLayout
from lqcd.fusion.scalars import TraceError
from lqcd.fusion.site_text import Access
from lqcd.fusion.traced_state import Assignments, TracedState
from lqcd.fusion.traffic import Traffic, count_bytes
from solvers.spaces import Operator
from solvers.system import PERIOD, Method, Snapshot, Status

RING_DEPTH = {"half": 16, "single": 8, "double": 4}
"""Steps between two updates of x. Each divides PERIOD, and the rings take about the same memory."""

# Short solves would only wait for a cycle that they do not need, so the host runs ahead after this many.
CYCLES_BEFORE_RUNNING_AHEAD = 4


@dataclass(frozen=True)
class Field:
    """Vectors at a fixed address, in equal slots."""

    buffer: Array
    slot_bytes: int

    def slot(self, index: int) -> Array:
        return self.buffer[index * self.slot_bytes : (index + 1) * self.slot_bytes]


@dataclass(frozen=True)
class MethodPlans:
    layout: StateLayout
    storage: str
    solution_storage: str
    """Of b and x. It is double, unless the space has no such vectors."""
    step: Plan
    update: Plan
    ring: str | None
    """The vector whose past values are kept for the deferred updates of x."""
    ring_offset: int

    def slots(self, name: str) -> int:
        return RING_DEPTH[self.storage] + 1 if name == self.ring else 1


def plan_method(
    method: Method, A: Operator, storage: str, count: int = 1, shifted: bool = False
) -> MethodPlans:
    layout = StateLayout(method.scalars, 3 * method.shift_count or 1)
    storage, best = A.space.stored_as(storage), A.space.stored_as("double")
    storages = {"b": best, "x": best} | dict.fromkeys(method.vectors, storage)
    step, update = (Assignments(A.space, count, storages, layout, defers) for defers in (True, False))

    def operator(done: Assignments, at: str) -> Operator:
        return A.at(at).shifted(done.scalars["shift"]) if shifted else A.at(at)

    method.step(operator(step, storage), TracedState(step))
    method.update(operator(update, storage), operator(update, "double"), TracedState(update))
    plans = [make_plan(done.trace, done.commit(), layout) for done in (step, update)]
    ring, offset = step.ring()
    if ring and any(access.buffer.name == "x" for sweep in plans[0].sweeps for access in sweep.fields):
        raise TraceError("a step may only add to x, once: its value is not known until the next update")
    return MethodPlans(layout, storage, best, plans[0], plans[1], ring, offset)


class Loop:
    """`fields` has b, x, the method's vectors, the plans' temporaries and, with shifts, their directions."""

    def __init__(
        self, method: Method, plans: MethodPlans, domain: Sites, batch: Batch, fields: Mapping[Any, Field]
    ) -> None:
        self._domain, self._applications = domain, (plans.step.applications, plans.update.applications)
        self._plans, self._batch, self._shifts = plans, batch, method.shift_count
        self._traffic = [Traffic.of(plan, batch) for plan in (plans.step, plans.update)]
        backend, depth = domain.backend, RING_DEPTH[plans.storage]
        self._state = DeviceState(
            backend, plans.layout, max(plans.step.state_size, plans.update.state_size), batch.systems
        )
        self._cleared = [fields[name].slot(0) for name in method.vectors]
        self._cleared += [fields["directions"].buffer] if method.shift_count else []

        def program(plan: Plan, when: Status, ring: str | None) -> Program:
            def buffer_of(access: Access, slot: int) -> Array:
                field = fields[plan.temporaries.get(access.buffer, access.buffer.name)]
                return field.slot(slot + access.renewed if access.buffer.name == ring else 0)

            return Program(plan, batch, buffer_of, self._state, when)

        step = program(plans.step, Status.ITERATING, plans.ring)
        update = program(plans.update, Status.UPDATE_DUE, None)
        replays = backend.has_graphs and not domain.needs_host and not backend.debug
        self._seen = backend.allocate_visible(8 * depth * batch.systems).view(np.float64).reshape(depth, -1)
        self._steps = [step.launches(slot, None if replays else self._seen[slot]) for slot in range(depth)]
        self._update = update.launches()
        self._flush = self._flush_tasks(plans, batch, fields, method.shift_count)
        ring_turn = [*itertools.chain(*self._steps), *self._flush]
        prepare([*ring_turn, *self._update])
        cycle: Sequence[Task] = ring_turn * (PERIOD // depth) + self._update
        cycle = domain.transport.recordable(cycle) if domain.transport else cycle
        self._graph = backend.record(cycle) if replays else None
        if self._graph is not None:  # an idle run loads its kernels
            self._state.write([{"status": Status.CONVERGED}] * batch.systems)
            self._graph()

    def cycles(self, start: Sequence[Mapping[str, float]]) -> Iterator[list[Snapshot]]:
        for states in self._run(start):
            if all(state["status"] >= Status.CONVERGED for state in states):
                count_bytes(self._bytes_moved(states))
            yield states

    def _bytes_moved(self, ends: Sequence[Snapshot]) -> int:
        """The count follows from the final states, since a kernel that is not due moves nothing."""
        steps, updates = ([int(end[name]) for end in ends] for name in ("iterations", "updates"))
        moved = sum(
            sum(times) * each.vectors + max(times) * each.matrices
            for times, each in zip((steps, updates), self._traffic, strict=True)
        )
        if self._plans.ring is None:
            return moved
        # Each turn of the ring reads all of it and copies one slot. It reads and writes every solution that
        # is still moving, and with shifts that solution's direction too. The first shift never rests.
        storage, solution_steps = self._plans.storage, sum(steps)
        solution_steps += sum(int(ends[0][f"iterations_{k}"]) for k in range(1, self._shifts))
        depth, working = RING_DEPTH[storage], site_bytes(storage)
        each_solution = 2 * site_bytes(self._plans.solution_storage) + 2 * working * bool(self._shifts)
        each_site = sum(steps) * (depth + 2) * working + solution_steps * each_solution
        return moved + each_site * self._batch.flavours * self._domain.padded // depth

    def _run(self, start: Sequence[Mapping[str, float]]) -> Iterator[list[Snapshot]]:
        for buffer in self._cleared:
            self._domain.backend.zero(buffer)
        self._state.write(start)
        if self._domain.backend.rehearsal:
            yield [
                {**state, "status": Status.CONVERGED, "iterations": 0} for state in self._state.request()()
            ]
        run(self._update)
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

    def applications(self, ends: Sequence[Snapshot]) -> Counter[int]:
        total: Counter[int] = Counter()
        for name, each_time in zip(("iterations", "updates"), self._applications, strict=True):
            times = int(sum(end[name] for end in ends))
            total.update({level: times * count for level, count in each_time.items()})
        return total

    def _issue_cycle(self) -> None:
        backend = self._domain.backend
        # A GPU reports each step late. Once it has exchanged halos for one, it has finished the one before.
        lag = 0 if backend.debug or not backend.asynchronous else 1 if self._domain.needs_host else PERIOD
        for _ in range(PERIOD // len(self._steps)):
            for slot, step in enumerate(self._steps):
                run(step)
                if slot >= lag and Status.ITERATING not in self._seen[slot - lag].tolist():
                    break
            run(self._flush)
            backend.synchronise()
            statuses = self._seen[slot].tolist()
            if Status.ITERATING not in statuses:
                break
        if Status.UPDATE_DUE in statuses:
            run(self._update)

    def _flush_tasks(
        self, plans: MethodPlans, batch: Batch, fields: Mapping[Any, Field], shifts: int
    ) -> list[Task]:
        if plans.ring is None:
            return []
        domain, ring = self._domain, fields[plans.ring]
        constants: dict[str, int | str] = {"Store": STORAGE_TYPES[plans.storage], "FLAVOURS": batch.flavours}
        arguments = {
            "ring": ring.buffer,
            "padded": domain.padded,
            "state": self._state.buffer,
            "state_size": self._state.size,
            "pending": plans.layout.slots["pending_steps"],
        }
        accumulated = arguments | {
            "ring": ring.buffer[plans.ring_offset * ring.slot_bytes :],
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
                constants=constants
                | {"SHIFTS": shifts > 0, "Solution": STORAGE_TYPES[plans.solution_storage]},
                groups=groups,
                resident_blocks=4,
            ),
            kernel("rewind_ring", arguments, domain.sites, constants=constants, groups=batch.columns),
        ]
