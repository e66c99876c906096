"""Symbols for scalars, and their text in C++. A complex one is a pair of real ones."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


class TraceError(TypeError):
    """A recurrence or a fused function does something that cannot be compiled."""


def _binary(template: str, reflected: bool = False, on_complex: str | None = None) -> Callable[..., Any]:
    def method(self: "Symbol", other: Any) -> Any:
        if isinstance(other, Symbol | numbers.Real | np.bool_):
            return Symbol(template, (symbol(other), self) if reflected else (self, symbol(other)))
        if on_complex and isinstance(other, numbers.Complex):
            return getattr(ComplexSymbol(self, Constant(0.0)), on_complex)(other)
        return NotImplemented

    return method


def _arithmetic(sign: str, name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    template = f"{{}} {sign} {{}}"
    return _binary(template, False, f"__{name}__"), _binary(template, True, f"__r{name}__")


class Symbol:
    """A real formula in C++ with its operands. `ready` is the last pass whose sums it needs, or -1."""

    __array_ufunc__ = None

    def __init__(self, template: str, operands: tuple["Symbol", ...] = ()) -> None:
        self.template, self.operands = template, operands
        self.ready: int = max((operand.ready for operand in operands), default=-1)

    __add__, __radd__ = _arithmetic("+", "add")
    __sub__, __rsub__ = _arithmetic("-", "sub")
    __mul__, __rmul__ = _arithmetic("*", "mul")
    __truediv__, __rtruediv__ = _arithmetic("/", "truediv")
    __lt__, __le__ = _binary("{} < {}"), _binary("{} <= {}")
    __gt__, __ge__ = _binary("{} > {}"), _binary("{} >= {}")
    __eq__, __ne__ = _binary("{} == {}"), _binary("{} != {}")
    __and__ = __rand__ = _binary("bool({}) & bool({})")
    __or__ = __ror__ = _binary("bool({}) | bool({})")
    __hash__ = object.__hash__

    def __neg__(self) -> "Symbol":
        return Symbol("-{}", (self,))

    def __abs__(self) -> "Symbol":
        return Symbol("fabs({})", (self,))

    def __pow__(self, exponent: float) -> "Symbol":
        if exponent not in (0.5, 2):
            raise TraceError(f"a compiled scalar has the powers 0.5 and 2, not {exponent}")
        return self * self if exponent == 2 else Symbol("sqrt({})", (self,))

    def __bool__(self) -> bool:
        raise TraceError(
            "compiled code cannot branch on a scalar, which lives on the device: use solvers.where"
        )

    @property
    def real(self) -> "Symbol":
        return self

    @property
    def imag(self) -> "Symbol":
        return Constant(0.0)

    def conjugate(self) -> "Symbol":
        return self

    def select(self, yes: Any, no: Any) -> "Symbol | ComplexSymbol":
        def part(name: str) -> Symbol:
            return Symbol("{} ? {} : {}", (self, symbol(getattr(yes, name)), symbol(getattr(no, name))))

        return (
            ComplexSymbol(part("real"), part("imag")) if is_complex(yes) or is_complex(no) else part("real")
        )


class Constant(Symbol):
    def __init__(self, value: float) -> None:
        if not math.isfinite(value):
            raise TraceError(f"the constant {value} is not finite")
        super().__init__(f"({value!r})")
        self.value = value

    def __neg__(self) -> "Constant":
        return Constant(-self.value)


class Stored(Symbol):
    """A scalar of the state, as it was when the function began."""

    def __init__(self, slot: int) -> None:
        super().__init__(f"state[{slot}]")
        self.slot = slot


def _on_scalars(formula: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: "ComplexSymbol", other: Any) -> Any:
        if not isinstance(other, ComplexSymbol | Symbol | numbers.Complex):
            return NotImplemented
        return formula(other, self) if reflected else formula(self, other)

    return method


def _sum(a: Any, b: Any) -> "ComplexSymbol":
    return ComplexSymbol(a.real + b.real, a.imag + b.imag)


def _difference(a: Any, b: Any) -> "ComplexSymbol":
    return ComplexSymbol(a.real - b.real, a.imag - b.imag)


def _product(a: Any, b: Any) -> "ComplexSymbol":
    if not is_complex(b):
        return ComplexSymbol(a.real * b, a.imag * b)
    return ComplexSymbol(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _quotient(a: Any, b: Any) -> "ComplexSymbol":
    if not is_complex(b):
        return ComplexSymbol(a.real / b, a.imag / b)
    return _quotient(a * b.conjugate(), b.real * b.real + b.imag * b.imag)


@dataclass(frozen=True, eq=False)
class ComplexSymbol:
    real: Symbol
    imag: Symbol

    __array_ufunc__ = None
    __add__ = __radd__ = _on_scalars(_sum)
    __sub__, __rsub__ = _on_scalars(_difference), _on_scalars(_difference, reflected=True)
    __mul__ = __rmul__ = _on_scalars(_product)
    __truediv__, __rtruediv__ = _on_scalars(_quotient), _on_scalars(_quotient, reflected=True)

    def __neg__(self) -> "ComplexSymbol":
        return ComplexSymbol(-self.real, -self.imag)

    def __abs__(self) -> Symbol:
        return (self.real**2 + self.imag**2) ** 0.5

    def __bool__(self) -> bool:
        return bool(self.real)

    def conjugate(self) -> "ComplexSymbol":
        return ComplexSymbol(self.real, -self.imag)


def is_complex(value: Any) -> bool:
    return isinstance(value, ComplexSymbol | complex | np.complexfloating)


def symbol(value: Any) -> Symbol:
    if is_complex(value):
        raise TraceError("a scalar of the state is real: keep a complex one as its `real` and `imag`")
    return value if isinstance(value, Symbol) else Constant(float(value))


def product(a: Symbol, b: Symbol) -> Symbol:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return Constant(a.value * b.value)
    ones = [isinstance(factor, Constant) and factor.value == 1 for factor in (a, b)]
    return b if ones[0] else a if ones[1] else a * b


def ancestry(roots: Iterable[Symbol], seen: set[int] | None = None) -> Iterator[Symbol]:
    """Yield the roots and every symbol that they depend on, each once and after its operands."""
    seen = set() if seen is None else seen
    waiting = [(root, False) for root in reversed(list(roots))]
    while waiting:
        node, is_expanded = waiting.pop()
        if is_expanded:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            waiting += [(node, True), *((operand, False) for operand in reversed(node.operands))]
