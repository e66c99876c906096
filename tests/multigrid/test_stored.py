"""Saved set-ups."""

from pathlib import Path

import numpy as np
import pytest
from support import BENCHMARK, SMALL, command, document
from tmlqcd import LIGHT, gauge, operator

import lqcd
from solvers.algebra import dot

FORMAT_1 = Path(__file__).with_name("setup-format-1.lime")
OPTIONS = {"blocks": "2x3x2x5", "vectors": 2}


def test_a_loaded_set_up_solves_as_the_saved_one(backend, tmp_path):
    dirac = operator(LIGHT, backend)
    solver, b = lqcd.prepare(dirac, "mg", **OPTIONS), lqcd.noise(dirac)
    solver.save(tmp_path / "setup.lime")
    loaded = lqcd.prepare(dirac, "mg", load=tmp_path / "setup.lime")
    assert (loaded.blocks, loaded.vectors) == (solver.blocks, solver.vectors)
    first, second = (lqcd.solve(dirac, b, solver=each) for each in (solver, loaded))
    assert first.iterations == second.iterations
    assert np.allclose(first.x, second.x, rtol=0, atol=1e-7)


def test_format_1_opens_whole():
    dirac = operator(LIGHT)
    loaded = lqcd.prepare(dirac, "mg", load=FORMAT_1)
    assert (loaded.blocks, loaded.vectors) == ("2x3x2x5", "2")
    (vectors,) = loaded._hierarchy.stacks
    for v in vectors.space.split(vectors):  # of unit length, and nearly null: noise would give over 0.5
        image = dirac.schur @ v.at("double")
        assert dot(v, v) == pytest.approx(1, abs=1e-4)
        assert dot(image, image) < 0.2


def test_a_set_up_whose_blocks_do_not_suit_a_grid_serves_it_with_others(tmp_path):
    flags = ("--gauge", SMALL, "--kappa", 0.12, "--mu", 0.03, "--solver", "mg", "--backend", "cpu", "--json")
    split = ("--set", f"load={FORMAT_1}", "--grid", "1x1x1x2")
    record = document(command("solve", *flags, *split, ranks=2))
    assert record["inputs"]["solver.blocks"] == "2x3x2x5"
    record = document(command("solve", *flags, *split[:-1], "1x3x1x1", "--dry-run"))
    assert record["inputs"]["solver.blocks"].split("x")[1] == "2"


def test_vectors_of_another_lattice_are_refused():
    other = operator(LIGHT, field=gauge(BENCHMARK))
    with pytest.raises(lqcd.InputError, match="4x6x8x10, not 8x8x8x16"):
        lqcd.prepare(other, "mg", load=FORMAT_1)
    solver = lqcd.prepare(operator(LIGHT), "mg", load=FORMAT_1)
    with pytest.raises(lqcd.InputError, match="lattice"):
        lqcd.solve(other, lqcd.noise(other), solver=solver)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:5000] + b"\x01\x02\x03\x04" + data[5004:], "checksum"),
        (lambda data: data.replace(b"<version>1<", b"<version>2<", 1), "newer lqcd"),
        (lambda data: b"some text", "not a multigrid set-up"),
    ],
    ids=["cut", "changed", "newer", "text"],
)
def test_a_damaged_file_is_refused(damage, words, tmp_path):
    (tmp_path / "setup.lime").write_bytes(damage(FORMAT_1.read_bytes()))
    with pytest.raises(lqcd.InputError, match=words):
        lqcd.prepare(operator(LIGHT), "mg", load=tmp_path / "setup.lime")
