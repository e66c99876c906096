"""lqcd.save_spinor, lqcd.load_spinor and lqcd.gather on one rank. on_ranks.py has them on several."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import SMALL, lime_records, read_propagator, shared

import lqcd
from lqcd.io.propagator import write_propagator
from lqcd.io.spinors import read_spinors

from . import foreign

KAPPA = 0.134


@cache
def operator(kind=lqcd.Dirac):
    return kind(lqcd.GaugeField(foreign.random_links((2, 2, 4, 2))), kappa=KAPPA, backend="cpu")


def spinors(*shape):
    return np.random.default_rng(1).normal(size=(*shape, 2)) @ [1, 1j]


@pytest.mark.parametrize("name", ["x.npy", "x.LIME"])
@pytest.mark.parametrize("leading", [(), (1,), (2,), (3, 2)], ids=str)
@pytest.mark.parametrize("kind", [lqcd.Dirac, lqcd.Doublet])
def test_what_is_saved_loads_back_the_same(kind, leading, name, tmp_path):
    dirac, path = operator(kind), tmp_path / name
    saved = spinors(*leading, *dirac.shape)
    lqcd.save_spinor(str(path), np.asfortranarray(saved), dirac)
    assert np.array_equal(lqcd.load_spinor(path.rename(tmp_path / "any name"), dirac), saved)
    stack = read_spinors(tmp_path / "any name", dirac.lattice, dirac.shape[:-6], kappa=KAPPA)
    assert np.array_equal(stack, saved.reshape(-1, *dirac.shape))


def test_arrays_on_either_device_and_of_any_numeric_type(backend, tmp_path):
    dirac = operator()
    saved = spinors(*dirac.shape).real.astype(np.float32)
    given = pytest.importorskip("cupy").asarray(saved) if backend == "gpu" else saved
    for name in ("x.npy", "x.lime"):
        lqcd.save_spinor(tmp_path / name, given, dirac)
        assert np.array_equal(lqcd.load_spinor(tmp_path / name, dirac), saved)
    assert type(whole := lqcd.gather(given, dirac)) is np.ndarray
    assert np.array_equal(whole, saved)


def test_a_lime_file_is_a_source_of_tmlqcds(tmp_path):
    saved = spinors(*operator().shape)
    lqcd.save_spinor(tmp_path / "b.lime", saved, operator())
    ours = {name: data for name, _, data in lime_records((tmp_path / "b.lime").read_bytes())}
    theirs = {"source-type": b"DiracFermion_Source", **foreign.spinor_records(saved)}
    assert list(ours) == list(theirs)
    assert all(ours[name] == theirs[name] for name in ("source-type", "scidac-binary-data"))


def test_a_stack_of_version_1_still_loads():
    loaded = lqcd.load_spinor(Path(__file__).with_name("stack-version-1.lime"), operator())
    assert np.array_equal(loaded, (np.arange(384) * (1 - 2j)).reshape(1, *operator().shape))


@pytest.mark.parametrize("kind", [lqcd.Dirac, lqcd.Doublet])
def test_a_propagator_gives_the_solution_only_with_kappa(kind, tmp_path):
    dirac, path = operator(kind), tmp_path / "x.lime"
    x = spinors(3, *dirac.shape)
    write_propagator(path, x, dirac.lattice, kappa=KAPPA, iterations=1, residual2=0, solver="mg")
    assert b"solver = mg\n" in path.read_bytes()
    np.testing.assert_allclose(lqcd.load_spinor(path, dirac), x, rtol=1e-15)
    assert np.array_equal(read_spinors(path, dirac.lattice, dirac.shape[:-6]), 2 * KAPPA * x)


def test_tmlqcds_propagator_solves_for_its_point_source():
    dirac = lqcd.Dirac(lqcd.load_gauge(SMALL), kappa=KAPPA, csw=1.69, two_kappa_mu=0.008, backend="cpu")
    x = lqcd.load_spinor(shared("tmlqcd/propagator_4x6x8x10_s2c1.f64.lime"), dirac)
    assert np.linalg.norm(dirac.apply("M", x) - lqcd.point_sources(dirac)[3 * 2 + 1]) < 1e-12


def test_of_pairs_in_32_bits_the_propagators_are_read(tmp_path):
    b, s = spinors(2, *operator().shape).astype(np.complex64)
    pair = foreign.lime(foreign.spinor_records(b, bits=32)) + foreign.lime(
        foreign.spinor_records(s, "propagator", 32)
    )
    (tmp_path / "pairs").write_bytes(2 * pair)
    assert np.array_equal(read_propagator(tmp_path / "pairs"), [s, s])
    np.testing.assert_allclose(lqcd.load_spinor(tmp_path / "pairs", operator())[1] * 2 * KAPPA, s, rtol=1e-15)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("x.h5", lambda x: x, "must end in .npy or .lime"),
        ("x.npy", lambda x: x[:1], "shape"),
        ("x.lime", lambda x: x[None][:0], "shape"),
        ("x.lime", lambda x: x.astype(str), "numbers"),
        ("x.npy", lambda x: x * np.nan, "NaN"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(name, change, cause, tmp_path):
    with pytest.raises(lqcd.InputError, match=f"{name}: .*{cause}"):
        lqcd.save_spinor(tmp_path / name, change(spinors(*operator().shape)), operator())
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_does_not_hold_the_operators_spinors_is_refused(tmp_path):
    doublet, path = operator(lqcd.Doublet), tmp_path / "x.lime"
    lqcd.save_spinor(path, spinors(2, *doublet.shape), doublet)
    good, one = path.read_bytes(), spinors(*operator().shape)
    starts = [place for place in range(0, len(good), 8) if good.startswith(b"scidac-binary-data", place + 16)]
    for content, dirac, cause in [
        (good, operator(), "2 flavours, and the operator has 1"),
        (good[: starts[3]], doublet, "lacks a flavour"),
        (good[: starts[2]], doublet, r"1 spinors for a stack of \[2\]"),
        (good.replace(b"<version>1<", b"<version>2<"), doublet, "newer lqcd"),
        (good[: starts[0] + 200] + b"x" + good[starts[0] + 201 :], doublet, "checksum"),
        (foreign.lime(foreign.spinor_records(one.swapaxes(0, 1))), operator(), "2x2x2x4, not 2x2x4x2"),
        (foreign.lime(foreign.spinor_records(one * np.nan)), operator(), "NaN"),
        (SMALL.read_bytes(), operator(), "holds no spinor"),
        (b"1 2 3", operator(), "format is unknown"),
    ]:
        path.write_bytes(content)
        with pytest.raises(lqcd.InputError, match=f"x.lime: .*{cause}"):
            lqcd.load_spinor(path, dirac)
