"""Run CG on a `System` and follow it from the host.

Each right-hand side ends with its true residual, computed in double, and the reason for stopping.
After a failure x is the last iterate.
"""

import math
from collections.abc import Iterator, Sequence

from solvers.cg.control import Reliable, first_scalars
from solvers.cg.options import CGOptions
from solvers.result import History, Outcome, Report
from solvers.solver import Progress
from solvers.spaces import PRECISIONS
from solvers.system import LOG_LENGTH, Snapshot, Status, System


def run_cg(
    system: System,
    options: CGOptions,
    tolerances: Sequence[float],
    progress: Progress | None = None,
    shift: float = 0.0,
    solution: int | None = None,
) -> Report:
    """Solve for each right-hand side to its own tolerance, from the system's present x."""
    storage = PRECISIONS[options.precision]
    common = first_scalars(options, storage, options.variant.error_growth)
    start = [common | {"tol2": tol * tol} for tol in tolerances]
    cycles = system.cycles(Reliable(options.variant), storage, start, shift, solution)
    ends, history = watch(cycles, progress)
    outcomes = tuple(
        Outcome(
            stop_reason=Status(int(end["status"])).name.lower(),
            iterations=int(end["iterations"]),
            true_residual=relative(end["true_rr"], end),
            precisions=(options.precision,),
        )
        for end in ends
    )
    return Report(outcomes=outcomes, iterations=sum(o.iterations for o in outcomes), history=history)


def watch(
    cycles: Iterator[Sequence[Snapshot]], progress: Progress | None
) -> tuple[Sequence[Snapshot], History]:
    """Let the cycles run until every right-hand side has stopped."""
    history = History()
    for states in cycles:
        _read_logs(states[0], history)
        if progress is not None:
            slowest = max(states, key=lambda state: state["iterations"])
            progress(int(slowest["iterations"]), relative(slowest["rr"], slowest))
        if all(state["status"] >= Status.CONVERGED for state in states):
            return states, history
    raise AssertionError("a system must go on cycling")


def relative(rr: float, state: Snapshot) -> float:
    return math.sqrt(abs(rr) / state["bb"]) if state["bb"] > 0 else 0.0


def _read_logs(state: Snapshot, history: History) -> None:
    for iteration in range(len(history.iterated), int(state["iterations"]) + 1):
        true_rr = state["true_log"][iteration % LOG_LENGTH]
        rr = state["iterated_log"][iteration % LOG_LENGTH] if iteration else true_rr
        history.iterated.append((iteration, relative(rr, state)))
        if iteration and not true_rr < 0:
            history.updates.append((iteration, relative(true_rr, state)))
