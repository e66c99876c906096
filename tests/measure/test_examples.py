"""The two programs of docs/observables.md, on a lattice so small that M can be inverted as a matrix."""

import itertools
import re
from functools import partial

import numpy as np
import pytest
import support
import tmlqcd

import lqcd
from lqcd.reference import GAMMA, GAMMA_5, Reference

NUCLEON, LOOP = re.findall(
    r"```python\n(.*?)```", (support.ROOT / "docs/observables.md").read_text(), re.DOTALL
)
SHAPE = (4, 2, 2, 2, 4, 3)
TWO_KAPPA_MU = 2 * 0.134 * 0.1


@pytest.fixture(scope="module")
def gauge():
    return lqcd.GaugeField(tmlqcd.gauge().links[:4, :2, :2, :2])


@pytest.fixture
def run(backend, gauge, monkeypatch):
    def names_after(program):
        assert len(program.splitlines()) < 40
        exec(program, names := {})
        return names

    monkeypatch.setattr(lqcd, "load_gauge", lambda path: gauge)
    monkeypatch.setattr(lqcd, "Dirac", partial(lqcd.Dirac, backend=backend))
    return names_after


def dense(linear_map):
    return np.array([linear_map(unit.reshape(SHAPE)).ravel() for unit in np.eye(np.prod(SHAPE))]).T


def wick_sum(U, D):
    """tr P <N Nbar> from propagators [spin, colour, spin, colour], with N = eps (u C gamma_5 d) u."""
    epsilon = np.zeros((3, 3, 3))
    for order in itertools.permutations(range(3)):
        epsilon[order] = np.linalg.det(np.eye(3)[list(order)])
    diquark, parity = GAMMA[3] @ GAMMA[1] @ GAMMA_5, (np.eye(4) + GAMMA[3]) / 2
    vertices = epsilon, epsilon, diquark, diquark.conj(), parity
    return sum(
        sign * np.einsum(f"abc,ijk,AB,IJ,KC,{ups},BbJj", *vertices, U, U, D, optimize=("greedy", 10**6))
        for sign, ups in ((1, "AaIi,CcKk"), (-1, "AaKk,CcIi"))
    )


def test_the_nucleon_is_the_sum_of_its_wick_contractions(run, gauge):
    found = run(NUCLEON)
    smear = dense(partial(lqcd.gaussian_smear, found["smooth"], alpha=1.0, steps=4, backend="cpu"))
    links = gauge.links.copy()
    links[-1, ..., 3, :, :] *= -1
    propagators = []
    for sign in (1, -1):
        M = dense(Reference(links, **tmlqcd.CLOVER, two_kappa_mu=sign * TWO_KAPPA_MU, theta_t=0).M)
        R = dense(partial(np.matmul, (np.eye(4) + 1j * sign * GAMMA_5) / np.sqrt(2)))
        propagators.append(
            (R @ smear @ np.linalg.inv(M) @ smear @ R).reshape(4, 8, 4, 3, *SHAPE)[..., 3, 0, 1, 0, :, :]
        )
    by_time = np.array([sum(map(wick_sum, *on_slice)) for on_slice in zip(*propagators, strict=True)])
    wanted = np.concatenate([by_time[3:], -by_time[:3]])  # three quarks cross the antiperiodic boundary
    np.testing.assert_allclose(found["correlator"], wanted, rtol=1e-6)
    assert found["effective_mass"][0] == pytest.approx(np.log(abs(wanted[0].real / wanted[1].real)), rel=1e-6)


def test_the_nucleon_of_free_quarks_is_real_and_positive(run, monkeypatch):
    free = lqcd.GaugeField(np.broadcast_to(np.eye(3), (8, 2, 2, 2, 4, 3, 3)))
    monkeypatch.setattr(lqcd, "load_gauge", lambda path: free)
    forwards = run(NUCLEON)["correlator"][1:4]
    np.testing.assert_allclose(forwards, abs(forwards), rtol=1e-6)


def test_the_fully_diluted_loop_is_the_exact_trace(run, gauge):
    found = run(LOOP.replace("spacing=(1, 1, 1, 2)", "spacing=(2, 2, 2, 4)"))
    M = dense(Reference(gauge.links, **tmlqcd.CLOVER, two_kappa_mu=TWO_KAPPA_MU).M)
    traces = np.einsum("tzyxsc,ss->tx", np.linalg.inv(M).diagonal().reshape(SHAPE), GAMMA_5)
    np.testing.assert_allclose(found["loop"], traces @ [[1, 1], [1, -1]], atol=1e-7)
    assert found["error"].max() < 1e-7


def test_both_give_the_same_on_two_ranks(gauge, tmp_path):
    lqcd.save_gauge(tmp_path / "tiny.lime", gauge)
    program = re.sub(r"runs/fields/[\w.]+", "tiny.lime", NUCLEON + LOOP)
    both = f"{program}\nif gauge.lattice.world.is_root: np.save('found', [*correlator, *loop.ravel()])"
    results = []
    for ranks in (1, 2):
        result = support.python("-c", both, ranks=ranks, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        results.append(np.load(tmp_path / "found.npy"))
    np.testing.assert_allclose(*results, rtol=1e-5)
