import json

import numpy as np
import psutil
import pytest
from support import BENCHMARK, COARSE, SMALL, shared

from lqcd.errors import InputError
from lqcd.geometry import slabs
from lqcd.io import lime, load_gauge, open_gauge

from . import foreign

LINKS = foreign.random_links()


def test_other_programs_files_give_their_manifest():
    files = json.loads(shared("formats/manifest.json").read_text())["files"]
    assert len(files) == 12
    for entry in files:
        path = shared(f"formats/{entry['file']}")
        header, gauge = open_gauge(path), load_gauge(path)
        assert header.format in entry["format"]
        assert list(header.dims) == list(gauge.lattice.dims) == entry["dims_xyzt"]
        assert (header.checksum is not None) == bool(entry["checksum_matches"])
        assert (header.plaquette is not None) == bool(entry["plaquette_matches"])
        assert gauge.plaquette == pytest.approx(entry["plaquette"], abs=1e-14)
        assert gauge.link_trace == pytest.approx(entry["link_trace"], abs=1e-14)


def test_one_field_in_three_formats_has_one_fingerprint():
    names = ("milc_4x4x4x8_be.milc", "milc_4x4x4x8_f32.scidac", "milc_4x4x4x8_foreign.ildg")
    assert len({load_gauge(shared(f"formats/{name}")).fingerprint for name in names}) == 1


@pytest.mark.parametrize(
    ("path", "plaquette"), [(SMALL, 0.587691702340), (BENCHMARK, 0.566971631070), (COARSE, 0.498374241804)]
)
def test_tmlqcds_plaquettes(path, plaquette):
    assert load_gauge(path).plaquette == pytest.approx(plaquette, abs=1e-12)


@pytest.mark.parametrize("kind", foreign.KINDS)
def test_every_link_lands_in_its_place_whatever_the_file_is_called(kind, tmp_path):
    path = tmp_path / "misleading.npy"
    expected = foreign.save(path, kind, LINKS)
    header = open_gauge(str(path))
    assert (header.format, header.dims) == (kind.split("-")[0], foreign.DIMS)
    np.testing.assert_allclose(load_gauge(path).links, expected, rtol=0, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "format", "plaquette"),
    [
        ("lone-data-record/conf.ildg", "ILDG", 0.583452775669),
        ("ddalphaamg/conf", "DDalphaAMG", 0.583452775669),
        ("old-milc/conf", "MILC", 0.5834527751),
    ],
)
def test_files_with_little_or_no_header(name, format, plaquette):
    path, lattice = shared(f"cases/gauge-{name}"), (4, 2, 6, 8) if format == "ILDG" else None
    header = open_gauge(path, lattice=lattice)
    assert (header.format, header.dims) == (format, (4, 2, 6, 8))
    assert load_gauge(path, lattice=lattice).plaquette == pytest.approx(plaquette, abs=1e-12)


@pytest.mark.parametrize("bits", [32, 64])
def test_a_lone_data_record_takes_its_extents_from_the_user(bits, tmp_path):
    (path := tmp_path / "conf").write_bytes(foreign.lone_record(LINKS, bits))
    assert open_gauge(path, lattice=list(foreign.DIMS)).bits == bits
    assert np.array_equal(load_gauge(path, lattice=foreign.DIMS).links, foreign.as_stored(LINKS, bits))
    assert load_gauge(path, lattice=foreign.DIMS, tile=2).lattice.dims == (8, 4, 16, 12)
    for other_precision in ((4, 2, 8, 12), (4, 2, 8, 3)):
        with pytest.raises(InputError, match=f"needs .* bytes of {bits}-bit links"):
            load_gauge(path, lattice=other_precision)
    path.write_bytes(foreign.lone_record(2 * LINKS, bits))
    with pytest.raises(InputError, match="do not begin with a link"):
        load_gauge(path, lattice=foreign.DIMS)


@pytest.mark.parametrize("kind", foreign.ONE_OF_EACH)
def test_the_extents_of_a_file_must_be_those_asked_for(kind, tmp_path):
    foreign.save(tmp_path / "conf", kind, LINKS)
    assert open_gauge(tmp_path / "conf", lattice=foreign.DIMS).dims == foreign.DIMS
    with pytest.raises(InputError, match="lattice of 4x2x8x6, but 8x2x4x6"):
        load_gauge(tmp_path / "conf", lattice=(8, 2, 4, 6))


@pytest.mark.parametrize("kind", ["openQCD", "DDalphaAMG"])
@pytest.mark.parametrize("field", ["smooth", "hot", "thermalised"])
def test_the_plaquette_tells_openqcd_from_ddalphaamg(kind, field, tmp_path, monkeypatch):
    monkeypatch.setattr(slabs, "SLAB_SITES", 200)
    roughness = {"smooth": 1e-3, "hot": 100}.get(field)
    links = foreign.random_links(roughness=roughness) if roughness else load_gauge(SMALL).links
    foreign.save(tmp_path / "conf", kind, links)
    assert open_gauge(tmp_path / "conf").format == kind
    assert np.array_equal(load_gauge(tmp_path / "conf").links, links)


def test_only_the_extents_tell_the_two_apart_for_unit_links(tmp_path):
    foreign.save(tmp_path / "conf", "DDalphaAMG", np.broadcast_to(np.eye(3), LINKS.shape))
    assert open_gauge(tmp_path / "conf").dims == (8, 2, 4, 6)
    assert open_gauge(tmp_path / "conf", lattice=foreign.DIMS).format == "DDalphaAMG"


