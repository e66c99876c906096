import re
import textwrap
import tracemalloc

import pytest
from support import ROOT, shared
from track.log_lines import done, solve, summary, timer

from lqcd.errors import InputError
from lqcd.track import compare
from lqcd.track.read import logs

LOGS = ROOT / "tests/fixtures/logs"
PAIRS = {
    "pipeline": ("pipeline/old.log", "pipeline/new.log"),
    "refinement": ("refinement/old.log", "refinement/new.log"),
    "control": ("control/old.log", "control/new.log"),
    "quda": ("quda/pipeline0.log", "quda/pipeline1.log"),
    "multishift": ("quda/multishift.log", "quda/multishift.log"),
    "tmlqcd": ("tmlqcd/hmc.log", "tmlqcd/hmc.log"),
}


def sample(name):
    return [LOGS / path if (LOGS / path).exists() else shared(f"logs/{path}") for path in PAIRS[name]]


def verdicts(*paths):
    return sorted((s["name"], s["old"], s["new"], s["regressed"]) for s in compare(*paths).solves())


def test_pipeline_sample_is_confounded():
    result = compare(*sample("pipeline"), LOGS / "pipeline/old.input", LOGS / "pipeline/new.input").document()
    assert verdicts(*sample("pipeline")) == [
        ("cloverdetratio1 derivative", 1456, 1467, False),
        ("cloverdetratio2 derivative", 7673, 18814, True),
    ]
    assert (result["cause"], result["changed_inputs"]) == ("confounded", {"pipeline": [0, 24]})
    assert result["changed_code"] == {"quda_commit": ["02391b124", "b87195b38"]}


def test_the_code_is_blamed_only_when_the_inputs_are_known_to_be_the_same():
    assert compare(*sample("pipeline")).cause == "unknown"
    assert compare(*sample("pipeline"), *[LOGS / "pipeline/old.input"] * 2).cause == "code"


def test_refinement_sample_did_not_converge_although_it_says_so():
    result = compare(*sample("refinement")).document()
    assert [(s["old"], s["new"], s["regressed"], s["converged"][1]) for s in result["solves"]] == [
        (23, 23, False, True),
        (34, 5000, True, False),
        (10, 10, False, True),
        (5, 5, False, True),
        (2, 2, False, True),
    ]
    assert result["solves"][1]["name"] == "ndcloverrat1 heatbath shift 0 refinement"
    assert result["time"]["only_slower"] == 0


def test_control_sample_is_only_slower():
    result = compare(*sample("control")).document()
    assert (result["regressed"], result["cause"], len(result["solves"])) == (False, None, 24)
    assert result["time"]["only_slower"] == 24
    assert result["solves"][0]["seconds"] == pytest.approx([0.061139, 69.6087])


def test_tmlqcd_sample_agrees_with_tmlqcds_own_totals():
    solves = verdicts(*sample("tmlqcd"))
    assert (len(solves), sum("multi-shift" in name for name, *_ in solves)) == (144, 100)
    assert not any(regressed for *_, regressed in solves)
    for row in shared("logs/tmlqcd/output.data").read_text().splitlines():
        name = f"det derivative, trajectory {int(row.split()[0])} "
        assert sum(old for label, old, *_ in solves if label.startswith(name)) == int(row.split()[5])


def test_quda_samples():
    assert verdicts(*sample("quda")) == [("solve #1", 2467, 2629, True), ("solve #2", 8767, 22249, True)]
    counts = {name: old for name, old, *_ in verdicts(*sample("multishift"))}
    assert [counts[f"multi-shift pass #{n}"] for n in (1, 2, 3, 4)] == [950, 950, 1456, 1456]
    assert [counts[f"shift 1 refinement #{n}"] for n in (1, 2, 3, 4)] == [258, 258, 0, 0]


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


SAVED = {
    "crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "srun": each_line(lambda line: f"  0: {line}"),
    "mpirun": each_line(lambda line: f"[1,0]<stdout>:{line}"),
    "grep": each_line(lambda line: f"\x1b[35m\x1b[Kslurm-1.out\x1b[m\x1b[K:{line}"),
    "quoted": each_line(lambda line: f"> {line}  \n"),
    "web": lambda text: "```\n" + text.replace(" ", "\xa0") + "```",
    "wrapped at 80": each_line(lambda line: "\n".join(re.findall(".{1,80}", line))),
    "wrapped at 100": each_line(lambda line: "\n".join(re.findall(".{1,100}", line))),
    "wrapped at words": each_line(lambda line: textwrap.fill(line, 90)),
    "killed": lambda text: text[:-25] + "slurmstepd: error: *** JOB 1 ON n1 CANCELLED ***\n",
}


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("form", SAVED)
def test_a_log_as_people_save_it_gives_the_same_verdicts(write, name, form):
    old, new = sample(name)
    if form == "killed" and name == "multishift":
        expected = [row for row in verdicts(old, new) if row[0] != "shift 3 refinement #4"]
    else:
        expected = verdicts(old, new)
    saved = write("new.log", SAVED[form](new.read_text()))
    assert verdicts(old, saved) == expected
    assert compare(old, saved).summary()["unread"] == []


