import functools
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lqcd.errors import InputError
from lqcd.geometry import slabs
from lqcd.io import load_gauge, open_gauge

from . import foreign

LINKS = foreign.random_links((2, 4, 2, 2))


@functools.cache
def content(kind):
    return foreign.KINDS[kind][0](LINKS)


def changed(kind, offset, *values, layout):
    data = bytearray(content(kind))
    struct.pack_into(layout, data, offset, *values)
    return bytes(data)


def ildg_with(name, old, new):
    records = foreign.ildg_records(LINKS)
    return foreign.lime({**records, name: records[name].replace(old, new)})


def ildg_without(name):
    return foreign.lime({key: data for key, data in foreign.ildg_records(LINKS).items() if key != name})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damage") / "conf"


BAD_HEADERS = {
    "empty": [b""],
    "format is unknown": [
        b"plaquette = 0.5\n" * 9,
        bytes(999),
        b"\x1f\x8b\x08" + bytes(range(99)),
        struct.pack("<4i", 4, 4, 4, 8) + bytes(999),
        struct.pack("<5i2f", 12346, 4, 2, 6, 8, 5.6, 0) + LINKS.astype("<c8").tobytes(),
    ],
    "claims the size": [
        ildg_with("ildg-format", b"<lt>2", b"<lt>4000"),
        ildg_with("ildg-format", b"<lx>2", b"<lx>" + b"9" * 25),
        ildg_with("ildg-format", b" 64 ", b"32"),
        foreign.nersc(LINKS, DIMENSION_1=4096, DIMENSION_2=4096, DIMENSION_3=4096),
        foreign.nersc(LINKS, DIMENSION_1=-2, DIMENSION_2=-4),
        foreign.nersc(LINKS, DIMENSION_1=0),
        foreign.nersc(LINKS) + bytes(8),
        changed("MILC-big", 4, 2**31 - 1, 2**31 - 1, layout=">2i"),
        changed("MILC-old-little", 4, 4096, layout="<i"),
        changed("openQCD", 0, 100_000, 100_000, layout="<2i"),
    ],
    "truncated": [
        changed("ILDG-64-3", 8, 2**63, layout=">Q"),
        ildg_without("ildg-binary-data"),
        *(content(kind)[:size] for kind in foreign.ONE_OF_EACH for size in (30, 5000, -9)),
    ],
    "no LIME record": [content("ILDG-64-3") + b"junk"],
    "2 ildg-binary-data records": [content("ILDG-64-3") * 2],
    "no ildg-format.*--lattice": [ildg_without("ildg-format")],
    "lacks <ly>": [ildg_with("ildg-format", b"<ly>", b"")],
    "su2gauge": [ildg_with("ildg-format", b"su3", b"su2")],
    "propagator": [foreign.lime({"propagator-type": b"DiracFermion_Sink"})],
    "several parts": [content("SciDAC-32").replace(b"<volfmt>0", b"<volfmt>1")],
    "not four links": [content("SciDAC-32").replace(b"<datacount>4", b"<datacount>1")],
    "lacks DIMENSION_3": [foreign.nersc(LINKS, DIMENSION_3=None)],
    "DIMENSION_3 twice": [foreign.nersc(LINKS, dimension_3=4)],
    "whole number": [foreign.nersc(LINKS, DIMENSION_3="2.5")],
    "not a number": [foreign.nersc(LINKS, PLAQUETTE="nan"), foreign.nersc(LINKS, PLAQUETTE="0,59")],
    "hexadecimal": [foreign.nersc(LINKS, CHECKSUM="none")],
    "DATATYPE": [foreign.nersc(LINKS, DATATYPE="4D_SU2_GAUGE")],
    "FLOATING_POINT": [foreign.nersc(LINKS, FLOATING_POINT="TIDSP32")],
    "checkpoint": [changed("MILC-big", 84, 1, layout=">i")],
}

