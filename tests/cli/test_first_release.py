"""Programs, flags and records of the first release keep working. test_docs.py runs its manual's examples."""

import json
from pathlib import Path

import pytest
import released
from support import ROOT, document

FIXTURES = ROOT / "tests/fixtures/release-1"
INTERFACE = json.loads((FIXTURES / "interface.json").read_text())
SOLVES = {
    "pipelined": "--mu 0.2 --rho 0.1 --pipeline 1 --updates delta --seed 3 --tol 1e-6",
    "shifts": "--mubar 0.4 --epsbar 0.1 --shifts 0.1,1",
    "point": "--mu 1 --source point --tol 1e-4",
}


def test_every_call_still_means_the_same():
    today = released.python_names()
    for name, parameters in INTERFACE["python"].items():
        assert today[name].items() >= parameters.items(), name
        assert all(default for new, (_, default) in today[name].items() if new not in parameters), name


def test_every_flag_is_still_there():
    today = released.flags()
    for name, flags in INTERFACE["flags"].items():
        assert set(today[name]) >= set(flags), name


@pytest.mark.parametrize("replayed", [False, True], ids=["by its flags", "replayed"])
@pytest.mark.parametrize("name", SOLVES)
def test_the_same_solve_today_has_the_same_inputs_and_result(name, replayed, here):
    path = FIXTURES / f"{name}.json"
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