@pytest.mark.parametrize("name", ["pipeline", "refinement"])
@pytest.mark.parametrize("side", [0, 1])
def test_a_log_cut_anywhere_never_gives_a_wrong_verdict(write, name, side):
    paths = sample(name)
    expected, text = verdicts(*paths), paths[side].read_text()
    last_count = text.rindex(" iterations, L2") + 1
    for end in range(text.index("Time for") + 8 if name == "pipeline" else last_count, len(text)):
        paths[side] = write("cut.log", text[:end])
        try:
            found = verdicts(*paths)
        except InputError:  # cut before the only timer, so nothing has a name
            assert name == "refinement" and end < text.index("Time for") + 8
            continue
        assert found == expected if end >= last_count else set(found) <= set(expected), text[:end][-80:]


def test_solves_are_matched_by_name_not_by_position(write):
    old = write("old.log", solve("a", 100) + solve("b", 900) + solve("a", 200) + solve("gone", 5))
    new = write("new.log", solve("b", 900) + solve("a", 100) + solve("a", 300) + solve("a", 7))
    assert verdicts(old, new) == [
        ("a derivative #1", 100, 100, False),
        ("a derivative #2", 200, 300, True),
        ("b derivative", 900, 900, False),
    ]
    assert [(s["name"], s["side"], s["iterations"]) for s in compare(old, new).unmatched()] == [
        ("gone derivative", "old", 5),
        ("a derivative #3", "new", 7),
    ]


def test_an_extra_solve_does_not_displace_later_trajectories(write):
    def log(first, *trajectories):
        return "".join(
            f"# Starting trajectory no {number}\n" + "".join(solve("a", count) for count in counts)
            for number, counts in enumerate(trajectories, first)
        )

    old = write("old.log", log(0, [10, 500], [10, 500]))
    result = compare(old, write("new.log", log(0, [10, 500, 900], [10, 500]))).document()
    assert not result["regressed"]
    assert [s["name"] for s in result["unmatched"]] == ["a derivative, trajectory 0 #3"]
    continued = write("later.log", log(2, [10, 500], [10, 600]))
    assert [regressed for *_, regressed in verdicts(old, continued)] == [False, False, False, True]


@pytest.mark.parametrize(
    ("text", "converged"),
    [
        (summary(50, "1.000100e-10"), True),
        (summary(50, "2.000000e-10"), False),
        (summary(50, "-nan"), False),
        (summary(50, "inf"), False),
        (summary(50, requested=""), True),
        (summary(50, "1.400000e+01", requested=""), False),
        ("WARNING: Exceeded maximum iterations 50\n" + summary(50, requested=""), False),
        ("WARNING: Exceeded maximum iterations 50\n" + summary(50), True),
        ("MG level 1 (GPU): WARNING: Exceeded maximum iterations 8\n" + summary(50, requested=""), True),
        ("MG level 1 (GPU): " + summary(8, "1.0e-01")[8:] + summary(50), True),
        (summary(50)[:-1] + ", heavy-quark residual = 1.000000e-03 (requested = 1.000000e-06)", False),
        ("CG: Convergence at 50 iterations, L2 relative residual: iterated = 1e-3 (requested = 1e-9)", False),
        ("GCR: Convergence at 50 iterations, n = 2, L2 relative residual: iterated = 1.0e-11", True),
        ("CG: Converged after 50 iterations, relative residua: iterated = 1.0e-11, true = 1.0e-11", True),
        ("Converged after 50 iterations, r2 = 1.0e-20, true_r2 = nan", False),
        ("Done: 50 iter / 0.1 secs = 9 Gflops, total time = 0.2 secs", True),
        ("WARNING: Exceeded maximum iterations 50\n" + done(50), False),
        (summary(50) + done(50) + "# Inversion done in 50 iterations, squared residue = 1.0e-20!", True),
        ("# Inversion done in 50 iterations, squared residue = nan!", False),
        ("# mixed CG: iter: 50 eps_sq: 1.0e-20 t/s: 1.0e-01", True),
        ("# RG_mixed CG: iter_out: 2 iter_in_sp: 40 iter_in_dp: 8\n#RG_mixed CG: iter: 50 eps_sq: 1", True),
    ],
)
def test_each_line_shape_is_one_solve_judged_by_its_residual(parsed, text, converged):
    assert parsed(text) == [("solve", 50, converged)]


