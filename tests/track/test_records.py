import json
import subprocess
import sys

import pytest
from support import ROOT

from lqcd.errors import InputError
from lqcd.problems.problem import Problem
from lqcd.records import FORMAT, add_record, read_record

WRITER = """
import sys
from pathlib import Path
from lqcd.records import add_record
for n in range(40):
    record = {"format": 1, "converged": True, "iterations": n, "inputs": {"job": sys.argv[2]}}
    add_record(Path(sys.argv[1]), record)
"""


def test_a_record_of_format_1_can_be_read_and_stated_again():
    record = read_record(ROOT / "tests/fixtures/record-format-1.json")
    problem = Problem.resolve({}, record["inputs"])
    assert (record["format"], record["converged"], problem.kappa) == (1, True, 0.1385)
    assert problem.gauge_fingerprint == record["inputs"]["gauge_fingerprint"]


def test_jobs_that_record_at_once_lose_nothing_and_names_sort_by_time(tmp_path):
    folder = tmp_path / "new" / "history"
    jobs = [subprocess.Popen([sys.executable, "-c", WRITER, folder, job], cwd=ROOT) for job in "abcd"]
    assert [job.wait() for job in jobs] == [0] * 4
    records = [read_record(path) for path in sorted(folder.iterdir())]
    for job in "abcd":
        assert [r["iterations"] for r in records if r["inputs"]["job"] == job] == list(range(40))


def test_a_number_that_is_not_finite_is_stored_as_null(tmp_path, record):
    path = add_record(tmp_path, record() | {"true_residual": float("nan")})
    assert read_record(path)["true_residual"] is None


def test_keys_that_a_later_version_adds_are_kept(tmp_path, record):
    later = record(**{"solver.smoother.steps": 4}) | {"spectrum": {"lowest": [0.1]}}
    assert read_record(add_record(tmp_path, later)) == later


def test_a_file_is_no_history_folder(write, record):
    with pytest.raises(InputError, match="not a folder"):
        add_record(write("history", ""), record())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_saved_on_windows(tmp_path, record, encoding):
    (tmp_path / "a.json").write_text(json.dumps(record(), indent=2), encoding=encoding, newline="\r\n")
    assert read_record(tmp_path / "a.json") == record()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": FORMAT + 1, "inputs": 0}, f"a.json is a record of format {FORMAT + 1}"),
        ({"format": "1"}, "no format number"),
        ({"iterations": None}, r"got `null` - at `\$.iterations`"),
        ({"iterations": -1}, r">= 0 - at `\$.iterations`"),
        ({"iterations": True}, r"got `bool` - at `\$.iterations`"),
        ({"inputs": []}, r"got `array` - at `\$.inputs`"),
        ({"shifts": [{"shift": 0.1}]}, r"missing required field `converged` - at `\$.shifts\[0\]`"),
        ({"history": {"iterations": [1], "residuals": ["x"]}}, "history.residuals"),
        ({"masses": [{"two_kappa_mu": "x"}]}, "masses"),
        ({"inputs": {"tol": json.loads("[" * 500 + "]" * 500)}}, "nested more than 32 deep"),
    ],
)
def test_a_faulty_record_is_refused_by_name(write, record, change, message):
    with pytest.raises(InputError, match=message):
        read_record(write("a.json", record() | change))


@pytest.mark.parametrize("text", ["", '{"format": 1, "conv', "[1]", pytest.param("[" * 100_000, id="deep")])
def test_other_files_are_not_records(write, text):
    with pytest.raises(InputError, match="not a record"):
        read_record(write("a.json", text))