BAD_CONTENT = {
    "checksum": [
        foreign.nersc(LINKS, CHECKSUM="1"),
        changed("MILC-big", 88, 1, layout=">I"),
        changed("MILC-big", 92, 1, layout=">I"),
        foreign.lime({**foreign.ildg_records(LINKS), "scidac-checksum": b"<suma>1</suma><sumb>2</sumb>"}),
    ],
    "plaquette": [
        ildg_with("xlf-info", b"= 0.", b"= 0.9"),
        foreign.lime({**foreign.ildg_records(LINKS), "xlf-info": b"<plaquette>9.9e-01</plaquette>"}),
        foreign.nersc(LINKS, 32, PLAQUETTE=f"{foreign.plaquette(LINKS) + 1e-6:.10f}"),
        foreign.nersc(LINKS, PLAQUETTE="1e999"),
        changed("openQCD", 16, 3 * foreign.plaquette(LINKS) + 1e-10, layout="<d"),
        changed("openQCD", 24, 1e300, 1e300, layout="<2d"),
    ],
    "damaged, or of an unknown format": [changed("DDalphaAMG", 16, 0.1, layout="<d")],
    "link trace": [foreign.nersc(LINKS, LINK_TRACE="0.001")],
    "NaN": [foreign.milc(LINKS * np.nan), changed("openQCD", 24, np.inf, layout="<d")],
}


@pytest.mark.parametrize("cause", BAD_HEADERS)
def test_a_bad_header_is_refused_before_any_large_allocation(cause, path):
    for data in BAD_HEADERS[cause]:
        path.write_bytes(data)
        for read in (open_gauge, load_gauge):
            tracemalloc.start()
            try:
                with pytest.raises(InputError, match=f"^cannot read .*conf: .*{cause}"):
                    read(path)
                assert tracemalloc.get_traced_memory()[1] < 2**21
            finally:
                tracemalloc.stop()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cause", BAD_CONTENT)
def test_links_that_contradict_the_header_are_refused(cause, path):
    for data in BAD_CONTENT[cause]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=f"^cannot read .*conf: .*{cause}"):
            load_gauge(path)


def test_wrong_checksums_and_plaquettes_are_found_before_the_links_are_allocated(path, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_SITES", 64)
    links = foreign.random_links((4, 4, 4, 256))
    damaged = bytearray(foreign.milc(links))
    damaged[-1] ^= 1
    for cause, data in (
        ("checksum", damaged),
        ("plaquette", foreign.nersc(links, PLAQUETTE="0.9")),
        ("NaN", foreign.old_milc(links)[:-4] + struct.pack("<f", np.nan)),
    ):
        path.write_bytes(data)
        tracemalloc.start()
        try:
            with pytest.raises(InputError, match=cause):
                load_gauge(path)
            assert tracemalloc.get_traced_memory()[1] < links.nbytes / 3
        finally:
            tracemalloc.stop()


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_gauge(tmp_path / "absent")
    with pytest.raises(InputError, match="it is a folder"):
        load_gauge(tmp_path)


@pytest.mark.parametrize("kind", foreign.ONE_OF_EACH)
@given(data=st.data())
def test_a_file_cut_short_in_its_header_or_links_is_refused(kind, data, path):
    path.write_bytes(content(kind))
    header = open_gauge(path)
    end = header.offset + LINKS.size // 3 * header.rows * header.bits // 4
    path.write_bytes(content(kind)[: data.draw(st.integers(0, end - 1))])
    with pytest.raises(InputError):
        open_gauge(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", foreign.ONE_OF_EACH)
@settings(max_examples=100)
@given(data=st.data(), bit=st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_harmless(kind, data, bit, path):
    damaged = bytearray(content(kind))
    damaged[data.draw(st.integers(0, 700) | st.integers(0, len(damaged) - 1))] ^= 1 << bit
    path.write_bytes(damaged)
    try:
        links = load_gauge(path).links
    except InputError as error:
        assert "\n" not in str(error)
    else:
        # Some formats have no checksum, and their plaquette cannot see the last bits of a link.
        expected = foreign.as_stored(LINKS, *foreign.KINDS[kind][1:])
        np.testing.assert_allclose(
            links, expected, rtol=0, atol=1e-6 if kind in ("openQCD", "DDalphaAMG") else 1e-15
        )
