"""explain, bisect and check on a user's own program."""

import json
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from support import ROOT, command
from track.repositories import Repository

from lqcd.errors import InputError

AWKWARD = """it's a "run" $(touch owned) {input}"""
STAND_IN = Path(__file__).with_name("stand_in.sh")
RUN = f"exec sh {shlex.quote(str(STAND_IN))} {{input}}"
OLD = """L = 4
ThetaT = 1
Seed = 1
NSave = 5
DebugLevel = 2
BeginExternalInverter QUDA
  gcrNkrylov = 10
EndExternalInverter
BeginMonomial DET
  kappa = 0.13
  Timescale = 1
  ForcePrecision = 1e-14
  MaxSolverIterations = 9000
  UseSloppyPrecision = single
  UseCompression = 12
EndMonomial
"""
NINE_HARMLESS_CHANGES = (
    OLD.replace("Seed = 1", "Seed = 2")
    .replace("NSave = 5", "Measurements = 3")
    .replace("DebugLevel = 2", "DebugLevel = 1")
    .replace("= 10\n", "= 24\n")
    .replace("0.13", "0.131")
    .replace("Timescale = 1", "Timescale = 2")
    .replace("1e-14", "1e-15")
    .replace("9000", "9999")
)
PIPELINED = NINE_HARMLESS_CHANGES.replace("QUDA\n", "QUDA\n  Pipeline = 24\n")


@pytest.fixture
def folder(tmp_path, write, monkeypatch):
    """The user's working folder."""
    write(f"{AWKWARD}/conf.0000", "links")
    write(f"{AWKWARD}/old.input", OLD)
    here = write(f"{AWKWARD}/output.data", "the user's rows\n").parent
    monkeypatch.chdir(here)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    monkeypatch.setenv("LQCD_CACHE", str(tmp_path / f"cache of {AWKWARD}"))
    return here


def calls(folder):
    return (folder.parent / "calls").read_text().splitlines()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def explaining(new, run=RUN):
    Path("new one's.input").write_text(new)
    return ["explain", "--old-input", "old.input", "--new-input", "new one's.input", "--run", run, "--json"]


@pytest.mark.parametrize("run", [RUN, RUN.replace("{input}", '"{input}"')], ids=["bare", "quoted"])
def test_explain_names_pipeline_among_ten_keys_and_leaves_the_folder_alone(track, folder, run):
    arguments = explaining(PIPELINED, run)
    before = contents(folder)
    code, result = track(*arguments)
    assert (code, len(result["changed_inputs"]), result["culprits"]) == (1, 10, ["pipeline"])
    assert contents(folder) == before
    assert len(calls(folder)) == len(result["experiments"])
    assert len(set(calls(folder))) < 14
    assert [e["regressed"] for e in result["experiments"] if e["second_run"]] == [True, False]
    for experiment in result["experiments"]:
        assert f"done: {experiment['iterations']} iter" in Path(experiment["log"]).read_text()


@pytest.mark.parametrize(
    ("new", "culprits"),
    [
        (
            NINE_HARMLESS_CHANGES.replace("single", "half").replace("= 12", "= 8"),
            ["det.usecompression", "det.usesloppyprecision"],
        ),
        (NINE_HARMLESS_CHANGES.replace("ThetaT = 1\n", ""), ["thetat"]),
        (NINE_HARMLESS_CHANGES + "BeginMonomial DETRATIO\n kappa = 0.1\nEndMonomial", ["detratio.monomial"]),
        (NINE_HARMLESS_CHANGES + "Crash = yes", ["crash"]),
        (NINE_HARMLESS_CHANGES, []),
    ],
    ids=["only together", "removed key", "added monomial", "crash", "none"],
)
def test_explain_finds(track, folder, new, culprits):
    code, result = track(*explaining(new))
    assert (code, result["culprits"]) == (bool(culprits), culprits)
    assert set(culprits) <= result["changed_inputs"].keys()


def test_an_interrupted_search_repeats_only_the_run_that_it_was_in(track, folder):
    arguments = explaining(PIPELINED)
    interrupted(arguments, 4)
    assert track(*arguments[:-1])[1].splitlines()[-2:] == [
        "Taken from the interrupted search: 3 runs. --fresh repeats them.",
        "pipeline accounts for the regression.",
    ]
    *made, _, _ = calls(folder)  # the last two confirm the culprit
    assert made[3] == made[4]
    assert len(set(made)) == len(made) - 1


