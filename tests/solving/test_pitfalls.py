"""Ways in which solvers of this kind have failed their users."""

import pickle
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BENCHMARK
from tmlqcd import DOUBLET, LIGHT, PRECISIONS, SHIFTS, gauge, operator, residual

import lqcd
import lqcd.fusion.loop
from lqcd.device import choose_backend
from lqcd.device.backend import Together
from lqcd.device.cpu import Cpu
from lqcd.fields.domain import Domain
from lqcd.geometry.lattice import Lattice
from lqcd.geometry.world import ALONE, World
from lqcd.solving.solve import attempt


def same(a, b):
    return np.array_equal(a.x, b.x) and a.history == b.history and a.outcomes == b.outcomes


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_iteration_limit_raises_with_the_true_residual(precision, backend):
    dirac = operator(LIGHT, backend)
    b = lqcd.noise(dirac)
    with pytest.raises(lqcd.NotConverged, match="raise maxiter") as failure:
        lqcd.solve(dirac, b, precision=precision, maxiter=21)
    solution = failure.value.solution
    assert (solution.iterations, solution.stop_reason) == (21, "maxiter")
    assert solution.true_residual == pytest.approx(residual(LIGHT, solution.x, b), rel=1e-9)


@pytest.mark.parametrize(
    "settings", [{}, {"pipeline": 1}, {"updates": "delta"}, {"system": "full"}, {"tol": 1e-300}], ids=str
)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_tolerance_out_of_reach_ends_soon_as_stagnated(precision, settings, backend):
    dirac = operator(LIGHT, backend)
    solution = attempt(dirac, lqcd.noise(dirac), precision=precision, **{"tol": 1e-19, **settings})
    assert solution.stop_reason == "stagnated"
    assert solution.iterations < 400
    assert solution.true_residual < 1e-14


def test_a_residual_that_rises_for_long_is_not_taken_for_divergence(backend):
    dirac = operator({"kappa": 0.138, "csw": 1.75, "two_kappa_mu": 0.0002}, backend, gauge(BENCHMARK))
    solution = lqcd.solve(dirac, lqcd.noise(dirac))
    lowest = np.minimum.accumulate([residual for _, residual in solution.history.iterated])
    assert np.unique(lowest, return_counts=True)[1].max() > 100, (
        "it never went 100 iterations without a new low"
    )


def test_overlap_in_half_precision_ends_honestly_on_a_hard_problem(backend):
    couplings, field = {"kappa": 0.1385, "csw": 1.74, "two_kappa_mu": 0.0011}, gauge(BENCHMARK)
    dirac = operator(couplings, backend, field)
    b = lqcd.noise(dirac)
    solution = attempt(dirac, b, pipeline=1, recurrence="overlap", maxiter=3000)
    assert solution.stop_reason in ("stagnated", "breakdown")
    assert solution.true_residual == pytest.approx(residual(couplings, solution.x, b, field=field), rel=1e-6)


@pytest.mark.parametrize(
    "settings",
    [{}, {"precision": "double"}, {"pipeline": 1}, {"system": "full"}, {"shifts": [0.1, 1.0]}],
    ids=str,
)
def test_a_zero_source_gives_zero(settings, backend):
    dirac = operator(LIGHT, backend)
    solution = lqcd.solve(dirac, np.zeros(dirac.shape), **settings)
    assert not solution.x.any()
    assert (solution.iterations, solution.true_residual) == (0, 0)


@pytest.mark.parametrize("settings", [*({"precision": p} for p in PRECISIONS), {"system": "full"}], ids=str)
def test_the_scale_of_the_source_changes_nothing(settings, backend):
    dirac = operator(LIGHT, backend)
    b = lqcd.noise(dirac)
    plain = lqcd.solve(dirac, b, **settings)
    for scale in (2.0**-160, 2.0**160, 2.0**-900, 2.0**900):
        scaled = lqcd.solve(dirac, scale * b, **settings)
        assert np.array_equal(scaled.x, scale * plain.x)
        assert scaled.history == plain.history


