"""The fields and graphs of the methods that decide on the device: the lattice's `solvers.system.System`.

A workspace is kept between solves, since a graph knows its addresses. Each solve sets all that it reads.
"""

import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lqcd.device.backend import Array
from lqcd.fusion.field_space import FieldSpace
from lqcd.fusion.loop import Field, Loop, plan_method
from solvers.spaces import Operator, Vector
from solvers.system import Method, Snapshot, Status


class Workspace:
    def __init__(self, space: FieldSpace, sources: int, shifts: int) -> None:
        self.space, self.batch, self.shifts = space, space.batch(sources), shifts
        self._fields: dict[tuple[Any, str, int], Field] = {}
        self._loops: dict[tuple[Method, Operator, str], Loop] = {}
        self._user: weakref.ref[_System] | None = None
        self._lent: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def is_in_use(self) -> bool:
        return self._user is not None and self._user() is not None

    def field(self, name: object, storage: str = "double", slots: int = 1) -> Field:
        key = (name, storage, slots)
        if key not in self._fields:
            size = self.batch.systems * self.space.source_bytes(storage)
            with self.space.setting_up():
                self._fields[key] = Field(self.space.backend.allocate(slots * size), size)
        return self._fields[key]

    @property
    def solutions(self) -> Field:
        return self.field("solutions", slots=self.shifts) if self.shifts else self.field("x")

    def system(self, A: Operator, b: Any, guess: Any) -> "_System":
        backend = self.space.backend
        for vector in list(self._lent):  # whoever still holds a solution gets a copy now
            held, vector.buffer = vector.buffer, backend.allocate(vector.buffer.size)
            backend.copy(vector.buffer, held)
        self._lent.clear()
        backend.copy(self.field("b").buffer, b.at("double").buffer)
        if guess is None:
            backend.zero(self.solutions.buffer)
        else:
            backend.copy(self.solutions.buffer, guess.at("double").buffer)
        self._user = weakref.ref(system := _System(self, A))
        return system

    def lend(self, buffer: Array) -> Vector:
        """Hand out a solution in place. It is copied only if someone still holds it at the next solve."""
        self._lent.add(vector := self.space.wrap(buffer, self.batch.sources, "double"))
        return vector

    def loop(self, method: Method, A: Operator, storage: str) -> Loop:
        key = (method, A, storage)
        if key not in self._loops:
            with self.space.setting_up():
                if self.shifts and storage != "single":
                    self._forget("double" if storage == "half" else "half")
                plans = plan_method(method, A, storage, self.batch.sources, self.shifts > 0)
                fields: dict[object, Field] = {
                    "b": self.field("b"),
                    "x": self.solutions if method.shift_count else self.field("x"),
                }
                taken: Counter[int] = Counter()
                for name in method.vectors:  # methods share their vectors by size, not by name
                    slots = plans.slots(name)
                    fields[name] = self.field(("vector", taken[slots]), storage, slots)
                    taken[slots] += 1
                if method.shift_count:
                    fields["directions"] = self.field("directions", storage, method.shift_count)
                for buffer in (*plans.step.temporaries.values(), *plans.update.temporaries.values()):
                    fields[buffer] = self.field(("temporary", buffer.name), buffer.storage)
                self._loops[key] = Loop(method, plans, self.space.sites, self.batch, fields)
        return self._loops[key]

    def _forget(self, storage: str) -> None:
        """A refinement that goes on in double takes the memory of that in half, so the peak hardly rises."""
        self._loops = {key: loop for key, loop in self._loops.items() if key[2] != storage}
        for name, held_in, slots in list(self._fields):
            if name[0] == "vector" and held_in == storage:
                del self._fields[name, held_in, slots]


class _System:
    def __init__(self, workspace: Workspace, A: Operator) -> None:
        self._workspace, self._A = workspace, A

    def cycles(
        self,
        method: Method,
        storage: str,
        start: Sequence[Mapping[str, float]],
        shift: float,
        solution: int | None,
    ) -> Iterator[Sequence[Snapshot]]:
        workspace, backend = self._workspace, self._workspace.space.backend
        loop = workspace.loop(method, self._A, storage)
        filler = [{"status": Status.CONVERGED}] * (workspace.batch.systems - len(start))
        if solution is not None:  # the graph knows one address for x
            backend.copy(workspace.field("x").buffer, workspace.solutions.slot(solution))
        for states in loop.cycles([*({**scalars, "shift": shift} for scalars in start), *filler]):
            if all(state["status"] >= Status.CONVERGED for state in states):
                workspace.space.applications += loop.applications(states)
                if solution is not None:
                    backend.copy(workspace.solutions.slot(solution), workspace.field("x").buffer)
            yield states[: len(start)]

    def solutions(self) -> list[Vector]:
        workspace = self._workspace
        workspace._user = None
        return [workspace.lend(workspace.solutions.slot(k)) for k in range(workspace.shifts or 1)]