def interrupted(arguments, call):
    assert command("track", *arguments, env={"STOP_AT": str(call)}, timeout=50).returncode == 130


def reused(result):
    return sum(experiment["reused"] for experiment in result["experiments"])


def test_fresh_does_not_resume(track, folder):
    interrupted(arguments := explaining(PIPELINED), 2)
    assert reused(track(*arguments, "--fresh")[1]) == 0


def test_a_finished_search_is_never_reused(track, folder):
    Path("job.sh").write_text('sh ./program "$1"')
    Path("program").write_text("echo Done: 100 iter")
    arguments = explaining(PIPELINED, "sh job.sh {input}")
    assert track(*arguments)[0] == 0
    shutil.copy(STAND_IN, "program")
    for _ in range(2):
        code, result = track(*arguments)
        assert (code, result["culprits"], reused(result)) == (1, ["pipeline"], 0)


def test_the_runs_of_an_interrupted_search_never_clear_a_program_that_has_changed(track, folder):
    Path("job.sh").write_text('exec sh ./program "$1"')
    Path("program").write_text(STAND_IN.read_text().replace("count=1000", "count=2400"))
    interrupted(arguments := explaining(PIPELINED, "exec sh job.sh {input}"), 2)
    shutil.copy(STAND_IN, "program")
    assert track(*arguments)[1]["culprits"] == ["pipeline"]


def test_a_kept_run_of_format_1_is_taken_up(track, folder):
    arguments = explaining(OLD + "Pipeline = 2")
    for experiment in track(*arguments)[1]["experiments"]:
        log = Path(experiment["log"])
        shutil.copy(ROOT / "tests/fixtures/kept-run-format-1.json", log.with_suffix(".json"))
    log.with_name(".finished").unlink()  # as if the search had been interrupted
    assert [experiment["reused"] for experiment in track(*arguments)[1]["experiments"]][:2] == [True, True]


def once(trouble, condition='grep -q Pipeline "$1"'):
    """A script in which something goes wrong the first time that the condition holds."""
    return f'if {condition} && mkdir "$CALLS.once"; then {trouble}; fi 2>/dev/null; echo Done: 100 iter\n'


def test_one_failed_node_is_blamed_on_no_input(track, folder):
    Path("job.sh").write_text(once("echo 'srun: error: Node failure on n12'; exit 1"))
    code, result = track(*explaining(PIPELINED, "sh job.sh {input}"))
    assert (code, result["culprits"]) == (0, [])
    (note,) = result["notes"]
    assert "Node failure" in Path(note.partition("; see ")[2]).read_text()


def test_a_culprit_that_a_second_run_does_not_confirm_is_not_blamed(track, folder):
    Path("job.sh").write_text(once("echo Done: 900 iter; exit"))
    code, result = track(*explaining(PIPELINED, "sh job.sh {input}"))
    assert (code, result["culprits"], result["cause"]) == (1, [], "unknown")
    assert "did not confirm" in result["conclusion"]


