import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, SMALL_32, lime_records

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.io import blocks, load_gauge, open_gauge, save_gauge

from . import foreign

GAUGE = GaugeField(foreign.random_links())


@given(
    dims=st.tuples(*[st.integers(1, 5)] * 4),
    seed=st.integers(0, 99),
    format=st.sampled_from(["ildg", "nersc"]),
    bits=st.sampled_from([32, 64]),
    info=st.text() | st.sampled_from(["plaquette = 9", "a\nEND_HEADER\nCHECKSUM = 1\n"]),
)
def test_round_trip(tmp_path_factory, dims, seed, format, bits, info):
    path, links = tmp_path_factory.mktemp("round") / "conf", foreign.random_links(dims, seed)
    save_gauge(path, GaugeField(links), format=format, bits=bits, info=info)
    header = open_gauge(path)
    assert (header.format.lower(), header.bits, header.dims) == (format, bits, dims)
    assert header.checksum is not None
    assert header.plaquette is not None
    assert np.array_equal(load_gauge(path).links, foreign.as_stored(links, bits))


@pytest.mark.parametrize(("bits", "original"), [(64, SMALL), (32, SMALL_32)])
def test_an_ildg_file_has_the_records_that_tmlqcd_wrote(bits, original, tmp_path):
    save_gauge(tmp_path / "conf", load_gauge(SMALL), bits=bits, info=open_gauge(original).info)
    ours, theirs = (lime_records(path.read_bytes()) for path in (tmp_path / "conf", original))
    assert ours.pop(2)[:2] == ("ildg-data-lfn", 0)  # which Grid needs, and QIO expects before the data
    assert ours[1][:2] == theirs[1][:2]
    assert ours.pop(1)[2].split() == theirs.pop(1)[2].split()
    assert ours == theirs


@pytest.mark.parametrize("bits", [32, 64])
def test_a_nersc_file_agrees_with_an_independent_writer(bits, tmp_path):
    save_gauge(tmp_path / "conf", GAUGE, format="nersc", bits=bits)
    ours, _, data = (tmp_path / "conf").read_bytes().partition(b"END_HEADER\n")
    digits = {"PLAQUETTE": f"{GAUGE.plaquette:.12f}", "LINK_TRACE": f"{GAUGE.link_trace:.12f}"}
    theirs, _, expected = foreign.nersc(GAUGE.links, bits, **digits).partition(b"END_HEADER\n")
    assert data == expected
    assert set(theirs.splitlines()) <= set(ours.splitlines())


@given(st.text() | st.text(min_size=200) | st.sampled_from(["x" * 10**5, "a END_HEADER", "\U0001f600" * 200]))
def test_chroma_and_grid_can_read_every_line_of_a_nersc_header(tmp_path_factory, info):
    path = tmp_path_factory.mktemp("label") / "conf"
    save_gauge(path, GAUGE, format="nersc", info=info)
    _, *lines, last = path.read_bytes()[: open_gauge(path).offset - 1].split(b"\n")
    assert last == b"END_HEADER"
    assert len(lines) < 128
    for line in lines:
        assert len(line) <= 127
        assert b" = " in line
        assert line.decode().isprintable()
        assert b"END_HEADER" not in line


def test_a_long_text_survives_a_nersc_header(tmp_path):
    info = " ".join(f"two-word {number}," for number in range(300))
    save_gauge(tmp_path / "conf", GAUGE, format="nersc", info=info)
    assert open_gauge(tmp_path / "conf").info == info


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("conf", {"format": "milc"}, "one of ildg, nersc"),
        ("conf", {"bits": 16}, "32 or 64"),
        ("conf", {"info": "x" * 10**6}, "limit"),
        ("absent/conf", {}, "does not exist"),
    ],
)
def test_bad_options_write_nothing(name, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        save_gauge(tmp_path / name, GAUGE, **options)
    assert list(tmp_path.iterdir()) == []


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError("disk full")

    (tmp_path / "conf").write_bytes(b"old")
    monkeypatch.setattr(blocks, "write_sites", disk_full)
    with pytest.raises(OSError, match="disk full") as failure:
        save_gauge(tmp_path / "conf", GAUGE)
    assert failure.value.filename == str(tmp_path / "conf")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
