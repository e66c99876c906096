import numpy as np
import pytest
from support import COARSE, ROOT, SMALL_32
from tmlqcd import (
    DOUBLET,
    LIGHT,
    PRECISIONS,
    WITH_RHO,
    cases,
    distance,
    gauge,
    odd_part,
    operator,
    reference,
    residual,
    source,
    stored,
)

import lqcd
from lqcd.solving.solve import attempt

SOLUTIONS = {"x_QpQm_rho0": (LIGHT, "qpqm"), "x_QpQm_rho": (WITH_RHO, "qpqm"), "x_tmclover": (LIGHT, "full")}


@pytest.mark.parametrize("pipeline", [0, 1])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("case", SOLUTIONS)
def test_tmlqcds_solutions(case, precision, pipeline, backend):
    couplings, system = SOLUTIONS[case]
    expected = stored(case)
    solution = lqcd.solve(
        operator(couplings, backend),
        source(expected.shape),
        system=system,
        precision=precision,
        pipeline=pipeline,
    )
    assert distance(solution.x, expected) < 1e-7
    if precision == "double":
        assert abs(solution.iterations - cases()["small"]["solutions"][case]["iterations_1e10"]) <= 3


OVER_1000_ITERATIONS = (3, 4, 6, 9)


@pytest.mark.parametrize(
    "number", [pytest.param(n, marks=[pytest.mark.slow] * (n in OVER_1000_ITERATIONS)) for n in range(12)]
)
def test_counts_in_double_are_tmlqcds(number, backend):
    case = cases()["cg_counts"][number]
    field = gauge(next(ROOT.glob(f"[lr]*/*/{case['gauge']}")))
    dirac = operator({name: case[name] for name in ("kappa", "csw", "two_kappa_mu", "rho")}, backend, field)
    solution = lqcd.solve(dirac, source(dirac.shape), precision="double")
    assert solution.iterations == pytest.approx(case["iterations_1e10"], rel=0.02)
    assert np.linalg.norm(solution.x) ** 2 == pytest.approx(case["x_norm2"], rel=1e-6)


