import json

import pytest
from support import ROOT, assert_refused, command, document
from tmlqcd import gauge

from lqcd.bench.cases import LIGHT, Case
from lqcd.bench.measure import measure
from lqcd.bench.results import plot_run, read_run
from lqcd.device import choose_backend

SAVED = ROOT / "tests/fixtures/bench-format-1.json"


def test_a_measurement_counts_the_bytes_of_its_kernels(backend):
    result = measure(Case("light", 1, LIGHT), gauge(), choose_backend(backend))
    per_site = (
        1e9 * result["gigabytes_per_second"] * result["seconds"] / result["iterations"] / (4 * 6 * 8 * 10 / 2)
    )
    links = 4 * 8 * (24 if backend == "gpu" else 40)
    assert per_site == pytest.approx(links + 2 * (148 + 112) + 14 * 52 + 52 * 18 / 16 + 384 / 16)
    assert result["converged"]


def test_a_run_is_saved_and_compared(tmp_path):
    run = document(
        command(
            "bench",
            "--backend",
            "cpu",
            "--only",
            "easy",
            "--variants",
            "--save",
            tmp_path / "new.json",
            "--json",
        )
    )
    assert read_run(tmp_path / "new.json") == run
    run["results"][0]["seconds"] *= 2
    (tmp_path / "old.json").write_text(json.dumps(run))
    (ratios,) = document(
        command("bench", "--compare", tmp_path / "old.json", tmp_path / "new.json", "--json")
    )["ratios"]
    assert (ratios["seconds"], ratios["iterations"]) == (0.5, 1)


def test_format_1_opens_and_is_drawn(tmp_path):
    plot_run(read_run(SAVED), tmp_path / "plot.svg")
    assert "light 24^3x48" in (tmp_path / "plot.svg").read_text()
    assert "1.000" in command("bench", "--compare", SAVED, SAVED).stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[]", "not a saved"),
        ("", "not a saved"),
        ('{"format": 2}', "format 2"),
        ('{"format": 1, "environment": {"device": "one"}}', "missing required field `results`"),
        (SAVED.read_text().replace('"seconds": ', '"seconds": -'), "> 0.0 - at `$.results[0].seconds`"),
    ],
    ids=["a list", "empty", "newer", "no results", "negative"],
)
def test_other_files_are_refused(text, words, tmp_path):
    (tmp_path / "run.json").write_text(text)
    assert_refused(command("bench", "--compare", SAVED, tmp_path / "run.json"), words)
