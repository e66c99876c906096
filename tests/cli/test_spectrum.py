import numpy as np
import pytest
from scipy.linalg import eigvalsh
from scipy.sparse.linalg import eigsh
from support import SMALL, assert_refused, command, document, flags
from tmlqcd import DOUBLET, LIGHT, WITH_RHO, gauge, reference, tiny_gauge

import lqcd
from lqcd.bench.baseline import csr_operator

TINY = tiny_gauge()
FREE = lqcd.GaugeField(np.broadcast_to(np.eye(3), TINY.links.shape))


def all_eigenvalues(couplings, field):
    A = csr_operator(reference(couplings, field))
    return eigvalsh([A @ column for column in np.eye(A.shape[0])])


def spectrum(run, couplings, field, *arguments):
    lqcd.save_gauge("conf.lime", field)
    return document(run("spectrum", "--gauge", "conf.lime", *flags(couplings), "--json", *arguments))


@pytest.mark.parametrize(
    ("field", "count"), [(TINY, 1), (TINY, 12), (FREE, 26)], ids=["1", "12", "degenerate"]
)
def test_the_eigenvalues_are_scipys(field, count, here, backend):
    found = spectrum(here, WITH_RHO, field, "--count", count, "--backend", backend)
    expected = all_eigenvalues(WITH_RHO, field)
    assert found["eigenvalues"] == pytest.approx(expected[:count], rel=1e-8)
    assert found["largest"] == pytest.approx(expected[-1], rel=1e-8)
    assert found["condition_number"] == pytest.approx(expected[-1] / expected[0], rel=1e-8)


@pytest.mark.slow
def test_those_of_a_thermalised_field_too(here, backend):
    found, A = spectrum(here, LIGHT, gauge(), "--backend", backend), csr_operator(reference(LIGHT))
    start = np.cos(np.arange(A.shape[0]))
    lowest, (largest,) = (
        eigsh(A, count, which=end, v0=start, ncv=40, tol=1e-9)[0] for count, end in ((8, "SA"), (1, "LA"))
    )
    assert [*found["eigenvalues"], found["largest"]] == pytest.approx([*sorted(lowest), largest], rel=1e-8)


@pytest.mark.parametrize("couplings", [LIGHT, DOUBLET], ids=["one flavour", "doublet"])
def test_the_vectors_are_orthonormal_with_the_stated_residuals(couplings, here, backend):
    found = spectrum(
        here, couplings, TINY, "--count", 3, "--tol", 1e-6, "--output", "v.npy", "--backend", backend
    )
    vectors, check = np.load("v.npy"), reference(couplings, TINY)
    rows = vectors.reshape(3, -1)
    assert np.allclose(rows.conj() @ rows.T, np.eye(3), atol=1e-12)
    for v, value, residual in zip(vectors, found["eigenvalues"], found["residuals"], strict=True):
        assert np.linalg.norm(check.QQdag(v) - value * v) == pytest.approx(residual, abs=1e-13)
        assert residual <= 1e-6


def test_two_ranks_find_the_same(here, tmp_path):
    found = spectrum(lambda *words: command(*words, ranks=2, cwd=tmp_path), LIGHT, TINY, "--count", 3)
    assert found["eigenvalues"] == pytest.approx(all_eigenvalues(LIGHT, TINY)[:3], rel=1e-8)


def test_a_tolerance_out_of_reach_exits_with_1_and_writes_nothing(here, tmp_path):
    lqcd.save_gauge("conf.lime", TINY)
    result = here("spectrum", "--gauge", "conf.lime", *flags(LIGHT), "--tol", 1e-18, "--output", "v.npy")
    assert result.returncode == 1
    assert "v.npy was not written" in result.stderr
    assert not (tmp_path / "v.npy").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--count", 0], "--count"),
        (["--tol", 0], "tol"),
        (["--mu", "0.1,0.2"], "one mass"),
        (["--output", "v.lime"], ".npy"),
        (["--gauge", SMALL], "--kappa"),
        (["--gauge", "conf.lime", "--kappa", 0.1, "--count", 300], "too many"),
    ],
    ids=str,
)
def test_bad_flags(arguments, words, here):
    lqcd.save_gauge("conf.lime", TINY)
    assert_refused(here("spectrum", *arguments), words)
