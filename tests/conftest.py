import os

import pytest
from hypothesis import settings

from lqcd.backends import gpu_problem

# Tests run side by side and under mpiexec, where threads that spin would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", "gpu"])
def backend(request):
    if request.param == "gpu" and (problem := gpu_problem()):
        pytest.skip(f"no GPU: {problem}")
    return request.param
