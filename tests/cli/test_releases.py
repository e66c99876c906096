"""What users wrote for an earlier release keeps working: its manual's examples, its flags and its records."""

import importlib
import json
from pathlib import Path

import pytest
import test_docs
from support import ROOT, document

FIRST, SECOND = ROOT / "tests/fixtures/release-1", ROOT / "tests/fixtures/release-2"
FLAGS = json.loads((SECOND / "flags.json").read_text())
SOLVES = {
    "pipelined": "--mu 0.2 --rho 0.1 --pipeline 1 --updates delta --seed 3 --tol 1e-6",
    "shifts": "--mubar 0.4 --epsbar 0.1 --shifts 0.1,1",
    "point": "--mu 1 --source point --tol 1e-4",
}


@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, language, id=f"{page.stem}-{language}")
        for page in sorted(SECOND.glob("*.md"))
        for language in ("sh", "python")
        if test_docs.blocks(page, language)
    ],
)
def test_the_examples_of_the_second_release_still_run(page, language, tmp_path):
    """An example may need those before it, so they run up to the last one that today's manual has lost."""
    today = {block for each in test_docs.PAGES for block in test_docs.blocks(each, language)}
    examples = test_docs.blocks(page, language)
    while examples and examples[-1] in today:
        examples.pop()
    if not examples:
        pytest.skip("today's manual has these examples unchanged, and test_docs.py runs them")
    (tmp_path / page.name).write_text("".join(f"```{language}\n{block}```\n" for block in examples))
    test_docs.test_the_examples_run(tmp_path / page.name, language, tmp_path)


@pytest.mark.parametrize("words", FLAGS)
def test_every_flag_is_still_there(words):
    name, _, subcommand = words.partition(" ")
    command = importlib.import_module(f"lqcd.cli.{name}").cli
    parameters = (command.commands[subcommand] if subcommand else command).params
    assert {flag for parameter in parameters for flag in parameter.opts} >= set(FLAGS[words])


@pytest.mark.parametrize("name", ["multigrid", "nested"])
def test_the_records_of_the_second_release_open_and_can_be_replayed(name, here):
    path = SECOND / f"{name}.json"
    old, replayed = json.loads(path.read_text()), here("solve", "--replay", path, "--dry-run", "--json")
    kept = ("solver", "tol", "two_kappa_mu", "solver.vectors", "solver.preconditioner.steps")
    assert [document(replayed)["inputs"].get(key) for key in kept] == [old["inputs"].get(key) for key in kept]
    solves = document(here("track", "compare", path, path, "--json"))["solves"]
    assert sum(solve["old"] for solve in solves) == old["iterations"]


@pytest.mark.parametrize("replayed", [False, True], ids=["by its flags", "replayed"])
@pytest.mark.parametrize("name", SOLVES)
def test_the_same_solve_today_has_the_same_inputs_and_result(name, replayed, here):
    path = FIRST / f"{name}.json"
    arguments = ["--replay", path] if replayed else [*SOLVES[name].split(), "--backend", "cpu"]
    old, new = json.loads(path.read_text()), document(here("solve", *arguments, "--json"))
    Path("new.json").write_text(json.dumps(new))
    assert document(here("track", "compare", path, "new.json", "--json"))["changed_inputs"] == {}
    assert new.keys() >= old.keys()
    assert new["inputs"].items() >= old["inputs"].items()
    assert new["iterations"] == pytest.approx(old["iterations"], rel=0.02, abs=1)
    assert new["solution_norm2"] == pytest.approx(old["solution_norm2"], rel=10 * old["inputs"]["tol"])
    if name == "point":
        assert new["pion_correlator"][:4] == pytest.approx(old["pion_correlator"][:4], rel=1e-3)
