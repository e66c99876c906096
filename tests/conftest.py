import os

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from lqcd.device import gpu_problem

# Tests run side by side and under mpiexec, where threads and ranks that spin would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
os.environ.setdefault("OMPI_MCA_rmaps_base_oversubscribe", "1")
os.environ.setdefault("OMPI_MCA_hwloc_base_binding_policy", "none")  # or all jobs compile on the same cores
threadpool_limits(1, "blas")  # NumPy has read its environment already

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests that take a CPU long.")


def pytest_runtest_setup(item):
    on_gpu = hasattr(item, "callspec") and item.callspec.params.get("backend") == "gpu"
    if item.get_closest_marker("slow") and not on_gpu and not item.config.getoption("--slow"):
        pytest.skip("slow on a CPU; run it with --slow")


@pytest.fixture(params=["cpu", "gpu"])
def backend(request):
    if request.param == "gpu" and (problem := gpu_problem()):
        pytest.skip(f"no GPU: {problem}")
    return request.param
