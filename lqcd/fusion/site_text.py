"""The C++ of one pass. Fields, factors and registers are numbered, so like passes share a kernel."""

from collections.abc import Sequence
from typing import NamedTuple

from lqcd.fusion.scalars import Constant, Symbol, TraceError
from lqcd.fusion.trace import Buffer, Sum, Trace, Value


class Access(NamedTuple):
    buffer: Buffer
    renewed: bool
    """It concerns a value that this function stored, which in a ring lies one slot further on."""


def _access(value: Value) -> Access:
    assert value.buffer is not None
    return Access(value.buffer, value.written >= 0)


class SiteText:
    def __init__(self, trace: Trace, index: int, sums: Sequence[Sum]) -> None:
        self._trace, self._index = trace, index
        self.source, self.sums = trace.passes[index], sums
        self.loads: list[Access] = []
        self.factors: list[Symbol] = []
        self.constants: list[float] = []
        self._lines: list[str] = []
        self._registers: dict[int, str] = {}
        self.inputs = tuple(map(_access, self.source.inputs))
        if self.source.launcher is None:
            self._write_body()
        self.fields = (*self.loads, *map(_access, self.source.stores.values()))

    def place_of(self, total: Sum) -> int:
        return [id(each) for each in self.sums].index(id(total))

    def text(self) -> str:
        lines = [
            *(['#include "stencil.h"'] if self.source.stencil else []),
            '#include "sweep.h"',
            "LQCD_FN void work(const Args& a, Index item, int group, Total* sums) {",
            *(f"  {line}" for line in ("const Index site = site_of(a, item);", *self._lines)),
            "}",
        ]
        return "\n".join(lines)

    def _write_body(self) -> None:
        source = self.source
        if source.stencil is not None:
            assert source.result is not None
            self._lines += ["Spinor<Work> hopped[COLUMNS];", "hop(a, site, group, hopped);"]
            own = None if source.own is None else self._register(source.own)
            self._lines += source.stencil.code(own)
            self._define(source.result, "convert<R>(hopped[c])")
        for place, total in enumerate(self.sums):
            a, b = (f"{self._register(value)}[c]" for value in total.pair)
            term = f"dot(times_i({a}), {b})" if total.imaginary else f"dot({a}, {b})"
            self._lines.append(f"EACH_COLUMN sums[c / FLAVOURS * {len(self.sums)} + {place}] += {term};")
        stored = [self._register(value) for value in source.stores.values()]
        for number, register in enumerate(stored, len(self.loads)):  # after every load, which they might undo
            self._lines.append(f"store_columns<F{number}>(a, a.f{number}, site, group, {register});")

    def _define(self, value: Value, formula: str) -> str:
        register = self._registers[id(value)] = f"v{len(self._registers)}"
        self._lines += [f"Spinor<R> {register}[COLUMNS];", f"EACH_COLUMN {register}[c] = {formula};"]
        return register

    def _register(self, value: Value) -> str:
        if id(value) in self._registers:
            return self._registers[id(value)]
        if value.buffer is None and value.computed_in is not None and value.computed_in < self._index:
            self._trace.keep(value)
        if value.is_stored_for(self._index):
            number = len(self.loads)
            self.loads.append(_access(value))
            return self._define(value, f"load_column<F{number}>(a, a.f{number}, site, group, c)")
        if not value.terms:
            assert value.buffer is not None
            raise TraceError(
                f"the old {value.buffer.name} is used after an earlier kernel replaced it: keep a copy"
            )
        total = " + ".join(
            self._factor(factor) + self._register(term) + "[c]" for factor, term in value.terms
        )
        return self._define(value, f"{value.site_map}({total})" if value.site_map else total)

    def _factor(self, factor: Symbol) -> str:
        if not isinstance(factor, Constant):
            self.factors.append(factor)
            return f"factor(a, a.factors[{len(self.factors) - 1}], group, c) * "
        if abs(factor.value) == 1:
            return "" if factor.value == 1 else "R(-1) * "
        self.constants.append(factor.value)  # an argument, so that the steps of a polynomial share a kernel
        return f"R(a.constants[{len(self.constants) - 1}]) * "
