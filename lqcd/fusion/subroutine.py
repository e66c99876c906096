"""An operator that is compiled once, however often the fused functions around it apply it.

The solvers on the coarse levels of multigrid nest, so written out they would be thousands of kernels. As
subroutines they are traced once each, and on a GPU the outermost one is replayed as a single graph.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from lqcd.device.backend import Launch, Task, prepare, run
from lqcd.device.kernels import Address
from lqcd.device.transport.base import Transport
from lqcd.fields.batch import Batch
from lqcd.fusion.call import CompiledCall
from lqcd.fusion.traffic import count_bytes, metered
from solvers.algebra import fused
from solvers.spaces import Operator, Space, Vector


class _Body:
    """The operator's launches for one kind of vector. They have their own temporaries."""

    def __init__(self, operator: Operator, v: Any, transports: Collection[Transport]) -> None:
        call = CompiledCall(lambda v: operator @ v, [v], v.space)
        self.tasks, self.applications = call.tasks, call.applications
        self._source, self._result, self.kind_of_result = call.with_own_temporaries()
        self._space, self._count, self._storage, self._transports = v.space, v.count, v.storage, transports
        self._graph: Sequence[Task] = ()
        self._bytes = 0
        self._given_source, self._given_result = Address(), Address()

    def run(self, source: Any, result: Any) -> None:
        backend = self._space.backend
        is_recordable = backend.has_graphs and not any(each.needs_host for each in self._transports)
        if backend.is_recording or backend.debug or not is_recordable:
            self._source.point_at(source)
            self._result.point_at(result)
            run(self.tasks)
            return
        if self._graph:
            count_bytes(self._bytes)
        else:
            with metered() as meter:  # recording counts the bytes of this first run
                self._graph = self._record()
            self._bytes = meter.bytes
        self._given_source.point_at(source)
        self._given_result.point_at(result)
        run(self._graph)
        self._given_source.target = self._given_result.target = None

    def _record(self) -> list[Task]:
        """A graph knows its addresses, so it stands between two copies."""
        space, backend = self._space, self._space.backend
        tasks: Sequence[Task] = self.tasks
        with space.setting_up():
            source, result = (
                space.empty(self._count, it).buffer for it in (self._storage, self.kind_of_result.storage)
            )
            self._source.point_at(source)
            self._result.point_at(result)
            for transport in self._transports:
                tasks = transport.recordable(tasks)
            graph = backend.record(tasks)
            assert graph is not None
            return [
                backend.copier(source, self._given_source),
                graph,
                backend.copier(self._given_result, result),
            ]


@dataclass(frozen=True)
class _Call(Launch):
    body: _Body
    source: Address
    result: Address

    def prepare(self) -> None:
        prepare(self.body.tasks)

    def __call__(self) -> None:
        self.body.run(self.source.target, self.result.target)


class Subroutine(Operator):
    """It is the operator, which must be fixed, and must give a new vector of its own space."""

    def __init__(self, operator: Operator, transports: Collection[Transport]) -> None:
        """`transports` are all that its kernels use."""
        self._operator, self._transports = operator, transports
        self._bodies: dict[tuple[int, str], _Body] = {}

    @property
    def space(self) -> Space:
        return self._operator.space

    def refresh(self) -> None:
        self._operator.refresh()

    @fused
    def __matmul__(self, v: Any, /) -> Vector:
        if (key := (v.count, v.storage)) not in self._bodies:
            self._bodies[key] = _Body(self._operator, v, self._transports)
        body = self._bodies[key]
        v.trace.applications += body.applications

        def launches(inputs: Sequence[Address], output: Address, batch: Batch) -> list[Task]:
            return [_Call(body, inputs[0], output)]

        return v.trace.call(launches, [v], v.space, body.kind_of_result.storage)
