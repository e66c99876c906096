import json
import shutil

import pytest
from support import ROOT, assert_refused, command, document

from lqcd.errors import InputError
from lqcd.track import compare

FIXTURES = ROOT / "tests/fixtures"
PIPELINE = FIXTURES / "logs/pipeline"
OTHER_CODE, OTHER_MACHINE = {"commit": "b" * 40}, {"device": "another"}


@pytest.fixture
def compared(write):
    def result(old, new, **options):
        return compare(write("old.json", old), write("new.json", new), **options).document()

    return result


@pytest.mark.parametrize(
    ("old", "new", "threshold", "regressed"),
    [
        (100, 105, 1.05, False),
        (100, 106, 1.05, True),
        (100, 115, 1.15, False),
        (10, 13, 1.05, False),
        (10, 14, 1.05, True),
        (0, 4, 1.05, True),
        (200, 100, 1.05, False),
    ],
)
def test_the_threshold(compared, record, old, new, threshold, regressed):
    assert compared(record(old), record(new), threshold=threshold)["regressed"] is regressed


def test_convergence_outranks_the_count(compared, record):
    assert compared(record(100), record(50, converged=False))["regressed"]
    assert not compared(record(50, converged=False), record(100))["regressed"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ({}, {}, "unknown"),
        ({}, {"tol": 1e-12}, "inputs"),
        ({}, {"code": OTHER_CODE}, "code"),
        ({}, {"environment": OTHER_MACHINE}, "environment"),
        ({}, {"backend": "gpu", "environment": {"backend": "gpu"}}, "environment"),
        ({}, {"tol": 1e-12, "code": OTHER_CODE}, "confounded"),
        ({}, {"code": OTHER_CODE, "environment": OTHER_MACHINE}, "confounded"),
        ({}, {"code": {"commit": None, "dirty": None}}, "unknown"),
        ({}, {"code": {"dirty": True}}, "code"),
        ({"code": {"dirty": True}}, {"code": {"dirty": True}, "tol": 1e-12}, "inputs"),
        ({"gauge": "/here/a.lime"}, {"gauge": "/there/a.lime", "code": OTHER_CODE}, "code"),
        ({}, {"gauge_fingerprint": "other", "code": OTHER_CODE}, "confounded"),
    ],
)
def test_the_cause(compared, record, old, new, cause):
    assert compared(record(100, **old), record(200, **new))["cause"] == cause
    assert compared(record(100, **old), record(100, **new))["cause"] is None


def test_the_code_is_not_blamed_while_the_environment_is_unknown(compared, record):
    result = compared(record(100) | {"environment": None}, record(200, code=OTHER_CODE))
    assert (result["cause"], result["unknown"]) == ("unknown", ["environment"])


def test_a_fingerprint_is_not_listed_beside_the_input_that_moved_it(compared, record):
    assert compared(record(), record(seed=7, source_fingerprint="other"))["changed_inputs"] == {
        "seed": [0, 7]
    }


def test_shifts_are_matched_by_value(compared, record):
    def shifted(refinements):
        rows = [
            {"shift": shift, "converged": True, "iterations": 50, "refinement_iterations": count}
            for shift, count in refinements.items()
        ]
        return record(50 + sum(refinements.values()), shifts=list(refinements)) | {"shifts": rows}

    result = compared(shifted({0.1: 10, 0.001: 80}), shifted({0.001: 80, 0.1: 20}))
    assert [(s["name"], s["old"], s["new"], s["regressed"]) for s in result["solves"]] == [
        ("multi-shift pass", 50, 50, False),
        ("shift 0.1 refinement", 10, 20, True),
        ("shift 0.001 refinement", 80, 80, False),
    ]
    assert result["changed_inputs"] == {}


def test_folders_are_matched_by_problem_and_only_regressed_ones_give_the_cause(tmp_path, write, record):
    old = [record(100), record(90, precision="double"), record(500, kappa=0.14), record(5, kappa=0.1)]
    new = [record(900, kappa=0.14, pipeline=1), record(90, precision="double", code=OTHER_CODE), record(100)]
    for side, records in (("old", old), ("new", new)):
        for number, content in enumerate(records):
            write(f"{side}/{side}{number}.json", content)
    write("new/._new0.json", "what macOS leaves on a shared disk")
    result = compare(tmp_path / "old", tmp_path / "new").document()
    assert [(s["old"], s["new"]) for s in result["solves"]] == [(500, 900), (90, 90), (100, 100)]
    assert len({s["name"] for s in result["solves"]}) == 3
    assert [(s["side"], s["iterations"]) for s in result["unmatched"]] == [("old", 5)]
    assert (result["cause"], result["changed_inputs"]) == ("inputs", {"pipeline": [0, 1]})


