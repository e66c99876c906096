"""Leapfrog and 2MN on nested timescales, as a flat sequence of kicks and drifts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lqcd.hmc.settings import Timescale

_DRIFT = -1


def schedule(timescales: Sequence[Timescale], length: float) -> Iterator[tuple[dict[int, float], float]]:
    """Each item is the kicks on one gauge field, by timescale, and the drift after them: 0 at the end."""
    kicks: dict[int, float] = defaultdict(float)
    for level, step in _moves(timescales, len(timescales) - 1, length):
        if level == _DRIFT:
            yield kicks, step
            kicks = defaultdict(float)
        else:
            kicks[level] += step
    yield kicks, 0.0


def _moves(timescales: Sequence[Timescale], level: int, length: float) -> Iterator[tuple[int, float]]:
    if level == _DRIFT:
        yield level, length
        return
    steps, outer = timescales[level].steps, timescales[level].lambda_
    first, *others = (0.5, 0.5) if outer is None else (outer, 1 - 2 * outer, outer)
    step = length / steps
    for _ in range(steps):
        yield level, first * step
        for share in others:
            yield from _moves(timescales, level - 1, step / len(others))
            yield level, share * step
