"""Finding each solve's partner: among records by their inputs, and within runs by name and occurrence."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.track.read.record_inputs import is_solver_input
from lqcd.track.runs import (
    ABORTED,
    NO_TRAJECTORY,
    PASS,
    RETRY,
    Run,
    Series,
    Solve,
    SolveKind,
    kind_name,
    mass,
)

Indices = NDArray[np.integer[Any]]

_PLAIN: SolveKind = ("", "", "")


def pair_records(old: Sequence[Run], new: Sequence[Run]) -> list[tuple[int, int]]:
    """The indices of old and new records that belong together. The strictest likeness is tried first."""
    identities: list[Callable[[Run], str]] = [
        lambda run: run.problem and run.problem + _identity(run),
        lambda run: run.problem,
        _identity,
        system_identity,
        lambda run: run.path.name,
    ]
    partners: dict[int, int] = {}
    for identity in identities:
        taken = set(partners.values())
        waiting: dict[str, deque[int]] = defaultdict(deque)
        for index, run in enumerate(old):
            if index not in taken and (mark := identity(run)):
                waiting[mark].append(index)
        for index, run in enumerate(new):
            if index not in partners and (queue := waiting[identity(run)]):
                partners[index] = queue.popleft()
    return [(partners[index], index) for index in sorted(partners)]


def system_identity(run: Run) -> str:
    """A text that is the same for two runs if they solve the same system, by whatever solver."""
    return _identity(run, without=is_solver_input)


def _identity(run: Run, without: Callable[[str], bool] = lambda name: False) -> str:
    inputs = {name: value for name, value in (run.inputs or {}).items() if not without(name)}
    for name in ("gauge", "source"):
        if f"{name}_fingerprint" in inputs:
            inputs.pop(name, None)
    for name in ("shifts", "two_kappa_mu"):
        if isinstance(inputs.get(name), list):
            inputs[name] = sorted(inputs[name], key=repr)
    return json.dumps(inputs, sort_keys=True)


def partner_kinds(old: Run, new: Run) -> list[tuple[SolveKind, SolveKind]]:
    if (old.kind == "record") != (new.kind == "record"):
        return []
    if same := [(kind, kind) for kind in old.series if kind in new.series and kind[2] != RETRY]:
        return same
    if old.kind != "record":
        return []
    # Masses are paired by value, even with a record of a single mass. If no value is shared, by order.
    before, after = dict(_masses(old)), dict(_masses(new))
    by_value = [(kind, after[name]) for name, kind in before.items() if name in after]
    if by_value or len(before) != len(after):
        return by_value
    return list(zip(before.values(), after.values(), strict=True))


def _masses(run: Run) -> Iterator[tuple[str, SolveKind]]:
    value = (run.inputs or {}).get("two_kappa_mu")
    if isinstance(value, list):
        yield from ((kind[2], kind) for kind in run.series)
    elif isinstance(value, float) and _PLAIN in run.series:
        yield mass(value), _PLAIN


def trajectories(run: Run) -> Indices:
    """The numbers of the trajectories that have solves, in ascending order."""
    numbers = [np.zeros(0, np.int32)]
    for series in run.series.values():
        column = np.asarray(series.trajectory)
        numbers += [column[:1], column[1:][column[1:] != column[:-1]]]
    return np.setdiff1d(np.concatenate(numbers), [NO_TRAJECTORY])


def pair_solves(old: Series, new: Series, by_trajectory: bool) -> tuple[Indices, Indices]:
    if not by_trajectory:
        shared = np.arange(min(len(old), len(new)), dtype=np.int32)
        return shared, shared
    # Counting within a trajectory keeps one extra solve from displacing all the later ones.
    before, after = ((np.asarray(s.trajectory, np.int64) << 32) + occurrences(s) for s in (old, new))
    order = np.argsort(after, kind="stable").astype(np.int32)
    partners = order[np.searchsorted(after, before, sorter=order).clip(max=len(new) - 1)]
    in_old = np.flatnonzero(after[partners] == before).astype(np.int32)
    return in_old, partners[in_old]


def occurrences(series: Series) -> Indices:
    """For each solve, how many came before it in its trajectory."""
    trajectory = np.asarray(series.trajectory)
    if trajectory.min() == trajectory.max():
        return np.arange(len(series), dtype=np.int32)
    order = np.argsort(trajectory, kind="stable")
    ordered = trajectory[order]
    result = np.empty(len(series), np.int32)
    result[order] = np.arange(len(series)) - np.searchsorted(ordered, ordered)
    return result


def name_last_solves(run: Run, other: Run) -> None:
    """A killed job never names its last solves. Give them the names that the other run has there."""
    solves, run.nameless = run.nameless, []
    for solve in solves:
        if kind := _kind_at_that_point(other, run, solve):
            solve.owner = kind[0], kind[1]
            solve.parts[0] = (kind[2], *solve.parts[0][1:])
            if kind[0] and solve is solves[-1]:
                name = kind_name(kind)
                run.notes.append(f"{run.path} ends before its last solve is named; by its place it is {name}")
        run.add(solve)


def _kind_at_that_point(other: Run, run: Run, solve: Solve) -> SolveKind | None:
    if run.series and not run.series.keys() & other.series.keys():
        return None
    by_trajectory = solve.trajectory in trajectories(other)

    def positions(series: Series | None) -> Indices:
        if series is None:
            return np.zeros(0, np.int32)
        position = np.array(series.position)  # A column cannot grow while NumPy has a view of it.
        return position[np.asarray(series.trajectory) == solve.trajectory] if by_trajectory else position

    parts = ("", PASS) if solve.parts == [ABORTED] else (solve.parts[0][0],)
    candidates = []
    for kind, series in other.series.items():
        if kind[2] in parts and len(ahead := positions(series)[len(positions(run.series.get(kind))) :]):
            candidates.append((int(ahead[0]), kind))
    return min(candidates)[1] if candidates else None
