import json
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, SMALL, assert_refused, command, document
from track.repositories import Repository

from lqcd.errors import InputError
from lqcd.problems.problem import Problem
from lqcd.track.search import suite
from lqcd.track.search.bisect import bisect
from lqcd.track.search.check import Checker, baseline_path
from solvers.cg.options import UPDATES
from solvers.cg.variants import recurrence_names
from solvers.spaces import PRECISIONS

SUITE = """format = 1
[common]
gauge = "field.lime"
kappa = 0.134
csw = 1.69
two-kappa-mu = 0.008
backend = "cpu"
[problems.fixed]
tol = 1e-8
[problems.defaults]
"""


def checker(path, only=()):
    return Checker(path, suite.read_suite(path, only))


class Checkout(Repository):
    """A copy of the packages with a history of its own, in which regressions are planted."""

    def __init__(self, root):
        for package in ("lqcd", "solvers"):
            shutil.copytree(
                ROOT / package, root / package, ignore=shutil.ignore_patterns("__pycache__", "data")
            )
        shutil.copy(ROOT / "pyproject.toml", root)
        (root / "runs").mkdir()
        shutil.copy(SMALL, root / "runs/field.lime")
        (root / "runs/suite.toml").write_text(SUITE)
        super().__init__(root)

    def edit(self, file, old, new):
        text = (self.root / file).read_text()
        assert text.count(old) == 1
        (self.root / file).write_text(text.replace(old, new))

    def run(self, name, *arguments):
        return subprocess.run(
            [sys.executable, "-B", "-m", f"lqcd.cli.{name}", *arguments],
            cwd=self.root,
            env=os.environ | {"PYTHONPATH": str(self.root)},
            capture_output=True,
            text=True,
        )

    def record(self, path):
        flags = ["--gauge=runs/field.lime", "--kappa=0.134", "--csw=1.69", "--mu=0.03", "--backend=cpu"]
        path.write_text(json.dumps(document(self.run("solve", *flags, "--json"))))
        return path


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    repo = Checkout(folder / "a checkout")
    document(repo.run("track", "check", "--update", "--json"))
    repo.commit("start")
    repo.old_record = repo.record(folder / "old.json")
    repo.first_check = repo.run("track", "check", "--json")
    repo.edit("solvers/solver.py", "import ABC,", "import ABC ABC,")
    repo.commit("broken")
    repo.edit("solvers/solver.py", "import ABC ABC,", "import ABC,")
    repo.commit("mended")
    repo.edit("solvers/solver.py", "(1e-10)", "(1e-13)")
    repo.commit("default")
    repo.commit("idle")
    repo.new_record = repo.record(folder / "new.json")
    repo.second_check = repo.run("track", "check", "--json")
    (repo.root / "solvers/__init__.py").rename(repo.root / "aside")
    repo.commit("no package")
    (repo.root / "aside").rename(repo.root / "solvers/__init__.py")
    repo.edit("solvers/cg/classic.py", "beta = -alpha", "beta = -0.2 * alpha")
    repo.commit("code")
    repo.commit("last")
    repo.git("checkout", repo.commits["idle"])
    (repo.root / "lqcd/cli/solve.py").rename(repo.root / "lqcd/moved.py")
    repo.edit("pyproject.toml", "lqcd.cli.solve:main", "lqcd.moved:main")
    repo.commit("moved")
    repo.git("checkout", "-")
    return repo


def test_check_fails_on_a_changed_default_and_names_it(repo):
    assert not document(repo.first_check)["regressed"]
    result = document(repo.second_check, code=1)
    assert [(s["name"], s["regressed"]) for s in result["solves"]] == [("fixed", False), ("defaults", True)]
    assert result["changed_inputs"] == {"tol": [1e-10, 1e-13]}


def test_check_fails_on_changed_code(repo):
    result = repo.run("track", "check", "--only", "fixed")
    assert result.returncode == 1
    assert "REGRESSED" in result.stdout


@pytest.mark.parametrize("record", ["old_record", "new_record"])
def test_bisect_finds_a_changed_default_from_a_record_of_either_end(repo, record):
    result = bisect(getattr(repo, record), repo.commits["start"], repo.commits["idle"], repo.root)
    assert result["commit"] == repo.commits["default"]
    (step,) = (step for step in result["steps"] if step["subject"] == "default" and not step["second_run"])
    assert step["changed_inputs"] == {"tol": [1e-10, 1e-13]}


def test_bisect_skips_what_does_not_run_and_leaves_the_checkout_alone(repo):
    (repo.root / "notes.txt").write_text("work in progress")
    before = repo.state()
    result = command(
        "track", "bisect", "runs/suite.toml", "--good", "HEAD~7", "--repo", repo.root, "--json", cwd=repo.root
    )
    result = document(result, code=1)
    assert (result["problem"], result["commit"]) == ("fixed", None)
    assert result["candidates"] == [repo.commits["no package"], repo.commits["code"]]
    assert repo.state() == before


def test_bisect_finds_a_commits_entry_point_in_its_pyproject(repo):
    result = bisect(
        repo.root / "runs/suite.toml", repo.commits["idle"], repo.commits["moved"], repo.root, ["fixed"]
    )
    assert [step["verdict"] for step in result["steps"]] == ["good", "good"]


