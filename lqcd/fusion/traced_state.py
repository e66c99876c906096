"""The state of a method that decides on the device, as symbols: the `s` of a recurrence."""

from collections.abc import Mapping, Sequence
from typing import Any

from lqcd.fusion.scalar_text import Commit, StateLayout
from lqcd.fusion.scalars import Constant, Stored, Symbol, TraceError, symbol
from lqcd.fusion.trace import Trace, Value
from solvers.spaces import Space
from solvers.system import LOGS


class _Log:
    def __init__(self, entries: list[tuple[str, Symbol, Symbol]], name: str) -> None:
        self._entries, self._name = entries, name

    def __setitem__(self, index: Any, value: Any) -> None:
        self._entries.append((self._name, symbol(index), symbol(value)))


class Assignments:
    """What a function has done to the state so far. With `defers`, it puts off the update of x."""

    def __init__(
        self, space: Space, count: int, storages: Mapping[str, str], layout: StateLayout, defers: bool
    ) -> None:
        self.trace, self._layout, self._defers = Trace(count, keeps_sums=False), layout, defers
        self.vectors = {name: self.trace.given(name, space, storage) for name, storage in storages.items()}
        self.scalars: dict[str, Symbol] = {name: Stored(slot) for name, slot in layout.slots.items()}
        self.logged: list[tuple[str, Symbol, Symbol]] = []
        self.deferred: tuple[Value, tuple[Symbol, ...]] | None = None
        """The vector by which the solutions are to move later, and the weights of that."""

    def assign(self, name: str, value: Value) -> None:
        old = self.vectors[name]
        assert old.buffer is not None
        if name == "x" and self._defers and self.deferred is None and len(value.terms) == 2:
            (one, x), (alpha, direction) = value.terms
            if x is old and isinstance(one, Constant) and one.value == 1 and direction.buffer is not None:
                self.deferred = direction, (alpha,)
                return
        self.vectors[name] = self.trace.store(old.buffer, value, old)

    def commit(self) -> Commit:
        slots = ((self._layout.slots[name], value) for name, value in self.scalars.items())
        changed = [
            (slot, value) for slot, value in slots if not (isinstance(value, Stored) and value.slot == slot)
        ]
        return Commit(changed, self.logged, self.deferred and self.deferred[1])

    def ring(self) -> tuple[str | None, int]:
        """The vector whose past values the deferred updates need, and 1 if they need it after each step."""
        if self.deferred is None:
            return None, 0
        vector, _ = self.deferred
        assert vector.buffer is not None
        name = str(vector.buffer.name)
        final = self.vectors.get(name)
        if name == "b" or final is None or final.written < 0 or (vector.written >= 0 and vector is not final):
            raise TraceError(
                "x must grow by the first or the last value of a working vector that each step renews"
            )
        return name, int(vector is final)


class TracedState:
    _done: Assignments

    def __init__(self, done: Assignments) -> None:
        vars(self).update({name: _Log(done.logged, name) for name in LOGS}, _done=done)

    def __getattr__(self, name: str) -> Any:
        for known in (self._done.vectors, self._done.scalars):
            if name in known:
                return known[name]
        raise TraceError(f"the state has no {name!r}: declare it in the Recurrence")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(getattr(self, name), Value):
            self._done.assign(name, value)
        else:
            self._done.scalars[name] = symbol(value)

    def update_shifted(
        self, r: Value, zetas: Sequence[Any], betas: Sequence[Any], alphas: Sequence[Any]
    ) -> None:
        weights = (symbol(weight) for triple in zip(alphas, zetas, betas, strict=True) for weight in triple)
        self._done.deferred = r, tuple(weights)
