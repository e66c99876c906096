"""The bytes that kernels move, from which a solve's `work` follows.

They are counted and not measured: every kernel is taken to read or write each of its fields and matrices
once. So a rerun gives the same number. Halos and the partial sums of reductions are left out.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from lqcd.fields.batch import Batch
from lqcd.fusion.plan import Plan
from lqcd.fusion.trace import OwnKernels


@dataclass
class Meter:
    bytes: int = 0
    """What the kernels of this rank have moved so far."""


_METERS: ContextVar[tuple[Meter, ...]] = ContextVar("meters", default=())


@contextmanager
def metered() -> Iterator[Meter]:
    """Count what this thread's kernels move within the block. Such blocks may be nested."""
    token = _METERS.set((*_METERS.get(), meter := Meter()))
    try:
        yield meter
    finally:
        _METERS.reset(token)


def count_bytes(moved: int) -> None:
    for meter in _METERS.get():
        meter.bytes += moved


@dataclass(frozen=True)
class Traffic:
    """The bytes of one run of a plan."""

    vectors: int
    """Those of the vectors of one right-hand side."""
    matrices: int
    """Those of links and other matrices, which the right-hand sides of a stack share."""

    @classmethod
    def of(cls, plan: Plan, batch: Batch) -> "Traffic":
        buffers = [access.buffer for sweep in plan.sweeps for access in (*sweep.inputs, *sweep.fields)]
        return cls(
            sum(each.space.source_bytes(each.storage) for each in buffers),  # type: ignore[attr-defined]
            sum(sweep.stencil.matrix_bytes(batch) for sweep in plan.sweeps if sweep.stencil)
            + sum(
                each.launcher.matrix_bytes for each in plan.sweeps if isinstance(each.launcher, OwnKernels)
            ),
        )
