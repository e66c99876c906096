"""Several right-hand sides at once."""

from dataclasses import replace

import numpy as np
import pytest
from tmlqcd import CLOVER, DOUBLET, LIGHT, distance, gauge, operator, residual

import lqcd
from lqcd.device import choose_backend
from lqcd.solving.memory import Job
from lqcd.solving.preparing import METHODS
from lqcd.solving.solve import attempt
from solvers.request import Request


def mixed_sources(dirac):
    """An eigenvector's relative converges long before noise does, and zero at once."""
    noise = lqcd.noise(dirac)
    smooth = noise
    for _ in range(30):
        smooth = dirac.apply("QpQm" if dirac.flavours == 1 else "QQdag", smooth)
    return np.stack([noise, smooth, np.zeros_like(noise), 1e-80 * lqcd.noise(dirac, 5), lqcd.noise(dirac, 6)])


@pytest.mark.parametrize(
    ("couplings", "settings"),
    [(LIGHT, {}), (LIGHT, {"pipeline": 1}), (LIGHT, {"precision": "double"}), (DOUBLET, {})],
)
def test_each_source_has_its_own_scalars_and_its_own_stop(couplings, settings, backend):
    dirac = operator(couplings, backend)
    sources = mixed_sources(dirac)
    together = lqcd.solve(dirac, sources, **settings)
    counts = [outcome.iterations for outcome in together.outcomes]
    assert counts[2] == 0 < counts[1] < counts[0] - 10
    assert together.iterations == sum(counts)
    assert not together.x[2].any()
    for k in (0, 1, 3, 4):
        assert abs(counts[k] - lqcd.solve(dirac, sources[k], **settings).iterations) <= 1
        assert residual(couplings, together.x[k], sources[k]) == pytest.approx(
            together.outcomes[k].true_residual, rel=1e-3
        )


STAGED = {
    "heavy, with a phase": ({"kappa": 0.121, "csw": 1.3, "two_kappa_mu": -0.37, "theta_t": 0.4}, 1.0, (), 7),
    "untwisted": (CLOVER | {"kappa": 0.12}, 1.0, (), 2),
    "no clover": ({"kappa": 0.134, "two_kappa_mu": 0.1, "rho": 0.05}, 1.0, (), 3),
    "three rows": (LIGHT | {"kappa": 0.1}, 1.2, (), 4),
    "halos": (LIGHT | {"theta_t": 0.3}, 1.0, (0, 3), 4),
    "more groups than lanes": (LIGHT, 1.0, (), 35),
}


@pytest.mark.parametrize("case", STAGED)
def test_staged_coefficients_are_those_of_the_operator(case, backend):
    """Reliable updates would hide a wrong operator in half from the solution, but not from the count."""
    if backend == "cpu":
        pytest.skip("only a GPU stages them")
    couplings, size, looped, count = STAGED[case]
    field = lqcd.GaugeField(size * gauge().links, replace(gauge().lattice, looped=looped))
    dirac = operator(couplings, backend, field)
    sources = np.stack([lqcd.noise(dirac, seed) for seed in range(count)])
    together = lqcd.solve(dirac, sources)
    for k in (0, count - 1):
        assert abs(together.outcomes[k].iterations - lqcd.solve(dirac, sources[k]).iterations) <= 1
        assert residual(couplings, together.x[k], sources[k], field=field) < 1e-10


def test_one_source_may_fail_while_another_converges(backend):
    dirac = operator(LIGHT, backend)
    solution = attempt(dirac, mixed_sources(dirac)[:2], maxiter=100)
    assert [outcome.stop_reason for outcome in solution.outcomes] == ["maxiter", "converged"]


def test_a_batch_that_does_not_fit_is_split(backend, monkeypatch):
    dirac = operator(LIGHT, backend)
    sources = mixed_sources(dirac)
    whole = lqcd.solve(operator(LIGHT, backend), sources, system="full")
    request = Request.checked(METHODS, "cg", None, {})
    room = Job(dirac.lattice, dirac.couplings, backend, request, "full", 3).footprint().solving
    monkeypatch.setattr(type(choose_backend(backend)), "free_bytes", lambda self: room)
    space, sizes = dirac.space, []
    system = space.system
    monkeypatch.setattr(space, "system", lambda A, b, *rest: sizes.append(b.count) or system(A, b, *rest))
    split = lqcd.solve(dirac, sources, system="full")
    assert sizes == [2, 2, 2]
    assert np.array_equal(split.x, whole.x)
    assert split.outcomes == whole.outcomes

    monkeypatch.setattr(type(choose_backend(backend)), "free_bytes", lambda self: 1000)
    with pytest.raises(lqcd.InputError, match="does not fit in memory"):
        lqcd.solve(dirac, sources[0])


def test_point_sources_are_the_columns_of_the_unit_matrix():
    sources = lqcd.point_sources(operator(DOUBLET))
    assert distance(sources[:, :, 0, 0, 0, 0].reshape(24, 24), np.eye(24)) == 0
    assert np.count_nonzero(sources) == 24