def test_ddalphaamg_may_have_odd_extents(tmp_path):
    links = foreign.save(tmp_path / "conf", "DDalphaAMG", foreign.random_links((3, 2, 5, 4)))
    assert np.array_equal(load_gauge(tmp_path / "conf").links, links)


def test_a_missing_checksum_or_plaquette_is_fine(tmp_path):
    records = foreign.ildg_records(LINKS)
    del records["scidac-checksum"], records["xlf-info"]
    for content in (
        foreign.lime(records),
        foreign.nersc(LINKS, CHECKSUM=None, PLAQUETTE=None, LINK_TRACE=None),
        foreign.nersc(LINKS, CHECKSUM="", PLAQUETTE=""),
    ):
        (tmp_path / "conf").write_bytes(content)
        assert open_gauge(tmp_path / "conf").checksum is None
        assert np.array_equal(load_gauge(tmp_path / "conf").links, LINKS)


@pytest.mark.parametrize("digits", range(1, 12))
def test_a_plaquette_is_checked_to_the_digits_it_has(digits, tmp_path):
    path, true = tmp_path / "conf", foreign.plaquette(LINKS)
    path.write_bytes(foreign.nersc(LINKS, PLAQUETTE=f"{true:.{digits}f}"))
    assert np.array_equal(load_gauge(path).links, LINKS)
    path.write_bytes(foreign.nersc(LINKS, PLAQUETTE=f"{true + 2 * 10**-digits:.{digits}f}"))
    with pytest.raises(InputError, match="plaquette"):
        load_gauge(path)


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("order", "<>")
def test_a_nersc_header_that_does_not_name_the_byte_order(bits, order, tmp_path):
    (tmp_path / "conf").write_bytes(foreign.nersc(LINKS, bits, 3, order, FLOATING_POINT=f"IEEE{bits}"))
    assert np.array_equal(load_gauge(tmp_path / "conf").links, foreign.as_stored(LINKS, bits))


@pytest.mark.parametrize(
    "edit",
    [
        lambda header: header.replace(b"\n", b"\r\n"),
        lambda header: header.replace(b"\n", b" \n\n  ").rstrip() + b"\n",
        lambda header: header.replace(b" = ", b"="),
        lambda header: header.replace(b" = ", b"\t=\t"),
        lambda header: header.replace(b"CHECKSUM = ", b"checksum = 0x"),
        lambda header: header.replace(b"FLOATING_POINT = IEEE32BIG\n", b""),
        lambda header: header.replace(b"DATATYPE", b"CREATOR = J\xfcrgen, a=b END_HEADER\nDATATYPE"),
        lambda header: b"\xef\xbb\xbf" + header,
    ],
)
def test_nersc_headers_as_people_write_them(edit, tmp_path):
    header, end, data = foreign.nersc(LINKS, 32).partition(b"END_HEADER\n")
    (tmp_path / "conf").write_bytes(edit(header + end) + data)
    assert open_gauge(tmp_path / "conf").checksum is not None
    assert np.array_equal(load_gauge(tmp_path / "conf").links, foreign.as_stored(LINKS, 32))


def test_tiling_repeats_the_field_and_keeps_its_fingerprint():
    cell, tiled = load_gauge(SMALL), load_gauge(SMALL, tile=2)
    assert tiled.lattice.dims == (8, 12, 16, 20)
    assert np.array_equal(tiled.links, np.tile(cell.links, (2, 2, 2, 2, 1, 1, 1)))
    assert (tiled.fingerprint, tiled.plaquette) == (cell.fingerprint, cell.plaquette)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tile": 0}, "tile"),
        ({"tile": 1.5}, "tile"),
        *(({"lattice": bad}, "four integers") for bad in (4, "4x6x8x10", (4, 6, 8), (4, 6, 8, 0), [4.0] * 4)),
        ({"tile": 100}, "memory"),
        ({"tile": 10**9}, "extents"),
        ({"grid": (1, 1, 1, 2)}, "2 ranks"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        load_gauge(SMALL, **options)


def test_a_lattice_larger_than_the_available_memory_is_refused(monkeypatch):
    memory = psutil.virtual_memory()._replace(available=10**7)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert load_gauge(SMALL).links.nbytes < memory.available
    with pytest.raises(InputError, match="8x12x16x20 does not fit in memory"):
        load_gauge(SMALL, tile=2)


@pytest.mark.parametrize(
    "xml",
    [
        '<?xml version="1.0"?><a xmlns="b" xsi:schemaLocation="no closing quote><lx> 4 </lx></a>',
        "\n<?xml version='1.0'?>\r\n<!DOCTYPE a><a><b c='d'/><!-- <lx>8</lx> --><lx unit='sites'>4</lx></a>",
        "<?xml version='1.0'?><a></a><?xml version='1.0'?><b><lx>&#52;</lx></b>",
        "<a><lx>4</lx><2kappamu>0</2kappamu></a>\0junk",
    ],
    ids=["a missing quote", "comments and attributes", "two documents", "invalid further on"],
)
def test_xml_as_other_programs_write_it(xml):
    assert lime.tag(xml, "lx") == "4"
    assert lime.tag(xml, "ly", "absent") == "absent"
