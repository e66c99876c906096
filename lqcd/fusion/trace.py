"""Run a function of vectors once with symbols, and sort what it does into passes over the lattice.

A pass is one kernel: perhaps a stencil, then site-wise sums, dot products and stores. Statements keep
their order, and each joins the latest pass unless it needs a sum of that very pass.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from lqcd.fusion.scalars import Constant, Stored, Symbol, TraceError, product, symbol

EVEN, ODD = 0, 1


@dataclass(frozen=True)
class Hop:
    """One use of the stencil on a vector of neighbours n and one of the site's own values o."""

    kind: Literal["inverse", "site", "bare"]
    """B^-1 (o + H n), where o is optional; B o - H n; or o + H n."""
    parity: int
    exact: bool
    """In double, rather than in the working precision."""
    dagger: bool = False
    schur: bool = False
    """With the gamma_5, rho and normalisation of Q."""


@dataclass(frozen=True)
class Home:
    """A field in memory: a named one, or a numbered temporary."""

    name: str | int
    exact: bool


class Value:
    """A vector that never changes: a field's first content, a stencil's result, or a sum of such."""

    __array_ufunc__ = None

    def __init__(self, trace: "Trace", terms: Sequence[tuple[Symbol, "Value"]] = ()) -> None:
        self.trace, self.terms = trace, tuple(terms)
        self.ready: int = max((max(factor.ready, value.ready) for factor, value in terms), default=-1)
        self.home: Home | None = None
        self.written, self.overwritten = -1, math.inf
        """The passes between which its home holds it."""
        self.energy: tuple[Value, Symbol] | None = None
        """For A p: p, and (p, A p) as a norm that is known half an operator earlier."""

    def _spread(self) -> tuple[tuple[Symbol, "Value"], ...]:
        return self.terms if self.terms and self.home is None else ((Constant(1.0), self),)

    def __add__(self, other: "Value") -> "Value":
        return Value(self.trace, self._spread() + other._spread())

    def __sub__(self, other: "Value") -> "Value":
        return self + -1.0 * other

    def __rmul__(self, factor: Any) -> "Value":
        return Value(self.trace, [(product(symbol(factor), own), value) for own, value in self._spread()])

    def dot(self, other: "Value") -> Symbol:
        for a, b in ((self, other), (other, self)):
            if a.energy is not None and a.energy[0] is b:
                return a.energy[1]
        return self.trace.dot(self, other)

    def at_home(self, index: int) -> bool:
        return self.home is not None and self.written < index <= self.overwritten


class Sum(Symbol):
    def __init__(self, a: Value, b: Value, index: int) -> None:
        super().__init__("")
        self.pair, self.ready = (a, b), index


@dataclass(eq=False)
class Pass:
    hop: Hop | None = None
    neighbours: Value | None = None
    own: Value | None = None
    result: Value | None = None
    stores: dict[Home, Value] = field(default_factory=dict)
    sums: list[Sum] = field(default_factory=list)


@dataclass(frozen=True)
class Deferred:
    """Updates of the solutions that wait, while the vector they need is kept in a ring."""

    vector: Value
    weights: tuple[Symbol, ...]


class Trace:
    def __init__(self, vectors: Mapping[str, bool], slots: Mapping[str, int], defers: bool) -> None:
        self.passes = [Pass()]
        self.slots, self.defers = slots, defers
        self.scalars: dict[str, Symbol] = {name: Stored(slot) for name, slot in slots.items()}
        self.logged: list[tuple[str, Symbol, Symbol]] = []
        self.deferred: Deferred | None = None
        self.vectors = {name: Value(self) for name in vectors}
        for name, value in self.vectors.items():
            value.home = Home(name, vectors[name])
        self._temporaries = 0

    def _place(self, *values: Value) -> int:
        if max(value.ready for value in values) >= len(self.passes) - 1:
            self.passes.append(Pass())
        return len(self.passes) - 1

    def dot(self, a: Value, b: Value) -> Symbol:
        for known in (total for each in self.passes for total in each.sums):
            if {id(value) for value in known.pair} == {id(a), id(b)}:
                return known
        index = self._place(a, b)
        self.passes[index].sums.append(total := Sum(a, b, index))
        return total

    def _store(self, home: Home, value: Value, old: Value | None = None) -> Value:
        if old is not None and old is self.passes[-1].neighbours:  # other sites still read it
            self.passes.append(Pass())
        stored = 1.0 * value
        stored.home, stored.written = home, self._place(value)
        self.passes[stored.written].stores[home] = stored
        if old is not None:
            old.overwritten = stored.written
        return stored

    def assign(self, name: str, value: Value) -> None:
        old = self.vectors[name]
        assert old.home is not None
        if name == "x" and self.defers and self.deferred is None and len(value.terms) == 2:
            (one, x), (alpha, direction) = value.terms
            if x is old and isinstance(one, Constant) and one.value == 1 and direction.home is not None:
                self.deferred = Deferred(direction, (alpha,))
                return
        self.vectors[name] = self._store(old.home, value, old)

    def temporary(self, exact: bool) -> Home:
        self._temporaries += 1
        return Home(self._temporaries, exact)

    def keep(self, result: Value) -> None:
        """Have the pass of a stencil store its result, which a later pass needs."""
        index, maker = next((i, each) for i, each in enumerate(self.passes) if each.result is result)
        assert maker.hop is not None
        result.home, result.written = self.temporary(maker.hop.exact), index
        maker.stores[result.home] = result

    def hop(self, hop: Hop, neighbours: Value, own: Value | None = None) -> Value:
        if neighbours.home is None and not neighbours.terms:
            self.keep(neighbours)
        if not (
            neighbours.home and neighbours.home.exact == hop.exact and neighbours.at_home(len(self.passes))
        ):
            neighbours = self._store(self.temporary(hop.exact), neighbours)
        self.passes.append(Pass(hop, neighbours, own, result := Value(self)))
        return result


class _Log:
    def __init__(self, trace: Trace, name: str) -> None:
        self._trace, self._name = trace, name

    def __setitem__(self, index: Any, value: Any) -> None:
        self._trace.logged.append((self._name, symbol(index), symbol(value)))


class TracedState:
    """The `s` of a traced function."""

    _trace: Trace

    def __init__(self, trace: Trace, logs: Sequence[str]) -> None:
        vars(self).update({name: _Log(trace, name) for name in logs}, _trace=trace)

    def __getattr__(self, name: str) -> Any:
        for known in (self._trace.vectors, self._trace.scalars):
            if name in known:
                return known[name]
        raise TraceError(f"the state has no {name!r}: declare it in the Recurrence")

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(getattr(self, name), Value):
            self._trace.assign(name, value)
        else:
            self._trace.scalars[name] = symbol(value)

    def fan_out(self, r: Value, zetas: Sequence[Any], betas: Sequence[Any], alphas: Sequence[Any]) -> None:
        weights = (symbol(weight) for triple in zip(alphas, zetas, betas, strict=True) for weight in triple)
        self._trace.deferred = Deferred(r, tuple(weights))
