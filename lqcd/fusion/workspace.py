"""The fields and compiled programs with which one operator solves: the lattice's `solvers.system.System`.

A workspace is kept between solves for its memory and its graphs. Each solve sets all that it reads.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property

from lqcd.device.backend import Task, prepare
from lqcd.fields.batch import Batch
from lqcd.fields.domain import Field
from lqcd.fields.transfer import Transfer
from lqcd.fusion.device_state import DeviceState
from lqcd.fusion.loop import Loop, plan_method
from lqcd.fusion.plan import Plan, make_plan
from lqcd.fusion.program import Program
from lqcd.fusion.scalar_text import StateLayout
from lqcd.fusion.trace import TracedState
from lqcd.wilson.stencil import Stencil
from solvers.system import Method, Snapshot, Status

Function = Callable[[TracedState], None]

_LAYOUT = StateLayout(("factor", "norm2", "shrunk_norm2", "grown_norm2"))


@cache
def _plan(function: Function, names: tuple[str, ...]) -> Plan:
    return make_plan(function, dict.fromkeys(names, True), _LAYOUT)


class Pool:
    """Fields by name, made when first asked for."""

    def __init__(self, stencil: Stencil, columns: int) -> None:
        self._domain, self._columns = stencil.domain, columns
        self.fields: dict[tuple[object, str, int], Field] = {}

    def __call__(self, name: object, storage: str = "double", slots: int = 1) -> Field:
        key = (name, storage, slots)
        if key not in self.fields:
            self.fields[key] = self._domain.field(storage, self._columns, slots)
        return self.fields[key]

    def temporary(self, storage: str, number: int) -> Field:
        return self(("temporary", number), storage)


class Workspace:
    def __init__(self, stencil: Stencil, sources: int, shifts: int) -> None:
        self.stencil, self.shifts = stencil, shifts
        self.batch = Batch(sources, stencil.couplings.flavours)
        self.backend = stencil.domain.backend
        self.field = Pool(stencil, self.batch.columns)
        self.setup_seconds = 0.0
        """Spent so far on allocating, compiling and capturing."""
        self._loops: dict[tuple[Method, str, bool], Loop] = {}
        self._programs: dict[object, tuple[DeviceState, list[Task]]] = {}

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        self.backend.synchronise()
        start = time.perf_counter()
        yield
        self.backend.synchronise()
        self.setup_seconds += time.perf_counter() - start

    @cached_property
    def transfer(self) -> Transfer:
        with self.setting_up():
            return Transfer(self.stencil.domain, self.field.temporary("double", 0).buffer)

    @property
    def solutions(self) -> Field:
        return self.field("solutions", slots=self.shifts) if self.shifts else self.field("x")

    def run(
        self,
        function: Function,
        names: Mapping[str, str],
        scalars: Sequence[Mapping[str, float]] = (),
        working: str = "double",
    ) -> list[Snapshot]:
        """Run a function of fields in double. `names` says which field each of its vectors is."""
        key = (function, tuple(names.items()), working)
        if key not in self._programs:
            with self.setting_up():
                plan = _plan(function, tuple(names))
                state = DeviceState(self.backend, _LAYOUT, plan.state_size, self.batch.systems)
                fields = {vector: self.field(name) for vector, name in names.items()}
                tasks = Program(
                    plan, self.stencil, self.batch, working, fields, self.field.temporary, state
                ).tasks()
                prepare(tasks)
                self._programs[key] = state, tasks
        state, tasks = self._programs[key]
        state.write(scalars)
        for task in tasks:
            task()
        return state.request()()[: self.batch.sources]

    def cycles(
        self,
        method: Method,
        storage: str,
        start: Sequence[Mapping[str, float]],
        shift: float,
        solution: int | None,
    ) -> Iterator[Sequence[Snapshot]]:
        loop = self.loop(method, storage)
        filler = [{"status": Status.CONVERGED}] * (self.batch.systems - len(start))
        if solution is not None:  # the graph knows one address for x
            self.backend.copy(self.field("x").buffer, self.solutions.slot(solution))
        for states in loop.cycles([*({**scalars, "shift": shift} for scalars in start), *filler]):
            if solution is not None and states[0]["status"] >= Status.CONVERGED:
                self.backend.copy(self.solutions.slot(solution), self.field("x").buffer)
            yield states[: len(start)]

    def loop(self, method: Method, storage: str) -> Loop:
        key = (method, storage, self.shifts > 0)
        if key not in self._loops:
            with self.setting_up():
                plans = plan_method(method, self.shifts > 0)
                fields = {
                    "b": self.field("b"),
                    "x": self.solutions if method.shift_count else self.field("x"),
                }
                taken: Counter[int] = Counter()
                for name in method.vectors:  # methods share their vectors by size, not by name
                    slots = plans.slots(name, storage)
                    fields[name] = self.field(("vector", taken[slots]), storage, slots)
                    taken[slots] += 1
                if method.shift_count:
                    fields["directions"] = self.field("directions", storage, method.shift_count)
                self._loops[key] = Loop(
                    method, plans, self.stencil, self.batch, storage, fields, self.field.temporary
                )
        return self._loops[key]
