"""The fields and graphs of the methods that decide on the device: the lattice's `solvers.system.System`.

A graph knows the addresses of its fields, so their memory is kept between solves. Each solve sets all that it
reads. Operators that solve one at a time can therefore share that memory, and still keep their graphs.
"""

import itertools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lqcd.device.backend import Array
from lqcd.fusion.field_space import FieldSpace
from lqcd.fusion.loop import Field, Loop, plan_method
from solvers.spaces import Operator, Vector
from solvers.system import Method, Snapshot, Status


class Workspace:
    """Two regions of memory, each as large as the largest need so far, and the loops that run in them.

    One region holds a solve's source and solutions. The other holds the work vectors of whichever loop is
    running, so the refinement of a shift takes the memory of the multi-shift pass before it.
    """

    def __init__(self) -> None:
        self.latest_shape: tuple[int, int] | None = None
        """The numbers of sources and shifts of the latest solve."""
        self._regions: dict[str, Array] = {}
        self._loops: dict[object, Loop] = {}
        self._user: weakref.ref[_System] | None = None
        self._lent: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def is_in_use(self) -> bool:
        return self._user is not None and self._user() is not None

    def forget_loops(self) -> None:
        """Let go of the graphs, and with them of the operators that they apply."""
        self._loops = {}

    def system(self, space: FieldSpace, A: Operator, b: Any, guess: Any, shifts: int) -> "_System":
        backend = space.backend
        for vector in list(self._lent):  # whoever still holds a solution gets a copy now
            held, vector.buffer = vector.buffer, backend.allocate(vector.buffer.size)
            backend.copy(vector.buffer, held)
            del held
        self._lent.clear()
        system = _System(self, space, A, b.count, shifts)
        backend.copy(system.b.buffer, b.at("double").buffer)
        if guess is None:
            backend.zero(system.all_solutions.buffer)
        else:
            backend.copy(system.all_solutions.buffer, guess.at("double").buffer)
        self._user, self.latest_shape = weakref.ref(system), (b.count, shifts)
        return system

    def fields(self, region: str, space: FieldSpace, shapes: Sequence[tuple[int, int]]) -> list[Field]:
        """Divide a region into fields. Each shape gives a field's slots, and the bytes of one slot."""
        bounds = [0, *itertools.accumulate(slots * size for slots, size in shapes)]
        if region not in self._regions or self._regions[region].size < bounds[-1]:
            with space.setting_up():
                self.forget_loops()
                if self._regions.pop(region, None) is not None:
                    space.backend.release_cached_memory()  # or small arrays would come to pin its block
                self._regions[region] = space.backend.allocate(bounds[-1])
        pieces = (self._regions[region][start:end] for start, end in itertools.pairwise(bounds))
        return [Field(piece, size) for piece, (_, size) in zip(pieces, shapes, strict=True)]

    def lend(self, solutions: list[Vector]) -> list[Vector]:
        """End a solve. Its solutions are copied only if someone still holds them at the next one."""
        self._user = None
        self._lent.update(solutions)
        return solutions

    def loop(self, system: "_System", method: Method, storage: str) -> Loop:
        key = (method, system.A, storage, system.batch.sources, system.shifts)
        if key not in self._loops:
            with system.space.setting_up():
                loop = system.new_loop(method, storage)
            self._loops[key] = loop
        return self._loops[key]


class _System:
    def __init__(
        self, workspace: Workspace, space: FieldSpace, A: Operator, sources: int, shifts: int
    ) -> None:
        self._workspace, self.space, self.A = workspace, space, A
        self.batch, self.shifts = space.batch(sources), shifts
        shapes = [self._shape("double", slots) for slots in (1, 1, shifts)]
        self.b, self._x, shifted = workspace.fields("system", space, shapes)
        self.all_solutions = shifted if shifts else self._x

    def cycles(
        self,
        method: Method,
        storage: str,
        start: Sequence[Mapping[str, float]],
        shift: float,
        solution: int | None,
    ) -> Iterator[Sequence[Snapshot]]:
        backend, loop = self.space.backend, self._workspace.loop(self, method, storage)
        filler = [{"status": Status.CONVERGED}] * (self.batch.systems - len(start))
        if solution is not None:  # the graph knows one address for x
            backend.copy(self._x.buffer, self.all_solutions.slot(solution))
        for states in loop.cycles([*({**scalars, "shift": shift} for scalars in start), *filler]):
            if all(state["status"] >= Status.CONVERGED for state in states):
                self.space.applications += loop.applications(states)
                if solution is not None:
                    backend.copy(self.all_solutions.slot(solution), self._x.buffer)
            yield states[: len(start)]

    def solutions(self) -> list[Vector]:
        buffers = (self.all_solutions.slot(k) for k in range(self.shifts or 1))
        storage = self.space.stored_as("double")
        return self._workspace.lend([self.space.wrap(each, self.batch.sources, storage) for each in buffers])

    def new_loop(self, method: Method, storage: str) -> Loop:
        plans = plan_method(method, self.A, storage, self.batch.sources, self.shifts > 0)
        shapes: dict[object, tuple[int, int]] = {
            name: self._shape(storage, plans.slots(name)) for name in method.vectors
        }
        if method.shift_count:
            shapes["directions"] = self._shape(storage, method.shift_count)
        for buffer in (*plans.step.temporaries.values(), *plans.update.temporaries.values()):
            shapes[buffer] = self._shape(buffer.storage, 1)
        work = self._workspace.fields("work", self.space, list(shapes.values()))
        fields = dict(zip(shapes, work, strict=True))
        fields |= {"b": self.b, "x": self.all_solutions if method.shift_count else self._x}
        return Loop(method, plans, self.space.sites, self.batch, fields)

    def _shape(self, storage: str, slots: int) -> tuple[int, int]:
        return slots, self.batch.systems * self.space.source_bytes(self.space.stored_as(storage))
