"""Host threads share a field's slabs. Neither they nor the size of a slab may change a result."""

import os
import threading
import tracemalloc

import numpy as np
import pytest
from support import SMALL

from lqcd.fields.fingerprint import fingerprint
from lqcd.geometry import slabs
from lqcd.geometry.cores import usable_cores
from lqcd.geometry.world import ALONE
from lqcd.io import load_gauge, open_gauge, save_gauge

from . import foreign

LINKS = foreign.random_links((4, 6, 10, 8))


@pytest.fixture(params=[1, 80, 800], ids=["planes", "uneven parts of a slice", "slices"])
def threads(request, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_SITES", request.param)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")


@pytest.mark.parametrize("kind", foreign.ONE_OF_EACH)
def test_every_format_is_read_in_slabs(kind, threads, tmp_path, monkeypatch):
    expected = foreign.save(tmp_path / "conf", kind, LINKS)
    gauge = load_gauge(tmp_path / "conf")
    np.testing.assert_allclose(gauge.links, expected, rtol=0, atol=1e-15)
    plaquette = gauge.plaquette
    assert plaquette == pytest.approx(foreign.plaquette(expected), abs=1e-14)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert load_gauge(tmp_path / "conf").plaquette == plaquette


def test_fingerprints_and_checksums_are_those_of_earlier_releases(threads, tmp_path):
    gauge = load_gauge(SMALL)
    assert gauge.fingerprint == "aac787c0cb4345e6"
    doublet = (np.arange(2 * 1920 * 12) * (1 - 0.5j)).reshape(2, 10, 8, 6, 4, 4, 3)
    assert fingerprint(np.moveaxis(doublet, 0, 4), gauge.lattice) == "73450aa1336b0bda"
    save_gauge(tmp_path / "conf", gauge)
    assert open_gauge(tmp_path / "conf").checksum == open_gauge(SMALL).checksum
    assert np.array_equal(
        load_gauge(tmp_path / "conf", tile=2).links, np.tile(gauge.links, (2,) * 4 + (1,) * 3)
    )


def test_the_links_are_held_once_and_read_once_in_each_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_SITES", 512)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    save_gauge(tmp_path / "conf", load_gauge(SMALL, tile=2))
    counts, read = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *arguments: counts.append(count := read(*arguments)) or count)
    tracemalloc.start()
    try:
        gauge = load_gauge(tmp_path / "conf")
        assert gauge.fingerprint
        assert tracemalloc.get_traced_memory()[1] < 1.25 * gauge.links.nbytes
    finally:
        tracemalloc.stop()
    # Of 8x12x16x20 sites, the first pass also reads 4 planes for each time slice, and 3 time slices.
    assert sum(counts) * 16 * 20 == gauge.links.nbytes * (2 * 16 * 20 + 4 * 20 + 3 * 16)


def test_threads_work_side_by_side_under_the_callers_error_state(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    all_three = threading.Barrier(3, timeout=60)

    def work(slab, _):
        all_three.wait()
        return slab[0].start, np.geterr()["over"]

    with np.errstate(over="raise"):
        results = slabs.over_slabs(work, (12, 1, 1, slabs.SLAB_SITES), ALONE)
    assert results == [(t, "raise") for t in range(12)]


@pytest.mark.parametrize(
    ("others", "share"),
    [
        ([], 8),
        ([range(8)] * 3, 2),
        ([range(8, 16)], 8),
        ([range(8), range(8, 16), range(8, 16)], 4),
        ([range(8)] * 9, 1),
    ],
    ids=["alone", "not pinned", "pinned", "pinned to sockets", "more ranks than cores"],
)
def test_the_ranks_of_a_node_share_its_cores(others, share, monkeypatch):
    class Ranks:
        def gather(self, own):
            return [own, ("another node", own[1]), *((own[0], set(cores)) for cores in others)]

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert usable_cores(Ranks()) == share
