"""The state of a right-hand side on the device, and the C++ of the kernels that advance it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from lqcd.fusion.scalars import Constant, Stored, Symbol, ancestry
from lqcd.fusion.trace import Sum
from solvers.system import BUILT_IN_SCALARS, LOG_LENGTH, LOGS, PERIOD


@dataclass(frozen=True)
class StateLayout:
    """The state is a row of doubles: named scalars, logs, weights of deferred updates, and scratch space."""

    scalars: tuple[str, ...]
    weights_per_step: int = 1
    cycles: bool = True
    """Whether it has the logs and the weights."""

    @cached_property
    def slots(self) -> dict[str, int]:
        return {name: slot for slot, name in enumerate(dict.fromkeys((*BUILT_IN_SCALARS, *self.scalars)))}

    def log(self, name: str) -> int:
        return len(self.slots) + LOG_LENGTH * LOGS.index(name)

    @property
    def weights(self) -> int:
        return len(self.slots) + LOG_LENGTH * len(LOGS)

    @property
    def scratch(self) -> int:
        return self.weights + PERIOD * self.weights_per_step if self.cycles else len(self.slots)


@dataclass(frozen=True)
class Commit:
    """What a function leaves in the state. Its last reduction writes all of it at once."""

    scalars: Sequence[tuple[int, Symbol]]
    logged: Sequence[tuple[str, Symbol, Symbol]]
    weights: Sequence[Symbol] | None

    def symbols(self) -> Iterator[Symbol]:
        yield from (value for _, value in self.scalars)
        yield from (symbol for _, index, value in self.logged for symbol in (index, value))
        yield from self.weights or ()


def scalar_text(
    sums: Sequence[Sum],
    sum_slots: Mapping[int, int],
    factors: Sequence[tuple[int, Symbol]],
    commit: Commit | None,
    layout: StateLayout,
) -> str:
    names = {id(total): f"totals[{place}]" for place, total in enumerate(sums)}
    loads: list[str] = []
    formulas: list[str] = []
    for node in ancestry([*(factor for _, factor in factors), *(commit.symbols() if commit else ())]):
        if isinstance(node, Constant):
            names[id(node)] = node.template
        elif id(node) not in names:
            name = names[id(node)] = f"n{len(loads) + len(formulas)}"
            if isinstance(node, Stored | Sum):
                slot = node.slot if isinstance(node, Stored) else sum_slots[id(node)]
                loads.append(f"const double {name} = state[{slot}];")
            else:
                operands = (names[id(operand)] for operand in node.operands)
                formulas.append(f"const auto {name} = {node.template.format(*operands)};")

    writes = [f"state[{slot}] = {names[id(factor)]};" for slot, factor in factors]
    epilogue = []
    if commit is None:
        writes += [f"state[{sum_slots[id(total)]}] = {names[id(total)]};" for total in sums]
    else:
        writes += [f"state[{slot}] = {names[id(value)]};" for slot, value in commit.scalars]
        writes += [
            f"state[{layout.log(log)} + int({names[id(index)]}) % {LOG_LENGTH}] = {names[id(value)]};"
            for log, index, value in commit.logged
        ]
        epilogue = [
            f"state[{layout.slots['last_reduction_ran']}] = live;",
            f"if (a.seen) ((double*)a.seen)[system] = state[{layout.slots['status']}];",
        ]
        if commit.weights is not None:
            writes += [
                f"state[{layout.weights + k} + {layout.weights_per_step} * a.slot] = {names[id(weight)]};"
                for k, weight in enumerate(commit.weights)
            ]
            epilogue.append(
                f"if (live || a.slot == 0) state[{layout.slots['pending_steps']}] = a.slot + live;"
            )
    lines = [
        "double* state = (double*)a.state + system * a.state_size;",
        f"const bool live = state[{layout.slots['status']}] == a.when;",
        *loads,  # ahead of the sums, so that their latency is hidden
        *([f"double totals[{len(sums)}];", "add_up(a, system, totals);"] if sums else []),
        "if (!is_leader()) return;",
        "if (live) {",
        *(f"  {line}" for line in (*formulas, *writes)),
        "}",
        *epilogue,
    ]
    body = "\n".join(f"  {line}" for line in lines)
    return f'#include "reduction.h"\nLQCD_FN void finish(const Args& a, int system) {{\n{body}\n}}'
