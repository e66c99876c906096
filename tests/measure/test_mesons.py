import json
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import support
import tmlqcd

import lqcd
from lqcd import InputError
from lqcd.reference import GAMMA, GAMMA_5

MATRICES = dict(zip("xyzt51", [*GAMMA, GAMMA_5, np.eye(4)], strict=True))


def on(backend, array):
    return pytest.importorskip("cupy").asarray(array) if backend == "gpu" else array


@pytest.fixture(scope="module")
def dirac():
    return tmlqcd.operator(tmlqcd.LIGHT)


@pytest.mark.parametrize("kind", ["slice", pytest.param("point", marks=pytest.mark.slow)])
def test_the_correlators_and_the_mass_are_tmlqcds(backend, kind):
    expected = json.loads(support.shared("tmlqcd/measurements.json").read_text())["correlators"]
    dirac, time = tmlqcd.operator(tmlqcd.LIGHT, backend), expected[kind]["t0"]
    on_slice = tmlqcd.source(dirac.shape) * (np.arange(10) == time).reshape(-1, 1, 1, 1, 1, 1)
    source = on(backend, on_slice if kind == "slice" else lqcd.point_sources(dirac))
    found = lqcd.correlators(
        dirac, lqcd.solve(dirac, source, system="full", precision="double", tol=1e-13).x, time
    )
    for name in ("PP", "PA", "PV"):
        assert getattr(found, name.lower()) == pytest.approx(expected[kind][name], abs=1e-12)
    assert lqcd.pcac_mass(found.pp, found.pa)[2:9] == pytest.approx(expected["pcac_mass"][kind], abs=1e-10)


@pytest.mark.parametrize(("sink", "source"), [("5", "5"), ("x", "x"), ("5t", "5"), ("yz", "t5"), ("1", "z")])
def test_a_meson_is_its_trace(backend, dirac, sink, source):
    x = tmlqcd.source((12, *dirac.shape))
    s = x.reshape(4, 3, 10, -1, 4, 3).transpose(2, 3, 4, 5, 0, 1).reshape(10, -1, 12, 12)
    at_sink, at_source = (reduce(np.matmul, [MATRICES[letter] for letter in name]) for name in (sink, source))
    first, second, g5 = (np.kron(matrix, np.eye(3)) for matrix in (at_sink, at_source, GAMMA_5))
    traces = np.einsum("tnii->t", first @ s @ second @ g5 @ s.conj().swapaxes(-1, -2) @ g5)
    found = lqcd.correlators(dirac, on(backend, x), source_time=3)
    np.testing.assert_allclose(found.meson(sink, source), np.roll(traces, -3) * 2 / 192, atol=1e-12)
    assert np.array_equal(found.meson(at_sink, at_source), found.meson(sink, source))


def test_a_stack_and_a_doublet_are_sums(dirac):
    x = tmlqcd.source((24, 2, *dirac.shape))
    g = 1j * GAMMA[3] @ GAMMA_5
    expected = np.einsum("sftzyxac,sftzyxac->sft", x.conj(), g @ x).real * 2 / 192
    assert lqcd.correlators(dirac, x[:5, 1]).pv == pytest.approx(expected[:5, 1].sum(axis=0))
    assert lqcd.correlators(tmlqcd.operator(tmlqcd.DOUBLET), x).pv == pytest.approx(expected.sum(axis=(0, 1)))


def test_a_point_source_lies_at_its_site(dirac):
    sources = lqcd.point_sources(dirac, (3, 5, 2, 7))
    assert np.array_equal(sources[:, 7, 2, 5, 3].reshape(12, 12), np.eye(12))
    assert np.count_nonzero(sources) == 12


@pytest.mark.parametrize(("kind", "values"), [("z2", 2), ("z4", 4)])
def test_slice_noise_has_unit_entries_that_are_independent(dirac, kind, values):
    eta = lqcd.slice_noise(dirac, 6, kind=kind, seed=5)
    assert np.count_nonzero(eta) == eta[6].size
    assert abs(eta[6]) == pytest.approx(1)
    assert len(np.unique(eta[6])) == values
    others = (
        lqcd.slice_noise(dirac, 6, kind=kind, seed=6)[6],
        lqcd.slice_noise(dirac, 5, kind=kind, seed=5)[5],
    )
    for other in (1, *others, *(np.roll(eta[6], 1, axis) for axis in range(5))):
        assert abs(np.mean(eta[6].conj() * other)) < 4 / np.sqrt(eta[6].size)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda dirac: lqcd.point_sources(dirac, (4, 0, 0, 0)), "source's x must be an integer from 0 to 3"),
        (lambda dirac: lqcd.point_sources(dirac, "0,0,0,0"), "four integers"),
        (lambda dirac: lqcd.slice_noise(dirac, 10), "from 0 to 9"),
        (lambda dirac: lqcd.slice_noise(dirac, kind="z3"), "z2, z4"),
        (lambda dirac: lqcd.correlators(dirac, np.zeros((4, 3))), "shape"),
        (lambda dirac: lqcd.correlators(dirac, lqcd.noise(dirac)).meson("x", "x"), "point sources"),
        (lambda dirac: lqcd.correlators(dirac, lqcd.noise(dirac)).meson("g5"), "x, y, z, t, 5, 1"),
    ],
)
def test_bad_arguments_are_refused(dirac, call, words):
    with pytest.raises(InputError, match=words):
        call(dirac)


def test_sources_correlators_and_tools_do_not_depend_on_the_grid():
    result = support.python("-m", "mpi4py", Path(__file__).with_name("on_ranks.py"), ranks=2)
    assert result.returncode == 0, result.stderr