@pytest.mark.parametrize("updates", ["adaptive", "delta"])
@pytest.mark.parametrize("recurrence", [None, "stable", "meurant", "overlap"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_reported_residual_is_the_true_one(precision, recurrence, updates, backend):
    dirac = operator(LIGHT, backend)
    b = lqcd.noise(dirac)
    solution = lqcd.solve(
        dirac, b, precision=precision, pipeline=int(bool(recurrence)), recurrence=recurrence, updates=updates
    )
    assert solution.true_residual <= 1e-10
    assert residual(LIGHT, solution.x, b) == pytest.approx(solution.true_residual, rel=1e-4)
    assert np.array_equal(solution.x, odd_part(solution.x))
    assert solution.history.updates[-1] == (solution.iterations, solution.true_residual)
    assert [iteration for iteration, _ in solution.history.iterated] == list(range(solution.iterations + 1))


@pytest.mark.parametrize("couplings", [LIGHT, DOUBLET], ids=["one flavour", "doublet"])
def test_the_full_system_reports_the_residual_of_M(couplings, backend):
    dirac = operator(couplings, backend)
    b = lqcd.noise(dirac)
    solution = lqcd.solve(dirac, b, system="full")
    assert distance(reference(couplings).M(solution.x), b) == pytest.approx(solution.true_residual, rel=1e-4)
    assert solution.true_residual <= 1e-10


def test_a_source_that_the_even_sites_solve_alone():
    dirac = operator(LIGHT)
    x = lqcd.noise(dirac) - odd_part(lqcd.noise(dirac))
    assert distance(lqcd.solve(dirac, reference(LIGHT).M(x), system="full").x, x) < 1e-13


@pytest.mark.parametrize("precision", PRECISIONS)
def test_with_32_bit_links_the_residual_is_that_of_the_links_as_given(precision, backend):
    field = gauge(SMALL_32)
    dirac = operator(LIGHT, backend, field)
    b = lqcd.noise(dirac)
    assert residual(LIGHT, lqcd.solve(dirac, b, precision=precision, tol=1e-13).x, b, field=field) < 1.01e-13


@pytest.mark.slow
def test_meurants_recurrence_regresses_and_the_stable_one_does_not(backend):
    dirac = operator({"kappa": 0.148, "csw": 1.75, "two_kappa_mu": 0.001}, backend, gauge(COARSE))
    b = lqcd.noise(dirac)
    classic = lqcd.solve(dirac, b, updates="delta").iterations
    limit = int(1.5 * classic)
    assert (
        attempt(dirac, b, updates="delta", pipeline=1, recurrence="meurant", maxiter=limit).stop_reason
        == "maxiter"
    )
    assert lqcd.solve(dirac, b, pipeline=1).iterations <= 1.1 * lqcd.solve(dirac, b).iterations


def test_any_numeric_type_and_memory_order_of_a_source():
    dirac = operator(LIGHT)
    b = source(dirac.shape)
    expected = lqcd.solve(dirac, b).x
    for same in (b.astype(np.complex64), np.asfortranarray(b), b.astype(">c16"), b.tolist()):
        assert np.array_equal(lqcd.solve(dirac, same).x, expected)


def test_cupy_arrays_stay_on_the_device(backend):
    if backend == "cpu":
        pytest.skip("CuPy arrays need a GPU")
    import cupy

    field = lqcd.GaugeField(cupy.asarray(gauge().links))
    for where in ("gpu", "cpu"):
        dirac, b = operator(LIGHT, where, field), source(operator(LIGHT).shape)
        with cupy.cuda.Stream(non_blocking=True):
            x, image = lqcd.solve(dirac, cupy.asarray(b)).x, dirac.apply("M", cupy.asarray(b))
            assert isinstance(x, cupy.ndarray)
            assert np.array_equal(x.get(), lqcd.solve(operator(LIGHT, where), b).x)
            assert distance(image.get(), reference(LIGHT).M(b)) < 1e-13


def test_progress_is_told_and_can_interrupt(backend):
    dirac, told = operator(LIGHT, backend), []
    b = lqcd.noise(dirac)
    solution = lqcd.solve(dirac, b, progress=lambda *state: told.append(state))
    assert told[0] == (0, 1.0)
    assert told[-1] == (solution.iterations, solution.true_residual)

    def interrupt(iterations, residual):
        if iterations > 90:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lqcd.solve(dirac, 3 * b, progress=interrupt)
    assert np.array_equal(lqcd.solve(dirac, b).x, solution.x)


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda b: b[1:], {}, "shape"),
        (lambda b: b * np.nan, {}, "NaN"),
        (lambda b: b + np.inf, {}, "infinity"),
        (lambda b: b.astype(str), {}, "numbers"),
        (lambda b: b, {"tol": -1.0}, "tol"),
        (lambda b: b, {"tol": [1e-5, 1e-6]}, "one for each shift"),
        (lambda b: b, {"recurrence": "meurant"}, "pipeline"),
        (lambda b: b, {"precision": "half"}, "double-half"),
        (lambda b: b, {"tolerance": 1e-5}, "tolerance"),
        (lambda b: b, {"system": "full", "shifts": [1.0]}, "shifts"),
        (lambda b: b, {"guess": np.full((10, 8, 6, 4, 4, 3), np.nan)}, "guess contains NaN"),
        (lambda b: b, {"guess": np.ones((2, 10, 8, 6, 4, 4, 3))}, "source's shape"),
        (lambda b: b, {"guess": np.ones((10, 8, 6, 4, 4, 3)), "shifts": [1.0]}, "guess does not apply"),
    ],
)
def test_bad_requests_are_refused(change, settings, words):
    dirac = operator(LIGHT)
    with pytest.raises(lqcd.InputError, match=words):
        lqcd.solve(dirac, change(lqcd.noise(dirac)), **settings)
