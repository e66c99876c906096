"""What --dry-run foretells, against what is then taken."""

import gc
import tracemalloc
from contextlib import contextmanager

import pytest
import scipy.linalg  # noqa: F401  (or a set-up would import it while memory is traced)
from support import BENCHMARK
from tmlqcd import DOUBLET, LIGHT, SHIFTS

from lqcd.device import choose_backend
from lqcd.problems.inputs import build_operator, read_inputs
from lqcd.problems.problem import Problem
from lqcd.problems.sizing import dry_run
from lqcd.solving.preparing import METHODS
from lqcd.solving.solve import attempt

HEAVY = LIGHT | {"kappa": 0.12, "tol": 1e-7}
CASES = {name: HEAVY | {"solver": name} for name in METHODS.built_in} | {
    "deflated-cg": HEAVY | {"solver": "deflated-cg", "solver.vectors": 4},
    "mg": HEAVY | {"solver": "mg", "solver.vectors": "8", "solver.rounds": 1},
    "gcr, restarted": HEAVY | {"solver": "gcr", "solver.restart": 4, "system": "full"},
    "overlap": HEAVY | {"precision": "double", "pipeline": 1, "recurrence": "overlap"},
    "point": HEAVY | {"source": "point", "maxiter": 2},
    "4 shifts": DOUBLET | {"kappa": 0.12, "shifts": SHIFTS},
    "32 shifts": HEAVY | {"shifts": [1.0] * 32},
    "the whole ladder": HEAVY | {"shifts": [1.0, 2.0], "tol": 1e-19},
}


@contextmanager
def traced_on_the_host():
    """Yields a list that ends up with the most bytes that Python and NumPy held at once."""
    tracemalloc.start()
    try:
        yield (peak := [])
        peak.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


@contextmanager
def traced_on_the_gpu():
    import cupy

    pool, peak = cupy.get_default_memory_pool(), [0]
    before = pool.used_bytes()

    def allocate(count):
        memory = pool.malloc(count)
        peak[0] = max(peak[0], pool.used_bytes() - before)
        return memory

    with cupy.cuda.using_allocator(allocate):
        yield peak


@pytest.mark.parametrize("case", CASES)
def test_the_dry_run_foretells_the_peak(case, backend):
    problem = Problem.resolve(CASES[case] | {"gauge": BENCHMARK, "backend": backend})
    field, b, _ = read_inputs(problem)
    settings = {"system": problem.system, "shifts": problem.shifts, "solver": problem.method}
    foretold = dry_run(problem)["device_bytes_per_rank"]
    gc.collect()
    with traced_on_the_gpu() if backend == "gpu" else traced_on_the_host() as peak:
        solution = attempt(build_operator(problem, field, choose_backend(backend)), b, **settings)
    if case == "the whole ladder":
        assert len(solution.outcomes[0].precisions) == 4
    assert foretold + solution.x.nbytes * (backend == "cpu") == pytest.approx(peak[0], rel=0.1)


def test_a_shift_adds_one_solution_and_one_direction():
    def size(count):
        problem = Problem.resolve(DOUBLET | {"shifts": [1.0] * count, "backend": "gpu"})
        return dry_run(problem)["device_bytes_per_rank"]

    assert size(5) - size(4) == pytest.approx(2 * (8**3 * 16 // 2) * (192 + 96), abs=1000)  # and its scalars
