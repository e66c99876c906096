"""From a trace to the kernels that carry it out: what each loads and stores, and where sums are finished."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from lqcd.fusion.scalar_text import Commit, StateLayout, scalar_text
from lqcd.fusion.scalars import Stored, Symbol, ancestry
from lqcd.fusion.site_text import Access, SiteText
from lqcd.fusion.trace import Buffer, Launcher, Stencil, Sum, Trace
from solvers.spaces import Space


@dataclass(frozen=True, eq=False)
class Sweep:
    """A kernel over the sites, or a launcher's own kernels."""

    space: Space
    text: str
    stencil: Stencil | None
    launcher: Launcher | None
    inputs: tuple[Access, ...]
    fields: tuple[Access, ...]
    """In the text they are f0, f1 and so on."""
    reads: int
    """How many of the fields are read; the others are written."""
    factor_slots: tuple[int, ...]
    constants: tuple[float, ...]
    sums: int
    follows_last_reduction: bool
    """That reduction may have changed the status, so the sweep asks instead whether it ran."""


@dataclass(frozen=True, eq=False)
class Reduction:
    """A kernel that finishes sums and computes scalars from them."""

    text: str
    terms: tuple[tuple[Sweep, int], ...]
    """Each sum, as its sweep and its place among that sweep's sums."""
    after: int
    """The sweep after which it can start, or -1."""
    before: int
    """The sweep that needs it, or the number of sweeps."""


@dataclass(frozen=True, eq=False)
class Plan:
    sweeps: tuple[Sweep, ...]
    reductions: tuple[Reduction, ...]
    temporaries: Mapping[Buffer, Buffer]
    """Those whose lives do not overlap share memory: each maps to a number among those of its kind."""
    state_size: int
    applications: Counter[int]


@dataclass
class _Pending:
    sums: list[Sum]
    before: int
    factors: list[tuple[int, Symbol]] = field(default_factory=list)


def make_plan(trace: Trace, commit: Commit, layout: StateLayout, results: Collection[Buffer] = ()) -> Plan:
    """`results` are temporaries that must last to the end."""
    texts = _site_texts(trace, commit)
    scratch = iter(range(layout.scratch, 2**31))
    groups, factor_slots, sum_slots = _group_sums(texts, commit, scratch)
    last = groups[-1].before if groups else len(trace.passes)
    sweeps = {
        index: Sweep(
            space=text.source.space,
            text=text.text(),
            stencil=text.source.stencil,
            launcher=text.source.launcher,
            inputs=text.inputs,
            fields=text.fields,
            reads=len(text.loads),
            factor_slots=factor_slots[index],
            constants=tuple(text.constants),
            sums=len(text.sums),
            follows_last_reduction=index >= last,
        )
        for index, text in texts.items()
    }

    def position(index: int) -> int:
        return sum(other < index for other in sweeps)

    reductions = tuple(
        Reduction(
            scalar_text(
                group.sums, sum_slots, group.factors, commit if group is groups[-1] else None, layout
            ),
            tuple((sweeps[total.ready], texts[total.ready].place_of(total)) for total in group.sums),
            max((position(total.ready) for total in group.sums), default=position(group.before) - 1),
            position(group.before),
        )
        for group in groups
    )
    ordered = tuple(sweeps.values())
    return Plan(ordered, reductions, _share_temporaries(ordered, results), next(scratch), trace.applications)


def _site_texts(trace: Trace, commit: Commit) -> dict[int, SiteText]:
    """Last pass first, since a pass decides which sums and results of earlier ones are needed at all."""
    live: set[int] = set()
    wanted = list(commit.symbols())
    texts: dict[int, SiteText] = {}
    for index, source in reversed(list(enumerate(trace.passes))):
        list(ancestry(wanted, live))
        sums = [total for total in source.sums if id(total) in live]
        if sums or source.stores:
            texts[index] = SiteText(trace, index, sums)
            wanted = texts[index].factors
    return dict(reversed(texts.items()))


def _group_sums(
    texts: Mapping[int, SiteText], commit: Commit, scratch: Iterator[int]
) -> tuple[list[_Pending], dict[int, tuple[int, ...]], dict[int, int]]:
    """Finish sums as late as possible, so that as many as possible share a reduction.

    Slots are given out in the order of use, so functions that begin alike share their first kernels.
    """
    groups: list[_Pending] = []
    waiting: list[Sum] = []
    factor_slots: dict[int, tuple[int, ...]] = {}
    sum_slots: dict[int, int] = {}
    for index, text in texts.items():
        needs_sums = any(waiting and factor.ready >= waiting[0].ready for factor in text.factors)
        needs_arithmetic = not groups and not all(isinstance(factor, Stored) for factor in text.factors)
        changes_space = waiting and text.sums and waiting[0].pair[0].space.layout != text.source.space.layout
        if needs_sums or needs_arithmetic or changes_space:
            groups.append(_Pending(waiting, index))
            waiting = []
        if groups:
            placed = [(next(scratch), factor) for factor in text.factors]
            groups[-1].factors += placed
            factor_slots[index] = tuple(slot for slot, _ in placed)
        else:
            factor_slots[index] = tuple(factor.slot for factor in text.factors if isinstance(factor, Stored))
        waiting += text.sums
        sum_slots |= {id(total): next(scratch) for total in text.sums}
    if waiting or (not groups and any(True for _ in commit.symbols())):
        groups.append(_Pending(waiting, max(texts, default=0) + 1))
    return groups, factor_slots, sum_slots


def _share_temporaries(sweeps: Iterable[Sweep], results: Collection[Buffer]) -> dict[Buffer, Buffer]:
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, float] = {}
    for index, sweep in enumerate(sweeps):
        for buffer, _ in (*sweep.fields, *sweep.inputs):
            if isinstance(buffer.name, int):
                first_use.setdefault(buffer, index)
                last_use[buffer] = math.inf if buffer in results else index
    shared: dict[Buffer, Buffer] = {}
    busy_until: dict[Buffer, float] = {}
    for buffer, start in first_use.items():
        candidates = (Buffer(number, buffer.space, buffer.storage) for number in range(len(first_use)))
        shared[buffer] = free = next(each for each in candidates if busy_until.get(each, -1) < start)
        busy_until[free] = last_use[buffer]
    return shared
