"""From a trace to the kernels that carry it out: what each loads and stores, and where sums are finished.

A plan knows no precision, lattice or address, so it is made once per process.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from lqcd.fusion.scalar_text import Commit, StateLayout, scalar_text
from lqcd.fusion.scalars import Stored, Symbol, TraceError, ancestry
from lqcd.fusion.site_text import Access, SiteText
from lqcd.fusion.trace import Home, Hop, Pass, Sum, Trace, TracedState
from solvers.system import LOGS


@dataclass(frozen=True, eq=False)
class Sweep:
    """A kernel over the sites."""

    text: str
    hop: Hop | None
    neighbours: Access | None
    fields: tuple[Access, ...]
    """In the text they are f0, f1 and so on."""
    reads: int
    """How many of the fields are read; the others are written."""
    factor_slots: tuple[int, ...]
    sums: int
    latched: bool
    """The status has moved on by the time it runs, so it asks whether the last reduction ran."""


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
    temporaries: Mapping[Home, int]
    """The buffer that each temporary takes among those of its precision."""
    state_size: int
    ring: str | None
    """The vector whose past values the deferred updates need."""
    ring_offset: int


@dataclass
class _Pending:
    sums: list[Sum]
    before: int
    factors: list[tuple[int, Symbol]] = field(default_factory=list)


def make_plan(
    function: Callable[[TracedState], None],
    vectors: Mapping[str, bool],
    layout: StateLayout,
    defers: bool = False,
) -> Plan:
    """`vectors` names the fields, and says which are in double. With `defers`, updates of x may wait."""
    trace = Trace(vectors, layout.slots, defers)
    function(TracedState(trace, LOGS))
    commit = Commit(
        [
            (layout.slots[name], value)
            for name, value in trace.scalars.items()
            if _changed(value, layout.slots[name])
        ],
        trace.logged,
        None if trace.deferred is None else trace.deferred.weights,
    )
    texts = _site_texts(trace, commit)
    ring, ring_offset = _ring(trace, texts.values())
    scratch = iter(range(layout.scratch, 2**31))
    groups, factor_slots = _group_sums(texts, commit, scratch)
    last = groups[-1].before if groups else len(trace.passes)
    sweeps = {
        index: Sweep(
            *(text.text(), text.source.hop, text.neighbours, text.fields, len(text.loads)),
            *(factor_slots[index], len(text.sums), index >= last),
        )
        for index, text in texts.items()
    }
    sum_slots = {id(total): next(scratch) for group in groups for total in group.sums}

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
    return Plan(ordered, reductions, _share_temporaries(ordered), next(scratch), ring, ring_offset)


def _changed(value: Symbol, slot: int) -> bool:
    return not (isinstance(value, Stored) and value.slot == slot)


def _site_texts(trace: Trace, commit: Commit) -> dict[int, SiteText]:
    """Last pass first, since a pass decides which sums and results of earlier ones are needed at all."""
    wanted = list(commit.symbols())
    texts: dict[int, SiteText] = {}
    for index in reversed(range(len(trace.passes))):
        source: Pass = trace.passes[index]
        live = {id(node) for node in ancestry(wanted)}
        sums = [total for total in source.sums if id(total) in live]
        if sums or source.stores:
            texts[index] = SiteText(trace, index, sums)
            wanted += texts[index].factors
    return dict(reversed(texts.items()))


def _group_sums(
    texts: Mapping[int, SiteText], commit: Commit, scratch: Iterable[int]
) -> tuple[list[_Pending], dict[int, tuple[int, ...]]]:
    """Finish sums as late as possible, so that as many as possible share a reduction."""
    groups: list[_Pending] = []
    waiting: list[Sum] = []
    factor_slots: dict[int, tuple[int, ...]] = {}
    for index, text in texts.items():
        needs_sums = any(waiting and factor.ready >= waiting[0].ready for factor in text.factors)
        needs_arithmetic = not groups and not all(isinstance(factor, Stored) for factor in text.factors)
        if needs_sums or needs_arithmetic:
            groups.append(_Pending(waiting, index))
            waiting = []
        if groups:
            placed = list(zip(scratch, text.factors, strict=False)) if text.factors else []
            groups[-1].factors += placed
            factor_slots[index] = tuple(slot for slot, _ in placed)
        else:
            factor_slots[index] = tuple(factor.slot for factor in text.factors if isinstance(factor, Stored))
        waiting += text.sums
    if waiting or (not groups and any(True for _ in commit.symbols())):
        groups.append(_Pending(waiting, max(texts, default=0) + 1))
    return groups, factor_slots


def _ring(trace: Trace, texts: Iterable[SiteText]) -> tuple[str | None, int]:
    if trace.deferred is None:
        return None, 0
    vector = trace.deferred.vector
    assert vector.home is not None
    name = str(vector.home.name)
    final = trace.vectors.get(name)
    if (
        vector.home.exact
        or final is None
        or final.written < 0
        or (vector.written >= 0 and vector is not final)
    ):
        raise TraceError(
            "x must grow by the first or the last value of a working vector that each step renews"
        )
    if any(access.home.name == "x" for text in texts for access in text.fields):
        raise TraceError("a step may only add to x, once: its value is not known until the next update")
    return name, int(vector is final)


def _share_temporaries(sweeps: Iterable[Sweep]) -> dict[Home, int]:
    spans: dict[Home, list[int]] = {}
    for index, sweep in enumerate(sweeps):
        for access in (*sweep.fields, sweep.neighbours):
            if access is not None and isinstance(access.home.name, int):
                spans.setdefault(access.home, []).append(index)
    buffers: dict[Home, int] = {}
    for home, uses in spans.items():
        busy = {
            n for other, n in buffers.items() if other.exact == home.exact and spans[other][-1] >= uses[0]
        }
        buffers[home] = min(set(range(len(busy) + 1)) - busy)
    return buffers
