"""A fused function, compiled for one kind of arguments. Each call gives it new buffers."""

import numbers
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from lqcd.device.backend import prepare, run
from lqcd.device.kernels import Address
from lqcd.fusion.device_state import DeviceState
from lqcd.fusion.field_space import FieldSpace
from lqcd.fusion.plan import Plan, make_plan
from lqcd.fusion.program import Program
from lqcd.fusion.scalar_text import Commit, StateLayout
from lqcd.fusion.scalars import ComplexSymbol, Stored, Symbol, TraceError, is_complex, symbol
from lqcd.fusion.trace import Buffer, Trace, Value
from lqcd.fusion.traffic import Traffic, count_bytes
from solvers.spaces import Vector

_SCALARS = np.ndarray | numbers.Complex


def is_scalar(argument: Any) -> bool:
    """Integers are not: they are fixed when the function is traced, like operators."""
    return isinstance(argument, _SCALARS) and not isinstance(argument, numbers.Integral)


def signature(argument: Any) -> object:
    """What a compiled function depends on."""
    if isinstance(argument, Vector):
        return argument.space.layout, argument.storage, argument.count
    return ("scalar", np.iscomplexobj(argument)) if is_scalar(argument) else argument


class CompiledCall:
    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], owner: FieldSpace) -> None:
        counts = {argument.count for argument in arguments if isinstance(argument, Vector)}
        if len(counts) > 1:
            raise TraceError(f"stacks of {min(counts)} and of {max(counts)} right-hand sides cannot be mixed")
        self._owner, self._count = owner, counts.pop()
        trace, self._slots = Trace(self._count, keeps_sums=True), len(StateLayout(()).slots)
        self._given = [self._symbol(trace, place, argument) for place, argument in enumerate(arguments)]
        returned = function(*self._given)
        self._returns_tuple = isinstance(returned, tuple)
        written: list[tuple[int, Symbol]] = []
        self._results = [
            self._result(trace, each, written) for each in (returned if self._returns_tuple else [returned])
        ]
        self._reads_scalars, self._takes_scalars = bool(written), any(map(is_scalar, arguments))

        layout = StateLayout(tuple(map(str, range(self._slots - len(StateLayout(()).slots)))), cycles=False)
        buffers = [result for result in self._results if isinstance(result, Buffer)]
        plan = make_plan(trace, Commit(written, (), None), layout, buffers)
        self._shared, self.applications = plan.temporaries, plan.applications
        named = [value.buffer for value in self._given if isinstance(value, Value) and value.buffer]
        self._addresses = {buffer: Address() for buffer in (*named, *plan.temporaries.values())}
        self._given = [value.buffer if isinstance(value, Value) else value for value in self._given]
        batch = owner.batch(self._count)
        self._state = DeviceState(owner.backend, layout, plan.state_size, batch.systems)
        self._state.write([])
        program = Program(
            plan, batch, lambda access, _: self._addresses[self._own(access.buffer)], self._state
        )
        *stages, last = program.stages()
        traffic = Traffic.of(plan, batch)
        last.append(partial(count_bytes, batch.sources * traffic.vectors + traffic.matrices))
        self.tasks = [task for stage in (*stages, last) for task in stage]
        self._stages = [*zip(self._first_used(plan), stages, strict=True), ([], last)]
        self._temporaries: list[Any] = list(dict.fromkeys(plan.temporaries.values()))

    def _own(self, buffer: Buffer) -> Buffer:
        """Temporaries whose lives do not overlap are one buffer."""
        return self._shared.get(buffer, buffer)

    def _first_used(self, plan: Plan) -> Iterator[list[Any]]:
        """The buffers of each sweep that no earlier one has."""
        seen: set[Buffer] = set()
        for sweep in plan.sweeps:
            buffers = dict.fromkeys(self._own(access.buffer) for access in (*sweep.inputs, *sweep.fields))
            yield [buffer for buffer in buffers if buffer not in seen]
            seen.update(buffers)

    def prepare(self) -> None:
        prepare(self.tasks)

    def with_own_temporaries(self) -> tuple[Address, Address, Buffer]:
        """For a function of one vector that gives one: the addresses of both, and the result's kind."""
        (source,), (result,) = self._given, self._results
        result = self._shared[result]
        for buffer in self._temporaries:
            if buffer != result:
                self._addresses[buffer].point_at(buffer.space.empty(self._count, buffer.storage).buffer)
        return self._addresses[source], self._addresses[result], result

    def __call__(self, arguments: Sequence[Any]) -> Any:
        """A GPU is idle until the first kernel, so each sweep gets its buffers only when it is next."""
        vectors: dict[Buffer, Any] = {}
        scalars = {}
        for given, argument in zip(self._given, arguments, strict=True):
            if isinstance(given, Buffer):
                vectors[given] = argument
            elif isinstance(given, Stored):
                scalars[given.slot] = argument
            elif isinstance(given, ComplexSymbol):
                scalars |= {given.real.slot: argument.real, given.imag.slot: argument.imag}  # type: ignore[attr-defined]
        if self._takes_scalars:
            self._state.write_slots(scalars, self._count)
        for buffers, tasks in self._stages:
            for buffer in buffers:
                if (vector := vectors.get(buffer)) is None:
                    vector = vectors[buffer] = buffer.space.empty(self._count, buffer.storage)
                self._addresses[buffer].point_at(vector.buffer)
            run(tasks)
        for buffer in vectors:
            self._addresses[buffer].target = None
        for level, applications in self.applications.items():
            self._owner.applications[level] += applications * self._count
        state = self._state.read()[: self._count] if self._reads_scalars else None
        results = tuple(
            vectors[self._own(result)] if isinstance(result, Buffer) else result(state)
            for result in self._results
        )
        return results if self._returns_tuple else results[0]

    def _new_slot(self) -> int:
        self._slots += 1
        return self._slots - 1

    def _symbol(self, trace: Trace, place: int, argument: Any) -> Any:
        if isinstance(argument, Vector):
            return trace.given(f"argument {place + 1}", argument.space, argument.storage)
        if not is_scalar(argument):
            return argument
        real = Stored(self._new_slot())
        return ComplexSymbol(real, Stored(self._new_slot())) if np.iscomplexobj(argument) else real

    def _result(self, trace: Trace, result: Any, written: list[tuple[int, Symbol]]) -> Any:
        """A vector's buffer, or the function that takes a scalar from the state."""
        if isinstance(result, Value):
            return trace.in_memory(result, result.storage).buffer
        if not isinstance(result, Symbol | ComplexSymbol | numbers.Complex):
            raise TraceError(f"a fused function returns vectors and scalars, not {type(result).__name__}")
        first = self._slots
        parts = (result.real, result.imag) if is_complex(result) else (result,)
        written += [(self._new_slot(), symbol(part)) for part in parts]
        if len(parts) == 1:
            return lambda state: state[:, first]
        return lambda state: state[:, first] + 1j * state[:, first + 1]