def test_bisect_between_neighbours(repo):
    arguments = ["bisect", repo.root / "runs/suite.toml", "--repo", repo.root, "--only", "defaults"]
    result = command("track", *arguments, "--good", repo.commits["mended"], "--bad", repo.commits["default"])
    assert result.returncode == 1
    assert f"First bad commit: {repo.commits['default'][:12]} default" in result.stdout
    assert "Changed defaults: tol = 1e-13" in result.stdout
    result = command("track", *arguments, "--good", repo.commits["start"], "--bad", repo.commits["mended"])
    assert (result.returncode, result.stdout.splitlines()[-1]) == (
        0,
        "No regression between the two commits.",
    )


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("--all", "idle", "not a commit"),
        ("idle", "start", "must come before"),
        ("broken", "idle", "the good commit .* does not run .*SyntaxError"),
        ("start", "no package", "the bad commit .* no package solvers"),
    ],
)
def test_bisect_refuses_ends_that_it_cannot_use(repo, good, bad, message):
    with pytest.raises(InputError, match=message):
        bisect(
            repo.root / "runs/suite.toml",
            repo.commits.get(good, good),
            repo.commits[bad],
            repo.root,
            ["fixed"],
        )
    assert len(repo.git("worktree", "list").splitlines()) == 1


def test_bisect_needs_a_repository(tmp_path, repo):
    assert_refused(command("track", "bisect", repo.old_record, "--good", "HEAD~1", cwd=tmp_path), "git")


def test_updating_one_problem_keeps_the_others_and_stores_no_absolute_path(tmp_path, write):
    shutil.copy(SMALL, tmp_path / "field.lime")
    path = write("mine.toml", SUITE)
    with pytest.raises(InputError, match="no count for fixed"):
        checker(path).check()
    checker(path).update()
    write("mine.toml", SUITE.replace("1e-8", "1e-12"))
    assert checker(path).check().cause == "inputs"
    checker(path, ["fixed"]).update(keep_others=True)
    assert not checker(path).check().regressed
    baseline = baseline_path(path).read_text()
    assert str(tmp_path) not in baseline
    write("mine.toml", SUITE + "maxiter = 5")
    with pytest.raises(InputError, match="defaults does not converge"):
        checker(path).update()
    assert baseline_path(path).read_text() == baseline


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SUITE.replace("format = 1", "format = 2"), "suite of format 2"),
        (SUITE + "tolerance = 1e-9", "problem defaults: unknown setting 'tolerance'"),
        (SUITE + "threshold = 0.5", "problem defaults: threshold"),
        (SUITE + "pipeline = yes", "line 11"),
        ("tol = 1e-9\n" + SUITE, "tol belongs under"),
        ("format = 1\n[problems]", "no problems"),
        (SUITE + "timeout = 5", "timeout applies only to a command"),
        (SUITE + "run = 'a'\nkappa = 0.1", "kappa does not apply to a command"),
        (SUITE + "run = 'a {input}'", "needs an input"),
        (SUITE + "run = ['a']", "Expected `str`"),
        (SUITE + "run = 'a'\npattern = '('", "not a regular expression"),
        pytest.param(SUITE + "tol = " + "[" * 100_000, "nested", id="deep array"),
        pytest.param(SUITE + "set = " + "{a = " * 100 + "1" + "}" * 100, "nested", id="deep table"),
        pytest.param(SUITE + "a." * 400_000 + "a = 1", "nested", id="deep key"),
        pytest.param(SUITE + "set = {" + "a." * 400_000 + "a = 1}", "nested", id="deep inline key"),
        pytest.param(SUITE + "maxiter = " + "9" * 5000, "not a suite", id="long number"),
    ],
)
def test_a_faulty_suite_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        suite.read_suite(write("suite.toml", text))


def test_a_page_never_replaces_the_gauge_field_of_a_problem(track, tmp_path, write):
    field = shutil.copy(SMALL, tmp_path / "field.lime")
    with pytest.raises(InputError, match="which this command reads"):
        track("check", write("suite.toml", SUITE), "--junit", field, "--force")


def test_a_suite_may_be_copied_from_a_web_page(write):
    plain = SUITE + '[problems.mine]\nrun = "solve --fast"\n'
    pasted = plain.replace(" ", "\N{NO-BREAK SPACE}")
    assert suite.read_suite(write("pasted.toml", pasted)) == suite.read_suite(write("plain.toml", plain))


def test_the_default_suite_is_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert suite.default_suite() == ROOT / "runs/suite.toml"


def test_a_huge_file_is_refused_as_a_suite_unread(write, monkeypatch):
    os.truncate(path := write("conf.0100", ""), 2**31)
    monkeypatch.delattr("pathlib.Path.open")
    with pytest.raises(InputError, match="not a suite: it is larger than 1 MiB"):
        suite.read_suite(path)


def test_a_suite_and_a_baseline_of_format_1_can_be_read():
    result = checker(ROOT / "tests/fixtures/suite-format-1.toml").check()
    assert [solve["name"] for solve in result.solves()] == ["clover"]
    assert not result.regressed


def test_the_projects_suite_covers_every_operator_and_solver():
    path = ROOT / "runs/suite.toml"
    cases = suite.read_suite(path)
    problems = [Problem.resolve(case.flags) for case in cases]
    operators = {(p.doublet, bool(p.csw), bool(p.two_kappa_mu)) for p in problems}
    assert len(operators) == 6
    assert {p.system for p in problems} == {"qpqm", "full"}
    assert {p.precision for p in problems} == {p.precision for p in problems if p.shifts} == set(PRECISIONS)
    assert {p.recurrence for p in problems} == {None, *recurrence_names()}
    assert {p.updates for p in problems if p.solver == "cg"} == set(UPDATES)
    assert {p.system for p in problems if p.solver == "mg"} == {"qpqm", "full"}
    assert list(json.loads(baseline_path(path).read_text())["problems"]) == [case.name for case in cases]