def test_a_pass_at_its_limit_fails_only_the_shifts_that_ran_to_the_end(parsed):
    text = """MultiShiftCG: WARNING: Exceeded maximum iterations 90
MultiShift CG: Converged after 90 iterations
 shift=0, 90 iterations, relative residual: iterated = 1.0e-04, true = 1.0e-04
 shift=1, 30 iterations, relative residual: iterated = 1.0e-11, true = 1.0e-11
"""
    assert parsed(text) == [
        ("multi-shift pass", 90, False),
        ("shift 0 refinement", 0, False),
        ("shift 1 refinement", 0, True),
    ]


def test_names_come_from_the_right_timer(parsed):
    silent = timer("a") + timer("a", "reorder_spinor_eo_fromQuda") + done(10) + timer("b") + done(20)
    measurement = timer("x").replace("x:det_derivative", "correlators_measurement")
    text = silent + summary(30) + timer("other", rank=1) + timer("c") + done(30) + summary(40) + measurement
    assert [row[:2] for row in parsed(text)] == [
        ("a derivative", 10),
        ("b derivative", 20),
        ("c derivative", 30),
        ("correlators_measurement", 40),
    ]


def test_a_divergence_that_aborts_the_job_is_a_regression(write):
    abort = "# QUDA: ERROR: Solver appears to have diverged (rank {}, host n1, solver.cpp:9 in f())\n".format
    old = write("old.log", solve("a", 10) + solve("b", 20) + solve("c", 30))
    new = write("new.log", solve("a", 10) + abort(0) + abort(1))
    assert verdicts(old, new) == [("a derivative", 10, 10, False), ("b derivative", 20, 0, True)]
    assert "by its place it is b derivative" in compare(old, new).summary()["notes"][0]


def test_a_native_solve_at_the_input_files_limit_has_not_converged(write):
    line = "# CG: iter: {} eps_sq: 1.0e-12 t/s: 1.0e-03\n" + timer("DET", "solve_degenerate")
    old, new = write("old.log", line.format(99)), write("new.log", line.format(101))
    limited = write("a.input", "BeginMonomial DET\nMaxSolverIterations = 100\nEndMonomial")
    assert not compare(old, new).regressed
    assert compare(old, new, limited, limited).regressed


def test_settings_that_a_log_prints_count_as_changes(write):
    def log(name, commit, pipeline, device, count):
        head = f"QUDA 1.1.0 (git 1.1.0-{commit}-sm_80)\nUsing device 0: {device}\npipeline = {pipeline}\n"
        return write(name, head + summary(count))

    old = log("old.log", "02391b124", 0, "A100", 100)
    result = compare(old, log("new.log", "02391b1240", 16, "A100", 200)).summary()
    assert (result["cause"], result["changed_inputs"]) == ("inputs", {"pipeline": [0, 16]})
    assert compare(old, log("new.log", "02391b124", 0, "H100", 200)).cause == "environment"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no solves"),
        ("QUDA 1.1.0\n\0\0\0" + timer("a"), "has no solves"),
        (solve("other", 10), "no solve in common"),
        (solve("other", 10) + summary(10), "no solve in common"),
        (done(10)[:-1] + " | " + done(20), "diff -y"),
    ],
)
def test_nothing_to_compare_is_never_a_pass(write, text, message):
    with pytest.raises(InputError, match=message):
        compare(sample("pipeline")[0], write("new.log", text))


@pytest.mark.parametrize("unit", [done(10), solve("a", 10), "x" * 70], ids=["nameless", "named", "one line"])
def test_memory_is_a_few_bytes_per_solve(write, monkeypatch, unit):
    monkeypatch.setattr(logs.reader, "_CHUNK_CHARACTERS", 2**12)
    path = write("long.log", unit * 10_000)
    tracemalloc.start()
    run = logs.read_log(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert run.solve_count == (10_000 if "done" in unit else 0)
    assert peak < 400_000
