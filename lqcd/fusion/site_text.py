"""The C++ of one pass. GaugeAlgebra, factors and registers are numbered, so like passes share a kernel."""

from collections.abc import Sequence
from typing import NamedTuple

from lqcd.fusion.scalars import Constant, Symbol, TraceError
from lqcd.fusion.trace import Home, Sum, Trace, Value


class Access(NamedTuple):
    home: Home
    renewed: bool
    """It concerns a value that this function stored, which in a ring lies one slot further on."""


def _access(value: Value) -> Access:
    assert value.home is not None
    return Access(value.home, value.written >= 0)


class SiteText:
    def __init__(self, trace: Trace, index: int, sums: Sequence[Sum]) -> None:
        self._trace, self._index = trace, index
        self.source, self.sums = trace.passes[index], sums
        self.loads: list[Access] = []
        self.factors: list[Symbol] = []
        self._lines: list[str] = []
        self._registers: dict[int, str] = {}
        self.neighbours = None if self.source.neighbours is None else _access(self.source.neighbours)
        if self.source.hop is not None:
            self._stencil()
        for place, total in enumerate(sums):
            a, b = map(self._register, total.pair)
            self._lines.append(
                f"EACH_COLUMN sums[c / FLAVOURS * {len(sums)} + {place}] += dot({a}[c], {b}[c]);"
            )
        stored = [self._register(value) for value in self.source.stores.values()]
        for number, register in enumerate(stored, len(self.loads)):  # after every load, which they might undo
            self._lines.append(f"store_columns<F{number}>(a, a.f{number}, site, group, {register});")
        self.fields = (*self.loads, *map(_access, self.source.stores.values()))

    def place_of(self, total: Sum) -> int:
        return [id(each) for each in self.sums].index(id(total))

    def text(self) -> str:
        lines = [
            *(['#include "stencil.h"'] if self.source.hop else []),
            '#include "sweep.h"',
            "LQCD_FN void work(const Args& a, Index item, int group, Total* sums) {",
            *(f"  {line}" for line in ("const Index site = site_of(a, item);", *self._lines)),
            "}",
        ]
        return "\n".join(lines)

    def _stencil(self) -> None:
        assert self.source.hop is not None
        self._lines += ["Spinor<Work> hopped[COLUMNS];", "hop(a, site, group, hopped);"]
        if self.source.own is not None:
            own = self._register(self.source.own)
            self._lines += ["Spinor<Work> own[COLUMNS];", f"EACH_COLUMN own[c] = convert<Work>({own}[c]);"]
        if self.source.hop.kind != "inverse":
            schur = str(self.source.hop.schur).lower()
            self._lines.append(
                f"subtract_from_site_term<(MATRIX_NUMBERS > 0), {schur}>(a, site, own, hopped);"
            )
        elif self.source.own is None:
            self._lines.append("invert_site_term<Inverse(INVERSE)>(a, site, kappa(a), hopped);")
        else:
            self._lines.append("EACH_COLUMN hopped[c] = own[c] + kappa(a) * hopped[c];")
            self._lines.append("invert_site_term<Inverse(INVERSE)>(a, site, 1, hopped);")
        assert self.source.result is not None
        self._define(self.source.result, "convert<R>(hopped[c])")

    def _define(self, value: Value, formula: str) -> str:
        register = self._registers[id(value)] = f"v{len(self._registers)}"
        self._lines += [f"Spinor<R> {register}[COLUMNS];", f"EACH_COLUMN {register}[c] = {formula};"]
        return register

    def _register(self, value: Value) -> str:
        if id(value) in self._registers:
            return self._registers[id(value)]
        if value.home is None and not value.terms:
            self._trace.keep(value)
        if value.at_home(self._index):
            number = len(self.loads)
            self.loads.append(_access(value))
            return self._define(value, f"load_column<F{number}>(a, a.f{number}, site, group, c)")
        if not value.terms:
            assert value.home is not None
            raise TraceError(
                f"the old {value.home.name} is used after an earlier kernel replaced it: keep a copy"
            )
        terms = [self._factor(factor) + self._register(term) + "[c]" for factor, term in value.terms]
        return self._define(value, " + ".join(terms))

    def _factor(self, factor: Symbol) -> str:
        if isinstance(factor, Constant):
            return "" if factor.value == 1 else f"R{factor.template} * "
        self.factors.append(factor)
        return f"factor(a, a.factors[{len(self.factors) - 1}], group, c) * "
