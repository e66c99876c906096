"""No command loses a file: the rule of lqcd.io.outputs, and each command's use of it."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, SMALL, assert_refused, command

import lqcd
from lqcd.io import outputs
from lqcd.io.outputs import Output, check_outputs
from lqcd.io.propagator import write_propagator

SOLVE = "solve --gauge conf.lime --kappa 0.1 --system full --backend cpu"
GENERATE = "--lattice 2x2x2x2 --beta 5.8 --sweeps 0 --backend cpu"


@pytest.fixture
def files(here):
    """One file of each kind in the working folder. Returns a function that gives the folder's content."""
    gauge = lqcd.GaugeField(np.broadcast_to(np.eye(3), (4, 4, 4, 4, 4, 3, 3)))
    lqcd.save_gauge("conf.lime", gauge)
    shutil.copy("conf.lime", "other.lime")
    np.save("links.npy", gauge.links)
    np.save("b.npy", b := np.ones((4, 4, 4, 4, 4, 3)))
    write_propagator("propagator.lime", b[None], gauge.lattice, kappa=0.1, iterations=1, residual2=0)
    shutil.copy(ROOT / "tests/multigrid/setup-format-1.lime", "setup.lime")
    shutil.copy(ROOT / "tests/fixtures/release-1/point.json", "record.json")
    shutil.copy(ROOT / "tests/fixtures/bench-format-1.json", "bench.json")
    Path("paper.pdf").write_bytes(b"%PDF-1.5\n%\xd0\xd4\xc5\xd8\n")
    Path("plugin.py").write_text("from solvers import GCR\nclass Mine(GCR): pass\n")
    os.symlink("b.npy", "soft.npy")
    os.link("b.npy", "hard.npy")
    os.symlink(".", "again")
    return lambda: {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        f"{SOLVE} --output conf.lime",
        f"{SOLVE} --source b.npy --output soft.npy",
        f"{SOLVE} --source soft.npy --output again/b.npy",
        f"{SOLVE} --guess b.npy --output hard.npy",
        f"{SOLVE} --solver mg --guess b.npy --save-setup b.npy",
        f"{SOLVE} --solver mg --set load=setup.lime --save-setup setup.lime",
        f"{SOLVE} --solver gcr --set preconditioner=mg --set preconditioner.load=setup.lime "
        "--output setup.lime",
        "solve --replay record.json --solver mg --save-setup record.json",
        "spectrum --gauge links.npy --kappa 0.1 --output links.npy",
        "gauge convert conf.lime again/conf.lime",
        "bench --physical --gauge conf.lime --save conf.lime",
    ],
)
def test_not_even_force_replaces_an_input(line, here, files):
    before = files()
    assert_refused(here(*line.split(), "--force"), "which this command reads")
    assert files() == before


def test_a_plug_in_is_an_input(here, files):
    os.link("plugin.py", "plugin.npy")
    line = f"{SOLVE} --solver plugin.py:Mine --output plugin.npy --force"
    assert_refused(here(*line.split()), "plugin.py, which this command reads")


@pytest.mark.parametrize(
    "line",
    [
        f"{SOLVE} --solver mg --save-setup new.lime --output again/new.lime",
        f"{SOLVE} --solver mg --save-setup hard.npy --output b.npy",
        "bench --save new.png --plot new.png",
    ],
)
def test_two_outputs_are_never_one_file(line, here, files):
    assert_refused(here(*line.split(), "--force"), "the same file")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{SOLVE} --output other.lime", "a gauge field:"),
        (f"{SOLVE} --output setup.lime", "not look like a propagator"),
        (f"{SOLVE} --output links.npy", "not look like a .npy file of spinors"),
        (f"{SOLVE} --solver mg --save-setup propagator.lime", "not look like a multigrid set-up"),
        ("spectrum --output links.npy", "spinors"),
        ("gauge convert conf.lime other.lime", "a gauge field:"),
        (f"gauge generate other.lime {GENERATE}", "a gauge field:"),
        (f"gauge generate record.json {GENERATE}", "not look like a gauge field"),
        ("bench --save record.json", "benchmark run"),
        ("bench --plot paper.pdf", "a plot"),
    ],
)
def test_a_gauge_field_or_another_kind_needs_force(line, words, here, files):
    before = files()
    assert_refused(here(*line.split()), words, "--force")
    assert files() == before


def test_every_rank_refuses_with_one_message(tmp_path):
    shutil.copy(SMALL, tmp_path / "conf")
    assert_refused(command("cluster", "--save", tmp_path / "conf", ranks=2), "a gauge field")


def test_force_replaces_a_gauge_field_and_needs_an_output(here, files):
    assert here("gauge", "convert", SMALL, "other.lime", "--force").returncode == 0
    assert lqcd.load_gauge("other.lime").lattice.dims == (4, 6, 8, 10)
    assert_refused(here(*SOLVE.split(), "--force"), "--force applies only")


def test_each_kind_replaces_its_own_files_and_empty_ones_and_no_others(files):
    from matplotlib.figure import Figure

    for name in (plots := ["plot.png", "plot.svg", "plot.pdf"]):
        Figure(figsize=(1, 1)).savefig(name)
    Path("page.html").write_text("<!DOCTYPE html>\n<html></html>")
    Path("junit.xml").write_text("<?xml version='1.0' encoding='utf-8'?>\n<testsuites></testsuites>")
    Path("empty").touch()
    own_files = {
        outputs.GAUGE_FIELD: [],
        outputs.SPINOR_ARRAY: ["b.npy", "soft.npy", "hard.npy"],
        outputs.PROPAGATOR: ["propagator.lime"],
        outputs.MULTIGRID_SETUP: ["setup.lime"],
        outputs.HTML: ["page.html"],
        outputs.JUNIT_XML: ["junit.xml"],
        outputs.PLOT: plots,
        outputs.json_with_keys("a run", "format", "results"): ["bench.json"],
    }
    for kind, own in own_files.items():
        for name in files():
            if name in (*own, "empty"):
                check_outputs([Output("--out", Path(name), kind)], [], force=False)
            else:
                with pytest.raises(lqcd.InputError, match="--force"):
                    check_outputs([Output("--out", Path(name), kind)], [], force=False)


def test_a_folder_that_is_read_protects_its_files_but_an_earlier_output(tmp_path):
    (tmp_path / "report.html").write_text("<!doctype html>")
    (tmp_path / "solves.jsonl").write_text("{}")
    check_outputs([Output("-o", tmp_path / "report.html", outputs.HTML)], [tmp_path], force=False)
    with pytest.raises(lqcd.InputError, match="which this command reads"):
        check_outputs([Output("-o", tmp_path / "solves.jsonl", outputs.HTML)], [tmp_path], force=True)


def test_a_pipe_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(lqcd.InputError, match="not a regular file"):
        check_outputs([Output("-o", tmp_path / "pipe", outputs.HTML)], [], force=True)
