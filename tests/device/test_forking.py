"""A process that is forked after a solve solves too, or raises an error that names fork."""

from support import python

# Each case has a process of its own, with OpenMP threads, and without pytest's.
PRELUDE = """
import multiprocessing, sys, threading, numpy as np, lqcd, lqcd.fields.transfer
from support import SMALL

lqcd.fields.transfer._THREADED_BYTES = 0

def build(backend=sys.argv[1]):
    return lqcd.Dirac(lqcd.load_gauge(SMALL), kappa=0.134, csw=1.69, two_kappa_mu=0.008, backend=backend)

def solve(operator=None, **settings):
    operator = operator or dirac
    return lqcd.solve(operator, lqcd.noise(operator), tol=1e-3, **settings).x

def solve_anew():
    return solve(build())

def in_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(200)

def refusal(function, *arguments):
    try:
        in_child(function, *arguments)
    except lqcd.InputError as error:
        return str(error)
"""


def run(script, backend="cpu", **options):
    result = python("-c", PRELUDE + script, backend, env={"OMP_NUM_THREADS": "2"}, **options)
    assert result.returncode == 0, result.stderr


def test_a_child_solves_with_new_and_inherited_operators_even_while_a_thread_is_solving():
    run("""
dirac = build()
expected = solve()
assert np.array_equal(in_child(solve_anew), expected)

started, forked = threading.Event(), threading.Event()
def pause(iterations, residual):
    started.set()
    forked.wait()
thread = threading.Thread(target=solve, kwargs={"progress": pause}, daemon=True)
thread.start()
started.wait()
assert np.array_equal(in_child(solve), expected)
forked.set()
assert np.array_equal(solve(), expected)
""")


def test_a_job_that_is_under_way_at_the_fork_is_done_in_the_child():
    run("""
import time
from lqcd.device.forking import Pool
pool = Pool(1)
job = pool.submit(lambda: time.sleep(0.2) or 6)
def results():
    return job.result(), pool.submit(int, "7").result()
assert in_child(results) == results() == (6, 7)
""")


def test_a_backend_that_is_lost_at_a_fork_says_so(backend):
    run(
        """
from lqcd.device import choose_backend, forking
dirac = build()
expected = solve()
if dirac.backend == "cpu":
    forking.lose_at_fork(choose_backend("cpu"), "the GPU")
for function in (solve, solve_anew):
    assert "forked from one that uses the GPU" in refusal(function)
assert np.array_equal(solve(), expected)
""",
        backend,
    )


def test_a_child_of_a_gpus_user_does_not_take_the_cpu_unasked():
    run("""
from unittest.mock import Mock
from lqcd.device import choose_backend, gpu_problem
sys.modules["cupy"] = Mock()
assert gpu_problem() is None
assert "fork" in refusal(choose_backend, "auto")
def name_of_the_cpu():
    return choose_backend("cpu").name
assert in_child(name_of_the_cpu) == "cpu"
""")


def test_the_child_of_a_rank_is_alone():
    run(
        """
from lqcd.device import choose_backend
from lqcd.geometry.world import launched_world
cpu = choose_backend("cpu", launched_world())
def ranks():
    return lqcd.load_gauge(SMALL).lattice.world.size
def use_the_parents():
    return cpu.free_bytes()
assert (ranks(), in_child(ranks)) == (2, 1)
assert "forked from one that uses MPI" in refusal(use_the_parents)
""",
        ranks=2,
    )
