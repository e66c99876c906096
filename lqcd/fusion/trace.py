"""Run a function of vectors once with symbols, and sort what it does into passes.

A pass is one kernel: perhaps a stencil, then site-wise sums, dot products and stores. Statements keep
their order, and each joins the latest pass unless it needs a sum of that very pass.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from lqcd.device.backend import Array, Launch, Task
from lqcd.fields.batch import Batch
from lqcd.fields.sites import SiteKernel
from lqcd.fusion.scalars import ComplexSymbol, Constant, Symbol, TraceError, is_complex, product, symbol
from solvers.spaces import Space, Vector, finest


class Stencil(Protocol):
    """An operator that starts a pass: it reads one vector at the neighbours, and perhaps one at the site."""

    @property
    def name(self) -> str: ...
    @property
    def storage(self) -> str: ...

    def code(self, own: str | None) -> list[str]:
        """C++ that leaves its result in `hopped`, given the register of the site's own vector."""

    def launch(self, kernel: SiteKernel, neighbours: Array, meanwhile: Sequence[Task]) -> Launch: ...

    def matrix_bytes(self, batch: Batch) -> int:
        """The size of the links and site matrices that it reads on this rank."""


Launcher = Callable[[Sequence[Array], Array, Batch], list[Task]]
"""An operator with kernels of its own. It returns its launches for the buffers that it reads and writes."""


@dataclass(frozen=True)
class OwnKernels:
    """A launcher, and the size of the matrices that its kernels read on this rank."""

    launcher: Launcher
    matrix_bytes: int

    def __call__(self, inputs: Sequence[Array], output: Array, batch: Batch) -> list[Task]:
        return self.launcher(inputs, output, batch)


@dataclass(frozen=True)
class Buffer:
    """Where a vector lies in memory: under a name, or as a numbered temporary."""

    name: str | int
    space: Space
    storage: str


class Value(Vector):
    """A symbol for a vector: a buffer's first content, the result of a pass, or a sum of such."""

    is_symbol = True

    def __init__(
        self,
        trace: "Trace",
        space: Space,
        storage: str,
        terms: Sequence[tuple[Symbol, "Value"]] = (),
        site_map: str = "",
    ) -> None:
        self.trace, self.space, self.storage, self.count = trace, space, storage, trace.count
        self.terms, self.site_map = tuple(terms), site_map
        """It is the sum of the terms, to which the C++ function `site_map` is applied if there is one."""
        self.ready: int = max((max(factor.ready, value.ready) for factor, value in terms), default=-1)
        self.buffer: Buffer | None = None
        self.written, self.overwritten = -1, math.inf
        """Its buffer holds it from the pass that writes it until the pass that overwrites it."""
        self.computed_in: int | None = None
        """A pass that has it in registers, and can store it if a later one needs it."""
        self.is_whole = False
        """It is not to be taken apart into its terms, since `at` has said how it is stored."""
        self.known_dot: tuple[Value, Symbol] | None = None
        """A vector whose dot product with this one is already known, and that product."""

    def _as_terms(self) -> tuple[tuple[Symbol, "Value"], ...]:
        stands_alone = (
            self.buffer or self.site_map or self.is_whole or self.computed_in is not None or not self.terms
        )
        return ((Constant(1.0), self),) if stands_alone else self.terms

    def _with(self, other: Any) -> "Value":
        if not (isinstance(other, Value) and other.trace is self.trace):
            raise TraceError("compiled code can use only the vectors that are passed to it")
        if other.space.layout != self.space.layout:
            raise TraceError("the two vectors are of different spaces")
        return other

    def __add__(self, other: "Value", /) -> "Value":
        storage = finest(self.storage, self._with(other).storage)
        return Value(self.trace, self.space, storage, self._as_terms() + other._as_terms())

    def __sub__(self, other: "Value", /) -> "Value":
        return self + -1.0 * self._with(other)

    def __rmul__(self, factor: Any, /) -> "Value":
        if is_complex(factor):
            parts = [(symbol(factor.real), self), (symbol(factor.imag), self.mapped("times_i"))]
        else:
            parts = [(product(symbol(factor), own), value) for own, value in self._as_terms()]
        return Value(self.trace, self.space, self.storage, parts)

    def mapped(self, function: str) -> "Value":
        """The vector with a function of spinor.h applied at each site."""
        return Value(self.trace, self.space, self.storage, self._as_terms(), function)

    def at(self, storage: str) -> "Value":
        storage = self.space.stored_as(storage)
        value = self if storage == self.storage else Value(self.trace, self.space, storage, self._as_terms())
        value.is_whole = self.trace.keeps_sums
        return value

    def dot(self, other: "Value", /) -> Symbol:
        for a, b in ((self, self._with(other)), (other, self)):
            if a.known_dot is not None and a.known_dot[0] is b:
                return a.known_dot[1]
        return self.trace.dot(self, other)

    def inner(self, other: "Value", /) -> ComplexSymbol:
        return ComplexSymbol(self.dot(other), self.trace.dot(self, other, imaginary=True))

    def is_stored_for(self, index: int) -> bool:
        return self.buffer is not None and self.written < index <= self.overwritten