def test_the_time_limit_ends_the_children_too(track, folder):
    code, result = track(*explaining(OLD + "Hang = yes"), "--timeout", 1)
    assert (code, result["culprits"], result["errors"][0]["message"]) == (
        1,
        ["hang"],
        "it took more than 1 s",
    )
    child = int((folder.parent / "calls.child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("new", "run", "more", "message"),
    [
        (PIPELINED, "hmc_tm", [], "needs {input}"),
        (PIPELINED, "./absent {input}", [], "fails on old.input: exit status 127"),
        (PIPELINED, "true {input}", [], "printed no solve"),
        (OLD.lower(), RUN, [], "same settings"),
        (PIPELINED, RUN, ["--backend", "cpu"], "--backend does not apply"),
        (PIPELINED, RUN, ["--timeout", "0"], "timeout"),
    ],
    ids=["no input", "no program", "no solve", "no change", "stray flag", "no time"],
)
def test_explain_refuses(track, folder, new, run, more, message):
    with pytest.raises(InputError, match=message):
        track(*explaining(new, run), *more)


@pytest.fixture
def program(folder):
    """A repository in whose middle lies a commit that does not build, before the one that regresses."""
    repo = Repository(folder)
    for number, count in enumerate([100, 101, 100, None, 102, 250, 251]):
        solve = f"echo 'Done: {count} iter / 1 secs'"
        Path("source").write_text(solve if count else "")
        Path("build.sh").write_text("cp source solver\n" if count else "echo 'a.c:1: error: no'; exit 2\n")
        repo.commit(f"number {number}")
    return repo


BUILD_AND_SOLVE = 'git rev-parse HEAD >> "$CALLS"; sh build.sh; sh solver'


def test_bisect_finds_the_commit_past_one_that_does_not_build(track, folder, program):
    Path("source").write_text("work in progress")
    before = program.state(), Path("source").read_text()
    arguments = ["bisect", "--repo", folder, "--good", "HEAD~6", "--run", BUILD_AND_SOLVE]
    code, result = track(*arguments, "--json")
    assert (code, result["commit"]) == (1, program.commits["number 5"])
    assert [step["subject"] for step in result["steps"] if step["verdict"] == "skip"] == ["number 3"]
    assert (program.state(), Path("source").read_text()) == before
    twice_if_failed = [[step["commit"]] * (1 + (step["verdict"] == "skip")) for step in result["steps"]]
    assert calls(folder) == [commit for each in twice_if_failed for commit in each]
    assert [step["subject"] for step in result["steps"] if step["second_run"]] == ["number 5", "number 4"]
    assert f"First bad commit: {result['commit'][:12]} number 5" in track(*arguments)[1]


def test_bisect_runs_a_mended_script_again(track, folder, program, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.parent))
    script, arguments = folder.parent / "solve.sh", ["bisect", "--good", "HEAD~6", "--run", "sh ~/solve.sh"]
    script.write_text("echo Done: 100 iter")
    assert track(*arguments)[0] == 0
    script.write_text(BUILD_AND_SOLVE)
    assert track(*arguments, "--json")[1]["commit"] == program.commits["number 5"]


@pytest.mark.parametrize(
    ("trouble", "code"),
    [("echo Done: 100 iter; exit 1", 0), ("echo Done: 900 iter; exit", 1)],
    ids=["crash", "count"],
)
def test_bisect_blames_no_commit_for_one_bad_run(track, program, trouble, code):
    found, result = track(
        "bisect", "--good", "HEAD~6", "--run", once(trouble, "grep -q 251 source"), "--json"
    )
    assert (found, result["commit"], result["candidates"], len(result["notes"])) == (code, None, [], 1)


@pytest.mark.parametrize("crashes_at", ["251", "1"], ids=["the bad end", "both ends"])
def test_a_problem_that_crashes_at_the_bad_commit_never_passes(track, program, crashes_at):
    Path("suite.toml").write_text(
        "format = 1\n[problems.fine]\nrun = 'echo Done: 5 iter'\n"
        f"[problems.crash]\nrun = 'grep -q {crashes_at} source && exit 139; echo Done: 5 iter'"
    )
    with pytest.raises(InputError, match=r"the bad commit .* does not run crash"):
        track("bisect", "suite.toml", "--good", "HEAD~6")


def test_bisect_needs_no_option_of_a_recent_git(track, folder, program, write, monkeypatch):
    refusing = 'case "$*" in *--end-of-options* | *--path-format*) exit 129;; esac'
    git = write("bin/git", f'#!/bin/sh\n{refusing}\nexec {shutil.which("git")} "$@"\n')
    git.chmod(0o755)
    monkeypatch.setenv("PATH", str(git.parent), prepend=":")
    result = track("bisect", "--good", "HEAD~2", "--run", BUILD_AND_SOLVE, "--json")[1]
    assert result["commit"] == program.commits["number 5"]


def test_bisect_takes_a_solver_failure_for_bad_and_refuses_an_end_that_does_not_build(track, program):
    Path("source").write_text("echo 'ERROR: Solver appears to have diverged (rank 0, host n1, a.c:1 in f())'")
    program.commit("diverges")
    program.commit("last")
    result = track("bisect", "--good", "HEAD~3", "--run", BUILD_AND_SOLVE, "--json")[1]
    assert result["commit"] == program.commits["diverges"]
    with pytest.raises(InputError, match=r"the good commit .* does not run .*; see .*\.log"):
        track("bisect", "--good", program.commits["number 3"], "--run", BUILD_AND_SOLVE)


