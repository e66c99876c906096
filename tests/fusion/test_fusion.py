"""What the recurrences are compiled into."""

import numpy as np
import pytest

import lqcd
from lqcd.fusion.loop import plan_method
from lqcd.fusion.scalars import TraceError
from lqcd.wilson.operators import Normal
from solvers import Recurrence, Step, dot
from solvers.cg.classic import CLASSIC
from solvers.cg.control import Reliable
from solvers.cg.multishift import MultiShift
from solvers.cg.variants import find_recurrence, recurrence_names


def plan_of(method, shifted=False):
    unit = lqcd.GaugeField(np.broadcast_to(np.eye(3), (2, 2, 2, 2, 4, 3, 3)))
    A = Normal(lqcd.Dirac(unit, kappa=0.1, backend="cpu").schur)
    return plan_method(method, A, "half", shifted=shifted).step


def step_of(recurrence):
    return plan_of(Reliable(find_recurrence(recurrence)))


def test_classic_cg_is_five_kernels_and_two_reductions_and_never_stores_Ap():
    plan = step_of(CLASSIC)
    written = [[access.buffer.name for access in sweep.fields[sweep.reads :]] for sweep in plan.sweeps]
    assert len(plan.sweeps) == 5
    assert written[3:] == [["r"], ["p"]]
    assert len(plan.reductions) == len(plan_of(MultiShift(4), True).reductions) == 2


@pytest.mark.parametrize("name", recurrence_names())
def test_a_pipelined_recurrence_has_one_reduction(name):
    assert len(step_of(name).reductions) == 1


def test_overlap_applies_the_operator_while_its_reduction_travels():
    plan = step_of("overlap")
    (reduction,) = plan.reductions
    assert [sweep.stencil is not None for sweep in plan.sweeps[reduction.after + 1 : reduction.before]] == [
        True
    ] * 3


def branches(A, s):
    return Step(1.0 if dot(s.r, s.r) > 0 else 0.0, 0.0, 0.0)


def misspells(A, s):
    s.q = s.p


def uses_a_lost_value(A, s):
    old = s.r
    s.r = s.p
    s.p = dot(s.r, s.r) * old
    return Step(1.0, 0.0, 0.0)


def reads_x(A, s):
    s.x += s.rr * s.p
    s.p = s.r
    return Step(1.0, 0.0, dot(s.x, s.x))


@pytest.mark.parametrize(
    ("step", "kind", "advice"),
    [
        (branches, TraceError, "where"),
        (misspells, TypeError, "declare"),
        (uses_a_lost_value, TraceError, "keep a copy"),
        (reads_x, TraceError, "only add to x"),
    ],
)
def test_what_cannot_be_compiled_is_explained(step, kind, advice):
    with pytest.raises(kind, match=advice):
        step_of(Recurrence(step))
