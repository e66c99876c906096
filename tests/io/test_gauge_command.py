from functools import partial

import numpy as np
import pytest
from support import SMALL, assert_refused, command, document

import lqcd
from lqcd.io import load_gauge, open_gauge

from . import foreign

LINKS = foreign.random_links()


@pytest.mark.parametrize(("kind", "ranks", "checksum"), [("ILDG-64-3", 1, "ok"), ("openQCD", 2, "absent")])
def test_info(kind, ranks, checksum, tmp_path):
    foreign.save(tmp_path / "conf", kind, LINKS)
    summary = document(command("gauge", "info", tmp_path / "conf", "--json", ranks=ranks))
    assert summary["dims"] == list(foreign.DIMS)
    assert (summary["format"].lower(), summary["checksum"]) == (kind.split("-")[0].lower(), checksum)
    assert summary["plaquette"] == pytest.approx(foreign.plaquette(LINKS), abs=1e-14)
    assert summary["link_trace"] == pytest.approx(foreign.link_trace(LINKS), abs=1e-14)


def test_convert_there_and_back(tmp_path):
    there = command("gauge", "convert", SMALL, tmp_path / "conf.nersc", ranks=2)
    assert "NERSC, 64 bits" in there.stdout
    assert "4x6x8x10" in there.stdout
    back = document(command("gauge", "convert", tmp_path / "conf.nersc", tmp_path / "conf", "--json"))
    assert back["format"].lower() == "ildg"
    assert open_gauge(tmp_path / "conf").checksum == open_gauge(SMALL).checksum
    assert "trajectory nr = 200" in open_gauge(tmp_path / "conf").info


def test_links_without_a_header_need_the_lattice(tmp_path):
    (path := tmp_path / "conf").write_bytes(foreign.lone_record(LINKS))
    assert_refused(command("gauge", "info", path), "--lattice")
    summary = document(command("gauge", "info", path, "--lattice", "4x2x8x6", "--json"))
    assert (summary["bits"], summary["plaquette"]) == (64, pytest.approx(foreign.plaquette(LINKS), abs=1e-14))
    assert command("gauge", "convert", path, tmp_path / "whole", "--lattice", "4x2x8x6").returncode == 0
    assert np.array_equal(load_gauge(tmp_path / "whole").links, LINKS)


def test_convert_with_options(tmp_path):
    path, out = tmp_path / "conf", tmp_path / "out"
    foreign.save(path, "openQCD", LINKS)
    summary = document(command("gauge", "convert", path, out, "--format", "nersc", "--bits", 32, "--json"))
    assert (summary["format"].lower(), summary["bits"]) == ("nersc", 32)
    assert np.array_equal(load_gauge(out).links, foreign.as_stored(LINKS, 32))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_damaged_file_gets_one_message(ranks, tmp_path):
    (tmp_path / "conf").write_bytes(foreign.nersc(LINKS, CHECKSUM="1"))
    assert_refused(command("gauge", "info", tmp_path / "conf", "--json", ranks=ranks), "conf", "checksum")


def test_an_output_that_cannot_be_written_is_refused(tmp_path):
    assert_refused(command("gauge", "convert", SMALL, tmp_path / "conf.milc"), "--format")
    assert_refused(command("gauge", "convert", SMALL, tmp_path / "absent/conf"), "does not exist")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("subcommand", [[], ["info"], ["convert"]])
def test_help_has_examples(subcommand):
    assert "Examples:" in command("gauge", *subcommand, "--help").stdout


@pytest.mark.parametrize(
    ("flags", "smear"),
    [
        (("--stout", 0.1), partial(lqcd.stout_smear, rho=0.1)),
        (("--ape", 0.4, "--directions", "xt"), partial(lqcd.ape_smear, alpha=0.4, directions="xt")),
    ],
)
def test_smear_writes_the_smeared_field(flags, smear, tmp_path):
    words = ("smear", SMALL, tmp_path / "out", "--steps", 2, "--backend", "cpu", "--json")
    summary = document(command("gauge", *words, *flags))
    assert summary["fingerprint"] == smear(load_gauge(SMALL), steps=2, backend="cpu").fingerprint
    assert_refused(command("gauge", *words), "either --stout")
