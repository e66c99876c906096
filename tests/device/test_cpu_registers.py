"""A CPU's kernels in float hold one, two or four sites in a register, as its instruction set allows."""

import platform

import numpy as np
import pytest
from tmlqcd import BOUNDS, DOUBLET, LIGHT, distance, operator, reference

import lqcd
from lqcd.device.cpu import Cpu
from lqcd.geometry.world import ALONE

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's instruction sets")

# Flags only take instructions away, so that the kernels run on any processor.
LIMITS = {"widest": "", "AVX2 at most": "-mno-avx512f", "no AVX2": "-mno-avx2"}

COUNT_AND_SUM = """
#include "platform.h"
LQCD_FN void work(const Args& a, Index item, int, Total* sums) {
  Record<4> record;
  record.fetch(a.numbers, item);
  sums[0] += PerSite<float>(1.0f);
  sums[1] += number<float>(record, 2);
}
"""


@pytest.fixture(params=["widest", "AVX2 at most", pytest.param("no AVX2", marks=pytest.mark.slow)])
def cpu(request, monkeypatch):
    monkeypatch.setenv("LQCD_CXXFLAGS", f"-march=native {LIMITS[request.param]}")
    return Cpu(ALONE)


def test_every_item_is_summed_once_when_the_last_register_is_not_full(cpu):
    numbers = np.arange(4 * 70, dtype=np.float32).reshape(-1, 4)
    for items in (1, 2, 3, 4, 5, 31, 33, 70):
        totals = cpu.site_sums(
            "count", {"numbers": numbers}, items, 2, body=COUNT_AND_SUM, constants={"SEVERAL_SITES": True}
        )
        assert totals.tolist() == [items, numbers[:items, 2].sum()]


@pytest.mark.parametrize(
    ("couplings", "name", "precision"),
    [(LIGHT, "QpQm", "half"), (DOUBLET, "QQdag", "single")],
    ids=["one flavour", "doublet"],
)
def test_the_operators_at_every_width(couplings, name, precision, cpu):
    dirac = operator(couplings, cpu)
    b = lqcd.noise(dirac)
    assert distance(dirac.apply(name, b, precision), reference(couplings).QQdag(b)) < BOUNDS[precision]