@pytest.fixture
def hmc(tmp_path):
    return FIXTURES / "hmc-format-1", shutil.copytree(FIXTURES / "hmc-format-1", tmp_path / "new")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_hmc_folders_with_a_last_line_cut_off(hmc):
    old, new = hmc
    edit(new / "run.json", '"light.pipeline": 0', '"light.pipeline": 1')
    edit(new / "solves.jsonl", '"iterations": 63', '"iterations": 130')
    (new / "solves.jsonl").write_bytes((new / "solves.jsonl").read_bytes()[:-40])
    result = compare(old, new).document()
    assert [s["name"] for s in result["solves"] if s["regressed"]] == ["light derivative, trajectory 1 #2"]
    assert (result["cause"], result["changed_inputs"]) == ("inputs", {"light.pipeline": [0, 1]})
    assert [s["iterations"] for s in result["unmatched"]] == [40, 5, 25]
    assert "cut off" in result["notes"][0]


@pytest.mark.parametrize(
    ("file", "before", "after", "message"),
    [
        ("run.json", '"format": 1', '"format": 2', "format 2"),
        ("solves.jsonl", '"iterations": 62,', '"iter', "line 3 is damaged"),
        ("solves.jsonl", '"iterations": 62,', "", "line 3 is damaged: .*missing .*`iterations`"),
        ("solves.jsonl", '"iterations": 62', '"iterations": 9999999999', "damaged"),
    ],
)
def test_a_damaged_hmc_folder_is_refused(hmc, file, before, after, message):
    edit(hmc[1] / file, before, after)
    with pytest.raises(InputError, match=message):
        compare(*hmc)


def test_the_command_prints_the_librarys_document_and_exits_with_the_verdict():
    old, new, old_input, new_input = (PIPELINE / n for n in ("old.log", "new.log", "old.input", "new.input"))
    result = command(
        "track", "compare", old, new, "--old-input", old_input, "--new-input", new_input, "--json"
    )
    assert document(result, code=1) == compare(old, new, old_input, new_input).document()
    result = command("track", "compare", old, new, "--threshold", "2.5")
    assert result.returncode == 0
    assert "No iteration regression in 2 solves" in result.stdout


def test_long_lists_are_whole_in_json_and_summed_up_in_text(write):
    line = "# TM_QUDA: QpQm solve done: {} iter\n".format
    old, new = write("old.log", line(50) * 45_000), write("new.log", line(50) * 20_001 + line(99))
    result = json.loads("".join(compare(old, new).json_pieces()))
    assert (len(result["solves"]), len(result["unmatched"])) == (20_002, 24_998)
    lines = command("track", "compare", old, new).stdout.splitlines()
    assert len(lines) < 30
    assert ["solve", "#20002", "50", "99", "1.98", "REGRESSED"] in [line.split() for line in lines]


def test_a_name_cannot_drive_the_terminal(write):
    log = write("a.log", (PIPELINE / "old.log").read_text().replace("ratio2:", "\x1b]0;title\x07\x9b:"))
    output = command("track", "compare", log, log).stdout
    assert r"cloverdet\x1b]0;title\x07\x9b derivative" in output
    assert output.replace("\n", "").isprintable()


def test_bad_input_exits_with_2(tmp_path, write, record):
    log, given, stored = PIPELINE / "old.log", PIPELINE / "old.input", write("r/a.json", record())
    for arguments, word in [
        ((log, given), "no solves"),
        ((log, tmp_path), "no solves"),
        ((log, tmp_path / "absent"), "does not exist"),
        ((stored, write("r/bare.log", "Done: 100 iter / 1 secs")), "no solve in common"),
        ((stored, write("r/saved.txt", record() | {"format": 99})), "format 99"),
        ((log, log, "--old-input", given), "both"),
        ((log, log, "--old-input", log, "--new-input", log), "line 1"),
        ((stored, stored, "--old-input", given, "--new-input", given), "only with a log"),
        ((log, log, "--threshold", "nan"), "at least 1"),
    ]:
        assert_refused(command("track", "compare", *arguments, "--json"), word)
