"""The hierarchy's shape, chosen or given."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lqcd
from lqcd.geometry.lattice import Lattice
from lqcd.multigrid import layout


def fit(dims, blocks=None, vectors=None, grid=(1, 1, 1, 1)):
    return layout.fit(Lattice(dims, grid), blocks, vectors, 8, 512)


@pytest.mark.parametrize("extent", [8, 16, 20, 24, 32, 40, 48, 64])
def test_usual_lattices_begin_with_blocks_near_4(extent):
    assert set(fit((extent, extent, extent, 2 * extent)).blocks[0]) <= {4, 5}


@given(st.tuples(*[st.integers(1, 24)] * 4), st.tuples(*[st.integers(1, 3)] * 4))
def test_the_chosen_blocks_fit_any_lattice_and_can_be_given_back(halves, grid):
    dims = tuple(2 * half * ranks for half, ranks in zip(halves, grid, strict=True))
    chosen = fit(dims, grid=grid)
    assert 1 <= len(chosen.blocks) <= layout.MOST_COARSENINGS
    assert all(n % math.prod(sizes) == 0 for n, *sizes in zip(dims, *chosen.blocks, strict=True))
    assert fit(dims, layout.as_text(chosen.blocks), layout.as_text(chosen.vectors), grid) == chosen


def test_blocks_that_do_not_fit_are_refused_with_some_that_do():
    with pytest.raises(lqcd.InputError, match="do not divide the 20x20x20x40") as refusal:
        fit((20, 20, 20, 40), "3x4x4x4")
    offered = str(refusal.value).split("blocks=")[1].split()[0]
    assert fit((20, 20, 20, 40), offered) == fit((20, 20, 20, 40))


@pytest.mark.parametrize("typed", ["4x4x4x4, 2x2x2x2", "4X4X4X4,2x2x2x2 ", [(4, 4, 4, 4), (2, 2, 2, 2)]])
def test_blocks_as_people_type_them(typed):
    assert lqcd.Multigrid(blocks=typed).blocks == "4x4x4x4,2x2x2x2"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"blocks": "4x4x4"}, "four integers"),
        ({"blocks": "2x2x2x2," * 8 + "2x2x2x2"}, "number of blocks"),
        ({"vectors": "24,many"}, "each of vectors"),
        ({"vectors": 10**9}, "each of vectors"),
        ({"blocks": (2, 3, 2, 5)}, "write 2x3x2x5"),
        ({"bits": 12}, "8 or 16"),
        ({"smoothing": 0}, "smoothing"),
        ({"deflation": -1}, "deflation"),
        ({"smoother": 3}, "smoother must be a solver"),
        ({"coarse_solver": lqcd.Multigrid()}, "its own coarse_solver"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(lqcd.InputError, match=words):
        lqcd.Multigrid(**options)


def test_more_vectors_than_a_block_has_room_for():
    with pytest.raises(lqcd.InputError, match="room for 12 vectors"):
        fit((8, 8, 8, 8), "2x1x1x1", "13")


def test_a_larger_block_gets_more_vectors():
    usual, larger = (fit((32, 32, 32, 64), f"4x4x4x4,{last}") for last in ("2x2x2x2", "4x4x4x4"))
    assert larger.vectors[1] > 2 * usual.vectors[1]


def test_a_small_level_moves_to_fewer_ranks_before_it_is_whole():
    ranks = [math.prod(grid) for grid in fit((128, 128, 128, 256), grid=(1, 8, 8, 8)).grids]
    assert ranks == sorted(ranks, reverse=True)
    assert (ranks[0], ranks[-1]) == (512, 1)
    assert any(1 < each < 512 for each in ranks)


@pytest.mark.parametrize("extent", [48, 56, 64, 80, 96, 128])
def test_the_default_levels_end_in_one_that_can_be_inverted(extent):
    dims = (extent, extent, extent, 2 * extent)
    chosen = fit(dims, grid=(1, 2, 2, 4))
    last = Lattice(tuple(n // math.prod(sizes) for n, *sizes in zip(dims, *chosen.blocks, strict=True)))
    rows = 2 * chosen.vectors[-1] * last.volume // (1 + layout.has_parity(last))
    assert lqcd.Multigrid().stores_inverse(Lattice(last.dims, chosen.grids[-1]), rows)


def test_a_deeper_block_that_does_not_fit_is_replaced_and_those_before_it_are_kept():
    with pytest.raises(lqcd.InputError, match="blocks=2x3x2x5,2x2x2x2 would"):
        fit((4, 6, 8, 10), "2x3x2x5,4x3x4x5")
