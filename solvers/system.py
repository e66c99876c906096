"""The contract of a method that decides on the device, such as CG, with whatever holds its vectors."""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, Protocol

PERIOD = 16
"""Iterations in a cycle. Routine updates wait for the end of one, so a GPU runs it with no decision."""

LOG_LENGTH = 64
LOGS = ("iterated_log", "true_log")
"""Rings in the state, indexed by iteration modulo LOG_LENGTH, which must outlast a cycle."""

BUILT_IN_SCALARS = ("status", "last_reduction_ran", "pending_steps", "shift")
"""What every state has, beside the scalars of its method."""


class Status(IntEnum):
    ITERATING = 0
    UPDATE_DUE = 1
    CONVERGED = 2
    MAXITER = 3
    STAGNATED = 4
    BREAKDOWN = 5


State = Any
"""The vectors and scalars that outlive an iteration, as attributes. Assigning a vector stores it."""

Snapshot = Mapping[str, Any]
"""The scalars and logs of one right-hand side."""


class Method(Protocol):
    """A hashable description of an iteration. Its state also has b and x in double, `status` and the LOGS.

    It counts its `iterations` and `updates`. With shifts, x is the first of several solutions, and
    `s.update_shifted(r, zetas, betas, alphas)` does p_k = zeta_k r + beta_k p_k and x_k += alpha_k p_k for
    every k whose alpha is not 0.
    """

    def __hash__(self) -> int: ...
    @property
    def vectors(self) -> tuple[str, ...]: ...
    @property
    def scalars(self) -> tuple[str, ...]: ...
    @property
    def shift_count(self) -> int: ...

    def step(self, A: Any, s: State) -> None:
        """One iteration in the working precision. It runs while the status is ITERATING."""

    def update(self, A: Any, exact: Any, s: State) -> None:
        """A reliable update. It runs while the status is UPDATE_DUE."""


class System(Protocol):
    """(A + shift) x = b for a stack of right-hand sides, or for one with several shifts."""

    def cycles(
        self,
        method: Method,
        storage: str,
        start: Sequence[Mapping[str, float]],
        shift: float,
        solution: int | None,
    ) -> Iterator[Sequence[Snapshot]]:
        """Yield the state after each cycle of PERIOD steps and an update, for as long as the caller asks.

        `start` has the first scalars of each right-hand side; all else but x starts at zero, and an update
        comes first. With shifts, `solution` says which one to go on with as x; otherwise it is None.
        """

    def solutions(self) -> list[Any]:
        """One vector, or one for each shift. This ends the use of the system."""
