import io
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SMALL, SMALL_32, lime_records, read_propagator, shared

from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice
from lqcd.io import load_gauge, open_gauge
from lqcd.io.npy import write_spinor
from lqcd.io.propagator import write_propagator
from lqcd.io.spinors import load_spinor

from . import foreign

LATTICE = Lattice.split((2, 3, 4, 5))
SHAPE = (5, 4, 3, 2, 4, 3)
SOLVE = {"kappa": 0.125, "iterations": 9, "residual2": 1e-20}


def spinors(*leading, shape=SHAPE):
    return np.random.default_rng(1).normal(size=(*leading, *shape, 2)) @ [1, 1j]


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def read_spinor(path):
    return load_spinor(path, SimpleNamespace(lattice=LATTICE, shape=SHAPE, kappa=0.1))


@pytest.mark.parametrize("leading", [(), (2,), (3, 2)])
def test_numpy_reads_what_is_written(leading, tmp_path):
    field = spinors(*leading)
    write_spinor(tmp_path / "x.npy", np.asfortranarray(field), LATTICE)
    assert (tmp_path / "x.npy").read_bytes() == saved(field)
    assert np.array_equal(read_spinor(tmp_path / "x.npy"), field)


@pytest.mark.parametrize("dtype", ["<c16", ">c16", "c8", ">f8", "f2", "i4", "u1", np.clongdouble])
@pytest.mark.parametrize("order", "CF")
def test_any_numeric_array_is_read(dtype, order, tmp_path):
    field = (np.arange(np.prod(SHAPE)) % 251).reshape(SHAPE).astype(dtype, order=order)
    np.save(tmp_path / "b.npy", field)
    block = read_spinor(tmp_path / "b.npy")
    assert (type(block), block.dtype, block.flags.c_contiguous) == (np.ndarray, np.complex128, True)
    assert np.array_equal(block, field)


BAD_SOURCES = {
    "empty": b"",
    "not a .npy": saved(spinors(), np.savez),
    "header is truncated": saved(spinors())[:40],
    "file is truncated": saved(spinors())[:-1],
    "its shape is .2, 4, 4": saved(spinors(2)[:, 1:]),
    "its shape is .5999999": saved(spinors()).replace(b"(5,", b"(5999999,").replace(b" " * 6 + b"\n", b"\n"),
    "NaN": saved(spinors() * np.nan),
    "infinity": saved(np.full(SHAPE, np.inf)),
    "object": saved(spinors().astype(object)),
}


@pytest.mark.parametrize("cause", BAD_SOURCES)
def test_a_bad_source_is_refused(cause, tmp_path):
    (tmp_path / "b.npy").write_bytes(BAD_SOURCES[cause])
    with pytest.raises(InputError, match=f"b.npy: .*{cause}"):
        read_spinor(tmp_path / "b.npy")


@settings(max_examples=200)
@given(place=st.integers(0, 127), byte=st.integers(0, 255))
def test_a_damaged_npy_header_gives_a_message_or_a_spinor(tmp_path_factory, place, byte):
    path, content = tmp_path_factory.getbasetemp() / "damaged.npy", bytearray(saved(spinors()))
    content[place] = byte
    path.write_bytes(content)
    try:
        assert read_spinor(path).shape == SHAPE
    except InputError as error:
        assert "damaged.npy" in str(error)


def test_the_propagator_file_is_tmlqcds(tmp_path):
    original = shared("tmlqcd/propagator_4x6x8x10_s2c1.f64.lime")
    stored, gauge = read_propagator(original), load_gauge(SMALL)
    assert np.vdot(stored, stored).real == pytest.approx(0.12134968196715294, rel=1e-14)
    # 2 kappa = 1/4 scales exactly, so that the bytes and their checksum can be compared.
    write_propagator(tmp_path / "exact", 4 * stored, gauge.lattice, gauge=gauge, **SOLVE)
    ours, theirs = (lime_records(path.read_bytes()) for path in (tmp_path / "exact", original))
    assert [record[:2] for record in ours] == [record[:2] for record in theirs]
    assert [ours[i] for i in (0, 2, 4, 5, 6)] == [theirs[i] for i in (0, 2, 4, 5, 6)]
    assert theirs[1][2].startswith(ours[1][2])

    solve = {"kappa": 0.134, "two_kappa_mu": 0.008, "iterations": 157, "residual2": 2.785695e-29}
    write_propagator(tmp_path / "real", stored / 0.268, gauge.lattice, gauge=gauge, **solve)
    np.testing.assert_allclose(read_propagator(tmp_path / "real"), stored, rtol=1e-15)
    ours = lime_records((tmp_path / "real").read_bytes())
    assert ours[3][2].splitlines()[:4] == theirs[3][2].splitlines()[:4]


def test_each_doublet_solution_has_its_own_records(tmp_path):
    field, masses = spinors(2, 2), {"two_kappa_mubar": 0.04, "two_kappa_epsbar": 0.03}
    write_propagator(tmp_path / "prop", field, LATTICE, **{**SOLVE, "iterations": [5, 6]}, **masses)
    records = lime_records((tmp_path / "prop").read_bytes())
    group = ["inverter-info", "etmc-propagator-format", *["scidac-binary-data", "scidac-checksum"] * 2]
    assert [name for name, _, _ in records] == ["propagator-type", *group, *group]
    assert b"noiter = 6\nkappa = 0.125000000000, mubar = 0.160000000000, epsbar = 0.12" in records[7][2]
    assert b"<flavours>2</flavours>" in records[8][2]
    sites = [site.astype(">c16").tobytes() for site in field[1, 0].reshape(-1, 12) / 4]
    assert records[9][2] == b"".join(sites)
    assert all(b"%08x" % word in records[10][2] for word in foreign.rotated_sums(map(zlib.crc32, sites)))
    assert np.array_equal(read_propagator(tmp_path / "prop"), field.reshape(4, *SHAPE) / 4)


def test_the_checksum_copy_is_that_of_a_32_bit_gauge_file(tmp_path):
    gauge = load_gauge(SMALL_32)
    write_propagator(tmp_path / "prop", np.ones((1, 10, 8, 6, 4, 4, 3)), gauge.lattice, gauge=gauge, **SOLVE)
    _, _, copy = lime_records((tmp_path / "prop").read_bytes())[2]
    assert all(b"%08x" % word in copy for word in open_gauge(SMALL_32).checksum)


def test_a_damaged_propagator_is_refused(tmp_path):
    write_propagator(tmp_path / "prop", spinors(1), LATTICE, **SOLVE)
    content = bytearray((tmp_path / "prop").read_bytes())
    content[5000] ^= 1
    (tmp_path / "prop").write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        read_propagator(tmp_path / "prop")
