"""Finding each solve's partner: among records by their inputs, and within runs by name and occurrence."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.track.model import NO_TRAJECTORY, Run, Series, key_name
from solvers import CG

Indices = NDArray[np.integer[Any]]

SOLVER_INPUTS = tuple(option.name for option in fields(CG))
"""How a system is solved, as against which system."""


def pair_records(old: Sequence[Run], new: Sequence[Run]) -> list[tuple[int, int]]:
    """Positions of partners: those with equal inputs, then of the same system, then with one file name."""
    identities: list[Callable[[Run], str]] = [
        lambda run: _identity(run, without=()),
        lambda run: _identity(run, without=SOLVER_INPUTS),
        lambda run: run.path.name,
    ]
    partners: dict[int, int] = {}
    for identity in identities:
        taken = set(partners.values())
        waiting: dict[str, deque[int]] = defaultdict(deque)
        for index, run in enumerate(old):
            if index not in taken:
                waiting[identity(run)].append(index)
        for index, run in enumerate(new):
            if index not in partners and (queue := waiting[identity(run)]):
                partners[index] = queue.popleft()
    return [(partners[index], index) for index in sorted(partners)]


def _identity(run: Run, without: Sequence[str]) -> str:
    inputs = {name: value for name, value in (run.inputs or {}).items() if value is not None}
    paths = [name for name in ("gauge", "source") if f"{name}_fingerprint" in inputs]
    if isinstance(inputs.get("shifts"), list):
        inputs["shifts"] = sorted(inputs["shifts"], key=repr)
    return json.dumps({name: inputs[name] for name in sorted(inputs) if name not in (*without, *paths)})


def share_trajectories(old: Run, new: Run) -> bool:
    """Whether trajectory numbers can guide the match. A run that continues another shares none."""
    before, after = _trajectories(old), _trajectories(new)
    return bool(before & after)


def _trajectories(run: Run) -> set[int]:
    numbers: set[int] = set()
    for series in run.series.values():
        numbers.update(series.trajectory)
    return numbers - {NO_TRAJECTORY}


def pair_solves(old: Series, new: Series, by_trajectory: bool) -> tuple[Indices, Indices]:
    if not by_trajectory:
        shared = np.arange(min(len(old), len(new)), dtype=np.int32)
        return shared, shared
    # Counting within a trajectory keeps one extra solve from displacing all the later ones.
    before, after = ((np.asarray(s.trajectory, np.int64) << 32) + occurrences(s) for s in (old, new))
    _, in_old, in_new = np.intersect1d(before, after, assume_unique=True, return_indices=True)
    return in_old, in_new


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


def name_last_solve(run: Run, other: Run) -> None:
    """Name the solve in which a log ends after the one that the other run did at that point."""
    solve, run.nameless = run.nameless, None
    if solve is None:
        return
    by_trajectory = solve.trajectory in _trajectories(other)

    def positions(series: Series | None) -> Indices:
        if series is None:
            return np.zeros(0, np.int32)
        position = np.array(series.position)
        return position[np.asarray(series.trajectory) == solve.trajectory] if by_trajectory else position

    candidates = []
    if not run.series or run.series.keys() & other.series.keys():
        for key, series in other.series.items():
            ahead = positions(series)[len(positions(run.series.get(key))) :]
            if key[2] == solve.parts[0][0] and len(ahead):
                candidates.append((int(ahead[0]), key))
    monomial, phase, part = min(candidates)[1] if candidates else ("", "", "")
    run.add(monomial, phase, solve)
    if monomial:
        name = key_name((monomial, phase, part))
        run.notes.append(f"{run.path} ends before its last solve is named; by its place it is {name}")