class Sum(Symbol):
    """The real or the imaginary part of an inner product."""

    def __init__(self, a: Value, b: Value, imaginary: bool, index: int) -> None:
        super().__init__("")
        self.pair, self.imaginary, self.ready = (a, b), imaginary, index


@dataclass(eq=False)
class Pass:
    space: Space
    stencil: Stencil | None = None
    launcher: Launcher | None = None
    """If it is set, the pass consists of that operator's own kernels, and nothing else joins it."""
    inputs: tuple[Value, ...] = ()
    """What the stencil reads at the neighbours, or all that the launcher reads."""
    own: Value | None = None
    result: Value | None = None
    stores: dict[Buffer, Value] = field(default_factory=dict)
    sums: list[Sum] = field(default_factory=list)


class Trace:
    def __init__(self, count: int, keeps_sums: bool) -> None:
        """A sum of vectors that is used again is stored with `keeps_sums`, and otherwise recomputed."""
        self.count, self.keeps_sums = count, keeps_sums
        self.passes: list[Pass] = []
        self.applications: Counter[int] = Counter()
        """How often the function applies the operator of each multigrid level."""
        self._sums: dict[tuple[object, ...], Sum] = {}
        self._temporaries = 0

    def given(self, name: str, space: Space, storage: str) -> Value:
        value = Value(self, space, storage)
        value.buffer = Buffer(name, space, storage)
        return value

    def _place(self, *values: Value) -> int:
        """Choose the pass that computes these values, and return its index."""
        last = self.passes[-1] if self.passes else None
        fits = last and last.launcher is None and last.space.layout == values[0].space.layout
        if not fits or max(value.ready for value in values) >= len(self.passes) - 1:
            self.passes.append(Pass(values[0].space))
        for value in values:
            self._note_computed(value)
        return len(self.passes) - 1

    def _note_computed(self, value: Value) -> None:
        if self.keeps_sums and value.computed_in is None and value.buffer is None:
            if len(value.terms) > 1 or value.is_whole:
                value.computed_in = len(self.passes) - 1
            for _, term in value.terms:
                self._note_computed(term)

    def dot(self, a: Value, b: Value, imaginary: bool = False) -> Symbol:
        key = (id(a), id(b), True) if imaginary else (*sorted((id(a), id(b))), False)
        if key not in self._sums:
            self._sums[key] = total = Sum(a, b, imaginary, self._place(a, b))
            self.passes[-1].sums.append(total)
        return self._sums[key]

    def store(self, buffer: Buffer, value: Value, old: Value | None = None) -> Value:
        """Returns the value as it is stored. `old` is what the buffer held."""
        if self.passes and any(old is each for each in self.passes[-1].inputs):  # other sites still read it
            self.passes.append(Pass(buffer.space))
        stored = Value(self, value.space, buffer.storage, value._as_terms())
        stored.buffer, stored.written = buffer, self._place(value)
        self.passes[-1].stores[buffer] = stored
        if old is not None:
            old.overwritten = stored.written
        return stored

    def keep(self, value: Value) -> None:
        """Have the pass that computes it store it, for a later one."""
        assert value.computed_in is not None
        value.buffer, value.written = self._temporary(value.space, value.storage), value.computed_in
        self.passes[value.written].stores[value.buffer] = value

    def in_memory(self, value: Value, storage: str) -> Value:
        """The value in a buffer of this storage, which the next pass can read."""
        if value.buffer is None and (value.storage == storage or not value.terms):
            if self.keeps_sums and value.computed_in is None:
                value.computed_in = self._place(value)
            if value.computed_in is not None:
                self.keep(value)
        if value.buffer and value.buffer.storage == storage and value.is_stored_for(len(self.passes)):
            return value
        return self.store(self._temporary(value.space, storage), value)

    def hop(self, stencil: Stencil, neighbours: Value, own: Value | None = None) -> Value:
        inputs = (self.in_memory(neighbours, stencil.storage),)
        result = Value(self, neighbours.space, stencil.storage)
        self.passes.append(Pass(result.space, stencil, None, inputs, own, result))
        result.computed_in = len(self.passes) - 1
        return result

    def call(
        self, launcher: Launcher, inputs: Sequence[Value], space: Space, storage: str, matrix_bytes: int = 0
    ) -> Value:
        """Add a pass for an operator with its own kernels, which reads each input as it is stored."""
        stored = tuple(self.in_memory(value, value.storage) for value in inputs)
        result = Value(self, space, storage)
        self.passes.append(Pass(space, None, OwnKernels(launcher, matrix_bytes), stored, None, result))
        result.computed_in = len(self.passes) - 1
        self.keep(result)
        return result

    def _temporary(self, space: Space, storage: str) -> Buffer:
        self._temporaries += 1
        return Buffer(self._temporaries, space, storage)
