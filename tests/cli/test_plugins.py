"""Methods and recurrences from users' files and packages, starting from those of the manual."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from conformance import CHECKS, OnArrays, OnLattice, conform
from support import assert_refused, document, example_file
from tmlqcd import LIGHT, operator

import lqcd
import solvers
from solvers.cg.variants import recurrence_names

PCG, GEAR = example_file("methods.md", "pcg.py"), example_file("recurrence.md", "gear.py")
WITH_GEAR = ("--pipeline", 1, "--precision", "double-single", "--recurrence")


def saved(name, text):
    Path(name).write_text(text)
    return name


def test_the_manuals_method_is_short_and_conforms(backend, tmp_path):
    assert PCG.count("\n") < 40
    assert {line.split()[1] for line in PCG.splitlines() if "import" in line} == {"dataclasses", "solvers"}
    name = f"{saved(tmp_path / 'pcg.py', PCG)}:PCG"
    for place in (OnLattice(name, backend), OnArrays(name)):
        for check in CHECKS[:-1]:
            conform(place, check)


def test_the_tracker_compares_it_with_cg_by_applications(solve_small, here, backend):
    saved("cg.json", solve_small("--backend", backend).stdout)
    saved("pcg.json", solve_small("--backend", backend, "--solver", saved("pcg.py", PCG) + ":PCG").stdout)
    cg, pcg = (json.loads(Path(name).read_text()) for name in ("cg.json", "pcg.json"))
    (compared,) = document(here("track", "compare", "cg.json", "pcg.json", "--json"), code=1)["solves"]
    assert compared["applications"] == [cg["applications"][0], pcg["applications"][0]]
    assert pcg["iterations"] < 0.6 * cg["iterations"]


def test_objects_are_the_same_as_their_files(tmp_path):
    dirac, gear, pcg = operator(LIGHT), saved(tmp_path / "gear.py", GEAR), saved(tmp_path / "pcg.py", PCG)
    b, pipelined = lqcd.noise(dirac), {"pipeline": 1, "precision": "double-single"}
    by_object = lqcd.solve(dirac, b, solver=runpy.run_path(pcg)["PCG"](tol=1e-6))
    assert np.array_equal(by_object.x, lqcd.solve(dirac, b, solver=f"{pcg}:PCG", tol=1e-6).x)
    by_object = lqcd.solve(dirac, b, recurrence=runpy.run_path(gear)["RECURRENCE"], **pipelined)
    assert np.array_equal(by_object.x, lqcd.solve(dirac, b, recurrence=gear, **pipelined).x)


@pytest.mark.parametrize("name", ["norm", "status", "iterations", "shift", "aim"])
def test_what_a_recurrence_calls_its_scalars_does_not_matter(name, tmp_path):
    renamed = GEAR.replace("s.gamma", f"s.{name}").replace('"gamma"', f'"{name}"')
    dirac, matrix, histories = operator(LIGHT), np.diag(np.linspace(0.01, 3, 200)), []
    for text in (GEAR, renamed):
        settings = {"pipeline": 1, "recurrence": saved(tmp_path / "gear.py", text)}
        plain = solvers.solve(matrix, np.ones(200), precision="double", **settings)
        compiled = lqcd.solve(dirac, lqcd.noise(dirac), precision="double-single", **settings)
        histories.append((plain.history, compiled.history))
    assert histories[0] == histories[1]


def test_a_fused_function_takes_keywords(solve_small):
    text = PCG.replace("Ap, pAp)\n", "pAp=pAp, Ap=Ap)\n")
    assert text != PCG
    records = [document(solve_small("--solver", saved("pcg.py", each) + ":PCG")) for each in (PCG, text)]
    assert records[0]["history"] == records[1]["history"]


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("Ap = A @ p", "Ap = A @ q", "NameError"),
        ("def conjugate(z, p, Ap, pAp):", "def conjugate(z, p, Ap, pAp)", "SyntaxError"),
        ("r = r - alpha * Ap", "r = r - alpha * Ap if alpha > 0 else r", "solvers.where"),
        ("from dataclasses import", "from absent import", "ModuleNotFoundError"),
        ("yield x, rr", "raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_broken_method_is_named_with_its_line(right, wrong, words, solve_small):
    line = PCG.partition(right)[0].count("\n") + 1
    result = solve_small("--solver", saved("pcg.py", PCG.replace(right, wrong)) + ":PCG")
    assert_refused(result, f"pcg.py, line {line}: ", words)


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        (PCG, "", "pcg.py:NAME"),
        (PCG, ":Other", "defines no Other"),
        (PCG, ":descend", "not a subclass"),
        (PCG.replace("def iterate", "def iterates"), ":PCG", "must define iterate"),
        (PCG.replace("yield x, rr", "yield x"), ":PCG", "must yield x and"),
        (PCG.replace("@dataclass", "# "), ":PCG", "sets preconditioner to no effect"),
        (PCG + "\0", ":PCG", "null bytes"),
    ],
    ids=range(7),
)
def test_what_is_no_method_is_refused(text, name, words, solve_small):
    assert_refused(solve_small("--solver", saved("pcg.py", text) + name), words)


def test_a_broken_recurrence_is_named_with_its_line(solve_small):
    line = GEAR.partition("s.s = w")[0].count("\n") + 1
    result = solve_small(*WITH_GEAR, saved("gear.py", GEAR.replace("s.s = w", "s.t = w")))
    assert_refused(result, f"gear.py, line {line}: ", "declare")


def test_a_method_cannot_claim_a_residual_that_it_has_not_reached(solve_small):
    result = solve_small("--solver", saved("pcg.py", PCG.replace("yield x, rr", "yield x, 0 * rr")) + ":PCG")
    assert document(result, code=1)["stop_reason"] == "stagnated"


@pytest.mark.parametrize(
    ("text", "leading", "name"),
    [
        (PCG, ["--solver"], "mine.py:PCG"),
        (GEAR, WITH_GEAR, "mine.py"),
        (PCG, ["--solver", "gcr", "--set"], "preconditioner=mine.py:PCG"),
    ],
    ids=["solver", "recurrence", "nested"],
)
def test_a_record_holds_the_hash_of_a_file_and_never_runs_it(text, leading, name, solve_small, here):
    saved("mine.py", text)
    old = document(solve_small(*leading, name))
    saved("old.json", json.dumps(old))
    saved("mine.py", text + "open('it ran', 'w').close()\n")
    for more in ([], ["--dry-run"]):
        assert_refused(here("solve", "--replay", "old.json", *more), "never runs one", "mine.py")
    other = ["--pipeline", 0] if text == GEAR else ["--solver", "cg"]
    assert document(here("solve", "--replay", "old.json", *other, "--json"))["inputs"]["plugin_hash"] is None
    assert not Path("it ran").exists()
    new = document(here("solve", "--replay", "old.json", leading[-1], name, "--json"))
    assert new["history"] == old["history"]
    assert [key for key, value in new["inputs"].items() if value != old["inputs"][key]] == ["plugin_hash"]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package as pip leaves it, with one method and one recurrence that work and one method that fails."""
    (metadata := tmp_path / "my_methods-1.0.dist-info").mkdir()
    saved(metadata / "METADATA", "Metadata-Version: 2.1\nName: my-methods\nVersion: 1.0\n")
    points = "[lqcd.solvers]\npcg = my_pcg:PCG\nbroken = my_fault:PCG\n"
    saved(metadata / "entry_points.txt", points + "[lqcd.recurrences]\ngear = my_gear:RECURRENCE\n")
    for name, text in (("my_pcg", PCG), ("my_gear", GEAR), ("my_fault", "\n1 / 0\n")):
        saved(tmp_path / f"{name}.py", text)
    monkeypatch.syspath_prepend(tmp_path)
    recurrence_names.cache_clear()
    yield
    recurrence_names.cache_clear()


def test_installed_plugins_go_by_name_and_a_broken_one_fails_alone(installed, solve_small, here):
    for arguments in (("--solver", "pcg"), (*WITH_GEAR, "gear")):
        record = document(solve_small(*arguments))
        assert record["inputs"][arguments[-2][2:]] == arguments[-1]
        assert len(record["inputs"]["plugin_hash"]) == 16
        replayed = document(here("solve", "--replay", saved("old.json", json.dumps(record)), "--json"))
        assert replayed["history"] == record["history"]
    assert_refused(solve_small("--solver", "broken"), "my_fault.py, line 2", "ZeroDivisionError")
    assert_refused(solve_small("--solver", "other"), "pcg")
