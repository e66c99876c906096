"""Symbols for real scalars, and their text in C++."""

import math
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np


class TraceError(TypeError):
    """A recurrence does something that cannot be compiled."""


def _binary(template: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Symbol", other: Any) -> Any:
        if not isinstance(other, Symbol | Real | np.bool_):
            return NotImplemented
        return Symbol(template, (symbol(other), self) if reflected else (self, symbol(other)))

    return method


class Symbol:
    """A formula in C++ with its operands. `ready` is the last pass whose sums it needs, or -1."""

    __array_ufunc__ = None

    def __init__(self, template: str, operands: tuple["Symbol", ...] = ()) -> None:
        self.template, self.operands = template, operands
        self.ready: int = max((operand.ready for operand in operands), default=-1)

    __add__, __radd__ = _binary("{} + {}"), _binary("{} + {}", reflected=True)
    __sub__, __rsub__ = _binary("{} - {}"), _binary("{} - {}", reflected=True)
    __mul__, __rmul__ = _binary("{} * {}"), _binary("{} * {}", reflected=True)
    __truediv__, __rtruediv__ = _binary("{} / {}"), _binary("{} / {}", reflected=True)
    __lt__, __le__ = _binary("{} < {}"), _binary("{} <= {}")
    __gt__, __ge__ = _binary("{} > {}"), _binary("{} >= {}")
    __eq__, __ne__ = _binary("{} == {}"), _binary("{} != {}")
    __and__ = __rand__ = _binary("bool({}) & bool({})")
    __or__ = __ror__ = _binary("bool({}) | bool({})")
    __hash__ = object.__hash__

    def __neg__(self) -> "Symbol":
        return Symbol("-{}", (self,))

    def __bool__(self) -> bool:
        raise TraceError(
            "a recurrence cannot branch on a scalar, which lives on the device: use solvers.where"
        )

    def select(self, yes: Any, no: Any) -> "Symbol":
        return Symbol("{} ? {} : {}", (self, symbol(yes), symbol(no)))


class Constant(Symbol):
    def __init__(self, value: float) -> None:
        if not math.isfinite(value):
            raise TraceError(f"the constant {value} is not finite")
        super().__init__(f"({value!r})")
        self.value = value


class Stored(Symbol):
    """A scalar of the state, as it was when the function began."""

    def __init__(self, slot: int) -> None:
        super().__init__(f"state[{slot}]")
        self.slot = slot


def symbol(value: Any) -> Symbol:
    return value if isinstance(value, Symbol) else Constant(float(value))


def product(a: Symbol, b: Symbol) -> Symbol:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return Constant(a.value * b.value)
    ones = [isinstance(factor, Constant) and factor.value == 1 for factor in (a, b)]
    return b if ones[0] else a if ones[1] else a * b


def ancestry(roots: Iterable[Symbol]) -> Iterator[Symbol]:
    """Each symbol that the roots depend on, and themselves, once and after its operands."""
    seen: set[int] = set()

    def visit(node: Symbol) -> Iterator[Symbol]:
        if id(node) not in seen:
            seen.add(id(node))
            for operand in node.operands:
                yield from visit(operand)
            yield node

    for root in roots:
        yield from visit(root)
