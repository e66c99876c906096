"""The search for the changed inputs behind a regression, which serves records and input files alike."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from lqcd.track.judge.run_verdict import RunPair

KeyGroup = tuple[str, ...]
"""Inputs that can only be swapped together, such as a solver and its options. The first names the group."""
Experiment = dict[str, Any]
Mixture = Callable[[frozenset[KeyGroup]], RunPair]
"""Runs the old inputs with the given units of the new ones, and compares that with the old run."""

NOTHING_TO_EXPLAIN = "There is no regression to explain."

# Every input moves a count a little, so culprits answer for most of a regression rather than all of it.
_REPRODUCED = 0.5
_CURED = 0.2


class Inconclusive(Exception):
    """These inputs cannot be combined."""


def find_culprits(
    units: Sequence[KeyGroup], target: RunPair, mixture: Mixture, second_run: Mixture | None
) -> dict[str, Any]:
    """`second_run` repeats the runs on which the result rests, unless they cannot come out otherwise."""

    def accounts(chosen: frozenset[KeyGroup], run: Mixture = mixture) -> bool:
        """These inputs bring the regression about, and without them it goes away."""
        try:
            if _share_of_regression(run(chosen), target) < _REPRODUCED:
                return False
            return _share_of_regression(run(frozenset(units) - chosen), target) <= _CURED
        except Inconclusive:
            return False

    found = smallest_set(units, accounts)
    culprits = sorted(unit[0] for unit in found)
    listed = " and ".join(culprits)
    if second_run and not accounts(found, second_run):
        conclusion = (
            f"The search led to {listed}, but a second run did not confirm that. "
            "The runs are not repeatable, so no input is blamed."
        )
        return {"cause": "unknown", "culprits": [], "conclusion": conclusion}
    listed += " together account" if len(culprits) > 1 else " accounts"
    return {"cause": "inputs", "culprits": culprits, "conclusion": f"{listed} for the regression."}


def smallest_set(
    units: Collection[KeyGroup], accounts: Callable[[frozenset[KeyGroup]], bool]
) -> frozenset[KeyGroup]:
    """A set that accounts for the regression, and from which no unit can be dropped.

    It drops halves, then quarters and so on, as in delta debugging (Zeller and Hildebrandt, 2002).
    """
    kept, size = list(units), len(units)
    while size > 1:
        size = (min(size, len(kept)) + 1) // 2
        for chunk in [kept[start : start + size] for start in range(0, len(kept), size)]:
            rest = [unit for unit in kept if unit not in chunk]
            if rest and accounts(frozenset(rest)):
                kept = rest
    # Two harmless inputs that only run together cannot be dropped one at a time. So try each group alone too.
    alone = (frozenset([unit]) for unit in kept if len(kept) > 2)
    return next(filter(accounts, alone), frozenset(kept))


def _share_of_regression(pair: RunPair, target: RunPair) -> float:
    """How much of the regression a mixture shows: 0 is the old run and 1 the new one."""
    name, size = next((name, size) for name, size in target.symptoms.items() if size)
    if name in ("work", "time"):
        share = 1.0 if pair.symptoms["failed solves"] else pair.symptoms[name] / size
    else:
        share = float(pair.symptoms[name] > 0)
    if share < _REPRODUCED and (pair.new.error or not pair.matches):
        raise Inconclusive
    return share