def test_nothing_leaks_from_one_solve_to_the_next(backend):
    dirac = operator(LIGHT, backend)
    a, b = lqcd.noise(dirac, 1), lqcd.noise(dirac, 2)
    first = lqcd.solve(dirac, a)
    for settings in (
        {"maxiter": 7},
        {"pipeline": 1, "recurrence": "overlap"},
        {"system": "full"},
        {"tol": 1e-19},
    ):
        attempt(dirac, b, **settings)
        assert same(lqcd.solve(dirac, a), first)
    lqcd.solve(operator(LIGHT | {"kappa": 0.1}, backend), b)
    assert same(lqcd.solve(dirac, a), first)


def fresh(backend, debug=False):
    if backend == "cpu":
        return Cpu(ALONE, debug)
    return type(choose_backend("gpu"))(ALONE, 0, debug)


def replaying(backend, monkeypatch):
    """A CPU that takes a GPU's path: it enqueues whole cycles, due or not, and reads their states late."""
    backend.has_graphs = True
    monkeypatch.setattr(backend, "record", Together)


def reversing(backend, monkeypatch):
    site_kernel = backend.site_kernel

    def reversed_kernel(*arguments, backwards=False, **options):
        return site_kernel(*arguments, backwards=not backwards, **options)

    monkeypatch.setattr(backend, "site_kernel", reversed_kernel)


@pytest.mark.parametrize(("threads", "block", "ahead"), [(2, 64, 0), (3, 128, 1000)])
def test_the_launch_shape_and_the_queue_change_nothing(threads, block, ahead, backend, monkeypatch):
    b = lqcd.noise(operator(LIGHT))
    expected, other = lqcd.solve(operator(LIGHT, backend), b), fresh(backend)
    other.threads, other.block, other.launches_early = threads, block, False
    monkeypatch.setattr(lqcd.fusion.loop, "CYCLES_BEFORE_RUNNING_AHEAD", ahead)
    reversing(other, monkeypatch)
    if backend == "cpu":
        replaying(other, monkeypatch)
    assert same(lqcd.solve(operator(LIGHT, other), b), expected)


@pytest.mark.parametrize(
    ("settings", "sources"),
    [
        ({}, 1),
        ({"pipeline": 1, "recurrence": "overlap"}, 1),
        ({"shifts": SHIFTS}, 1),
        ({"system": "full"}, 3),
    ],
    ids=str,
)
def test_a_gpu_without_graphs_gives_the_same_bits(settings, sources, backend, monkeypatch):
    """As on AMD's cards, which also have no early launches."""
    if backend == "cpu":
        pytest.skip("a CPU never has graphs")
    dirac, plain = operator(LIGHT, backend), fresh(backend)
    plain.has_graphs = plain.launches_early = False
    monkeypatch.setattr(plain, "record", lambda tasks: pytest.fail("it captured a graph"))
    b = np.stack([lqcd.noise(dirac, seed) for seed in range(sources)]).squeeze()
    assert same(lqcd.solve(operator(LIGHT, plain), b, **settings), lqcd.solve(dirac, b, **settings))


@pytest.mark.parametrize(
    ("couplings", "settings", "sources"),
    [
        (LIGHT, {}, None),
        (LIGHT, {"precision": "double", "system": "full"}, None),
        (LIGHT, {"pipeline": 1, "recurrence": "overlap"}, None),
        (LIGHT, {}, 3),
        (DOUBLET, {"shifts": SHIFTS}, None),
    ],
)
def test_the_debug_mode_poisons_new_buffers_and_changes_nothing(couplings, settings, sources, backend):
    debugging = fresh(backend, debug=True)
    assert np.isnan(debugging.to_host(debugging.allocate(64)).view(np.float32)).all()
    dirac = operator(couplings, backend)
    b = np.stack([lqcd.noise(dirac, seed) for seed in range(sources)]) if sources else lqcd.noise(dirac)
    assert same(lqcd.solve(operator(couplings, debugging), b, **settings), lqcd.solve(dirac, b, **settings))


def test_the_debug_mode_is_switched_on_by_the_environment(monkeypatch):
    monkeypatch.setenv("LQCD_DEBUG", "1")
    assert choose_backend("cpu").debug