@pytest.fixture
def suite(track, folder):
    problem = f"run = {json.dumps(RUN)}\ninput = 'old.input'\n"
    steady = "run = 'echo took 40 steps'\npattern = 'took (?P<iterations>\\d+)'\n"
    (path := folder / "suite.toml").write_text(
        f"format = 1\n[problems.'<a|b>']\n{problem}[problems.steady]\n{steady}"
    )
    assert track("check", path, "--update", "--record", "history")[0] == 0
    return path


def test_check_holds_a_program_to_its_baseline_and_writes_pages(track, folder, suite):
    assert track("check", suite)[0] == 0
    Path("old.input").write_text(PIPELINED)
    code, result = track("check", suite, "--record=history", "--junit=j.xml", "--markdown=m.md", "--json")
    assert (code, result["cause"], result["changed_inputs"]["pipeline"]) == (1, "inputs", [0, 24])
    cases = ElementTree.parse("j.xml").iter("testcase")
    assert {case.get("name"): case.find("failure") is not None for case in cases} == {
        "<a|b>": True,
        "steady": False,
    }
    assert r"| &lt;a\|b&gt; | 1000 | 2407 | 2.41 | REGRESSED |" in Path("m.md").read_text()
    assert track("report", "history", "--json")[1] == {
        "report": "report.html",
        "regressed": True,
        "problems": 2,
    }
    assert Path("output.data").read_text() == "the user's rows\n"


@pytest.mark.parametrize("flag", ["--junit", "--markdown"])
def test_a_page_never_replaces_what_the_check_reads_and_other_files_only_by_force(track, folder, suite, flag):
    Path("job.sh").write_text("echo took 40 steps")
    suite.write_text(suite.read_text().replace("echo took 40 steps", "sh job.sh"))
    before, made = contents(folder), calls(folder)
    for name in ("old.input", "job.sh", "suite.toml", "suite.baseline.json"):
        with pytest.raises(InputError, match="which this command reads"):
            track("check", suite, flag, name, "--force")
    with pytest.raises(InputError, match="add --force"):
        track("check", suite, flag, "output.data")
    with pytest.raises(InputError, match="are the same file"):
        track("check", suite, "--junit", "page", "--markdown", "page")
    assert (contents(folder), calls(folder)) == (before, made)
    assert [track("check", suite, flag, "output.data", *more)[0] for more in (["--force"], [])] == [0, 0]


def test_a_baseline_or_a_report_replaces_another_kind_of_file_only_by_force(track, suite):
    notes = Path("suite.baseline.json")
    for arguments in (["report", "history", "-o", notes], ["check", suite, "--update"]):
        notes.write_text("my notes")
        with pytest.raises(InputError, match="add --force"):
            track(*arguments)
        assert notes.read_text() == "my notes"
        assert [track(*arguments, *more)[0] for more in (["--force"], [])] == [0, 0]
    with pytest.raises(InputError, match="which this command reads"):
        track("report", "history", "-o", min(Path("history").iterdir()), "--force")


@pytest.mark.parametrize(
    "breaking",
    [lambda: Path("conf.0000").unlink(), lambda: Path("old.input").write_text(OLD + "Crash = 1")],
    ids=["before its solve", "after it"],
)
def test_a_command_that_fails_fails_the_check_and_is_no_baseline(track, suite, breaking):
    breaking()
    code, output = track("check", suite)
    assert code == 1
    assert "<a|b> ends in an error" in output
    with pytest.raises(InputError, match="cannot be a baseline"):
        track("check", suite, "--update")


def test_a_baseline_of_format_1_with_a_command_can_be_read(track, folder):
    code, result = track("check", ROOT / "tests/fixtures/command-suite-format-1.toml", "--json")
    assert (code, [solve["old"] for solve in result["solves"]]) == (0, [1456, 7673])


def test_no_record_or_baseline_runs_its_command(track, folder, suite):
    made = calls(folder)
    record = min(Path("history").iterdir())
    assert json.loads(record.read_text())["inputs"]["run"] == RUN
    for arguments in (["explain", record, record], ["bisect", record, "--good", "HEAD~1"]):
        with pytest.raises(InputError, match="a record never runs one"):
            track(*arguments)
    track("compare", record, record)
    suite.write_text(suite.read_text().replace(json.dumps(RUN), "'echo Done: 1000 iter'"))
    assert track("check", suite)[0] == 0
    assert calls(folder) == made
