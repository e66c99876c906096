"""Runs that fail without a longer count, and healthy ones that only look as if they did."""

import gzip

import pytest
from support import ROOT
from track.log_lines import done, solve, summary, timer

from lqcd.errors import InputError
from lqcd.track import compare

LOGS = ROOT / "tests/fixtures/logs"


@pytest.mark.parametrize(
    ("new", "solves", "flagged", "has_error"),
    [
        ("multigrid-abort/new.log", 3, [(34, 0, False)], True),
        ("wrong-final-residue/new.log", 2, [(350, 352, False)], False),
        ("strict-check-abort/new.log", 2, [(812, 815, False)], True),
        ("ddalphaamg-skipped/new.log", 6, [(24, 61, True)], False),
        ("multigrid-retry/new.log", 10, [(36, 200, False), (37, 200, False)], False),
        ("multi-rhs/new.log", 3, [(12, 20, True)] * 3, False),
        *((f"compressed/new.log.{kind}", 2, [(640, 1130, True)], False) for kind in ("gz", "bz2", "xz")),
    ],
)
def test_each_case_gets_its_verdict(track, new, solves, flagged, has_error):
    old = (LOGS / new).with_name("old.log")
    code, result = track("compare", old, LOGS / new, "--json")
    assert (code, len(result["solves"]), bool(result["errors"])) == (1, solves, has_error)
    assert [(s["old"], s["new"], s["converged"][1]) for s in result["solves"] if s["regressed"]] == flagged
    assert track("compare", old, old)[0] == 0


def test_a_retry_leaves_the_later_solves_paired():
    result = compare(LOGS / "multigrid-retry/old.log", LOGS / "multigrid-retry/new.log")
    assert [s["old"] == s["new"] for s in result.solves() if not s["regressed"]] == [True] * 8
    assert [(s["side"], s["iterations"]) for s in result.unmatched()] == [("new", 36), ("new", 37)]


@pytest.mark.parametrize(
    "ending",
    [
        "ERROR: an illegal memory access (rank 3, host n1, tune.cpp:9 in f())",
        "FATAL ERROR\n  Within read_gauge (reported by node 0):\n    no such file",
        "application called MPI_Abort(MPI_COMM_WORLD, 1) - process 0",
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED DUE TO TIME LIMIT ***",
        "job.sh: line 4: 1234 Segmentation fault      (core dumped) hmc_tm",
        "terminate called after throwing an instance of 'std::bad_alloc'",
        'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1',
        "Termination: node 0, status = 1",
    ],
)
@pytest.mark.parametrize("before", [solve("a", 10), ""], ids=["after a solve", "at once"])
def test_a_log_that_ends_in_an_error_fails(track, write, before, ending):
    code, output = track("compare", write("old.log", solve("a", 10)), write("new.log", f"{before}{ending}\n"))
    assert code == 1
    assert "new.log ends in an error" in output
    assert "No iteration regression" not in output


@pytest.mark.parametrize(
    "line",
    [
        "Floating point exception",
        "job.sh: line 3: 123 Illegal instruction     hmc_tm",
        "job.sh: line 3: 123 Terminated              hmc_tm",
        "double free or corruption (out)",
        "forrtl: severe (174): SIGSEGV, segmentation fault occurred",
        "QMP m0,n1@node0 error: abort: 1",
        "CHROMA: Caught C++ Exception: no such file",
        "=>> PBS: job killed: walltime 100 exceeded limit 90",
    ],
)
def test_the_last_words_of_a_shell_a_runtime_or_a_batch_system_are_an_error(write, line):
    result = compare(write("old.log", solve("a", 10)), write("new.log", solve("a", 10) + line)).summary()
    assert result["regressed"]
    assert result["errors"][0]["message"] == " ".join(line.split())


@pytest.mark.parametrize(
    "line",
    [
        *("WARNING: an ERROR was expected", "Relative error: 1.2e-14", "# max error = 0", "ErrorBars = yes"),
        *("Floating point exceptions are enabled", "Terminated normally"),
    ],
)
def test_the_word_alone_is_no_error(write, line):
    assert not compare(write("old.log", solve("a", 10)), write("new.log", solve("a", 10) + line)).regressed


def test_an_error_that_the_program_outlives_is_a_note(write):
    log = write("a.log", "ERROR: cannot open the tuning cache\n" + solve("a", 10))
    result = compare(log, log).summary()
    assert not result["regressed"]
    assert "goes on after an error" in result["notes"][0]


def test_an_error_that_is_mended_is_no_regression():
    result = compare(LOGS / "strict-check-abort/new.log", LOGS / "strict-check-abort/old.log").summary()
    assert (result["regressed"], [error["side"] for error in result["errors"]]) == (False, ["old"])


def test_a_log_that_lacks_solves_says_so(track, write):
    old = write("old.log", (solve("a", 10) + solve("b", 20)) * 2)
    new = write("new.log", solve("a", 10) * 2)
    code, output = track("compare", old, new)
    assert code == 0
    assert "lacks 2 solves. The first is b derivative #1" in output
    assert "No iteration regression" not in output
    assert track("compare", old, new, "--require-all")[0] == 1


@pytest.mark.parametrize(
    "solved",
    [
        "# CGMMS (2 shifts): iter: 50 eps_sq: 1.0e-18 1.0e-01 t/s\n"
        "# solve_mms_tm residual check: shift 0 (1.0e-02), res. {}\n",
        summary(50) + done(50) + "# Inversion done in 50 iterations, squared residue = {}!\n",
    ],
    ids=["multi-shift", "propagator"],
)
def test_the_callers_own_residue_can_fail_a_solve(write, solved):
    old = write("old.log", solved.format("5.000000e-21"))
    assert not compare(old, write("new.log", solved.format("9.000000e-21"))).regressed
    (result,) = compare(old, write("new.log", solved.format("4.200000e-11"))).solves()
    assert (result["regressed"], result["converged"]) == (True, [True, False])


def test_set_up_and_coarse_solves_are_kept_apart(parsed):
    set_up = summary(500, "1.0e-03") * 3 + timer("a", "MG_Preconditioner_Setup")
    coarse = "MG level 2 (GPU): " + summary(8, "1.0e-01").removeprefix("# QUDA: ")
    assert parsed(solve("a", 30) + set_up + coarse + solve("a", 31)) == [
        ("a derivative #1", 30, True),
        ("a derivative #2", 31, True),
    ]


@pytest.mark.parametrize("start", ["{\n", '{"job": 7}\n', '{"format": "text"} started\n', "{rank 0} up\n"])
def test_a_log_may_begin_with_a_brace(parsed, start):
    assert parsed(start + solve("a", 10)) == [("a derivative", 10, True)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.log", solve("a", 10).encode("utf-16"), "not UTF-8 text"),
        ("a.log", gzip.compress(solve("a", 10).encode(), mtime=0), "must end in .gz"),
        ("a.log.gz", gzip.compress(solve("a", 10).encode(), mtime=0)[:-20], "damaged, or not a .gz"),
        ("a.log.xz", b"text", "damaged, or not a .xz"),
        ("a.log.bz2", b"text", "damaged, or not a .bz2"),
        ("a.log", b"", "it is empty"),
    ],
    ids=["utf-16", "misnamed", "cut", "xz", "bz2", "empty"],
)
def test_a_file_that_is_not_text_gets_a_message(tmp_path, name, content, message):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        compare(path, path)