_NEIGHBOURS = """
#include "geometry.h"
LQCD_FN void work(const Args& a, int item, int, double*) {
  const Site site(a, ((const int*)a.sites)[item]);
  int* found = (int*)a.neighbours + 8 * item;
  UNROLL for (int k = 0; k < 8; k++) found[k] = site.neighbour(k / 2, k % 2 ? -1 : 1);
}"""


def neighbours_agree(dims, sites, backend):
    domain, xp = Domain(Lattice(dims), backend, "auto"), backend.xp
    found = xp.empty((len(sites), 4, 2), np.int32)
    arguments = domain.geometry[1] | {"sites": xp.asarray(sites, np.int32), "neighbours": found}
    backend.site_kernel("neighbours", arguments, len(sites), body=_NEIGHBOURS)()
    at = np.array(np.unravel_index(2 * np.array(sites), dims, order="F"))
    at[0] += 1 - at.sum(axis=0) % 2
    steps = np.eye(4, dtype=int)[:, None, :, None] * np.array([1, -1])[:, None, None]
    expected = np.ravel_multi_index(np.moveaxis(at + steps, 2, 0), dims, mode="wrap", order="F") // 2
    return np.array_equal(backend.to_host(found), np.moveaxis(expected, 2, 0))


@given(st.tuples(*[st.integers(1, 76).map(lambda n: 2 * n)] * 4), st.lists(st.floats(0, 1), min_size=1))
def test_neighbours_on_any_block_that_a_rank_may_hold(dims, places):
    last = np.prod(dims) // 2 - 1
    assert neighbours_agree(dims, [0, last, *(int(last * place) for place in places)], choose_backend("cpu"))


def test_indices_hold_for_192_cubed_by_384(backend):
    backend = choose_backend(backend)
    last = 192**3 * 48 // 2 - 1
    assert neighbours_agree((192, 192, 192, 48), [0, last // 3, last - 96, last], backend)
    corner = Lattice((192, 192, 192, 384), (96, 96, 96, 2), type("Last", (World,), {"rank": 2 * 96**3 - 1})())
    assert corner.site_numbers()[-1, -1, -1, -1] == 192**3 * 384 - 1

    site = (
        2**32 // 192 + 1000
    )  # its byte offset needs more than 32 bits; the pages before it are never touched
    field, out = backend.xp.empty(192 * (site + 32), np.uint8), backend.xp.zeros(1)
    body = """#include "spinor.h"
    LQCD_FN void work(const Args& a, int, int, double*) {
      Spinor<double> s = {};
      s.q[0].v[0] = 7;
      store<double>(a.field, a.site, s);
      char* column = column_of<double>(a.field, 2, a.site / 64 * 32);
      *(double*)a.out = load_spinor<double>(column, a.site % 64).q[0].v[0];
    }"""
    backend.site_kernel("far", {"field": field, "site": site, "out": out}, 1, body=body)()
    assert out[0] == 7
    assert 7 in field[192 * (site - 32) :].view(np.float64)


def test_threads_that_share_an_operator_take_turns(backend):
    dirac = operator(LIGHT, backend)
    sources = [lqcd.noise(dirac, seed) for seed in range(2)]
    alone = [lqcd.solve(dirac, b) for b in sources]
    with ThreadPoolExecutor(1) as thread:
        second = []

        def start_the_second(iterations, residual):
            if iterations and not second:
                second.append(thread.submit(lqcd.solve, dirac, sources[1]))
                wait(second, timeout=0.3)

        assert same(lqcd.solve(dirac, sources[0], progress=start_the_second), alone[0])
        assert same(second[0].result(), alone[1])


def test_a_source_that_qpqm_would_drop_is_refused(backend):
    dirac = operator(LIGHT, backend)
    point = lqcd.point_sources(dirac)[0]
    for source in (point, np.stack([lqcd.noise(dirac), point])):
        with pytest.raises(lqcd.InputError, match="even sites"):
            lqcd.solve(dirac, source)


def test_a_failure_survives_pickling():
    dirac = operator(LIGHT)
    with pytest.raises(lqcd.NotConverged) as failure:
        lqcd.solve(dirac, lqcd.noise(dirac), maxiter=2)
    copy = pickle.loads(pickle.dumps(failure.value))
    assert str(copy) == str(failure.value)
    assert same(copy.solution, failure.value.solution)
