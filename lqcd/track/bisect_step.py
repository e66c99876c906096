"""The program that `git bisect run` calls: today's code judging the commit in the working folder."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.records import OUTCOME_LAYOUT, SETTING_LAYOUT, require_layout
from lqcd.track.comparison import Pair
from lqcd.track.sources import record_run
from lqcd.track.worktree import Checkout, DoesNotRun, git

MARK = "lqcd-step "

_EXIT_CODES = {"good": 0, "bad": 1, "skip": 125}
_ABORT = 128


def measure(checkout: Checkout, flags: Mapping[str, Any]) -> dict[str, Any]:
    record = checkout.solve(flags)
    try:
        require_layout(record, OUTCOME_LAYOUT | SETTING_LAYOUT, "it printed no record")
    except InputError as error:
        raise DoesNotRun(str(error)) from None
    return record | {"history": None}


def describe_commit(checkout: Checkout) -> dict[str, Any]:
    commit, _, subject = git(checkout.root, "log", "-1", "--no-show-signature", "--format=%H %s").partition(
        " "
    )
    return {"commit": commit, "subject": subject}


def judge(
    checkout: Checkout, flags: Mapping[str, Any], good: Mapping[str, Any], threshold: float
) -> dict[str, Any]:
    """The verdict on the commit that is checked out, against the good commit's record."""
    step = describe_commit(checkout)
    try:
        record = measure(checkout, flags)
    except DoesNotRun as reason:
        return step | {"verdict": "skip", "reason": str(reason)}
    pair = Pair.of(record_run(good, checkout.root), record_run(record, checkout.root), threshold)
    return step | {
        "verdict": "bad" if pair.regressed else "good",
        "iterations": record["iterations"],
        "converged": record["converged"],
        "changed_inputs": pair.changes.inputs,
    }


def main(plan_path: str) -> int:
    try:
        plan = json.loads(Path(plan_path).read_text())
        step = judge(Checkout(Path.cwd(), plan["timeout"]), plan["flags"], plan["good"], plan["threshold"])
    except Exception as error:  # Python's exit code of 1 would mark the commit as bad
        print(repr(error))
        return _ABORT
    print(MARK + json.dumps(step), flush=True)
    return _EXIT_CODES[step["verdict"]]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
