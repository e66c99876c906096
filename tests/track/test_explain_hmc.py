"""explain on lqcd's own HMC."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from hmc.inputs import FOUR_FLAVOURS, block, file_of, run_chain, settings_of, text
from support import ROOT

from lqcd.errors import InputError
from lqcd.hmc.chain.checkpoint import Checkpoint
from lqcd.hmc.input.reader import read_settings
from lqcd.track.search.chain_input import StoredChain, input_text

OLD = text(light={"ForcePrecision": 1e-12})
NEW = text(heavy={"MaxSolverIterations": 999})


@pytest.fixture(scope="module")
def chains(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains")
    failing = text(light={"ForcePrecision": 1e-12, "MaxSolverIterations": 5})
    for name, content, seed in (("old", OLD, 1), ("new", NEW, 2), ("failed", failing, 1)):
        run_chain(content, folder / name, 2, seed=seed)
    return folder


@pytest.fixture
def explain(track, tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    return lambda *arguments: track("explain", *arguments, "--work", tmp_path / "work", "--json")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_two_chain_folders_are_explained_and_stay_as_they_are(explain, chains):
    before = contents(chains)
    code, result = explain(chains / "old", chains / "new", "--backend", "cpu")
    assert (code, result["cause"], result["culprits"]) == (1, "inputs", ["light.forceprecision"])
    assert result["changed_inputs"].keys() == {"seed", "light.forceprecision", "heavy.maxsolveriterations"}
    assert (contents(chains), list(Path().iterdir()), result["notes"]) == (before, [], [])
    solves = Path(result["experiments"][0]["log"]).with_suffix(".chain") / "solves.jsonl"
    assert {json.loads(line)["trajectory"] for line in solves.read_text().splitlines()} == {2}


def test_a_chain_that_stopped_at_a_failed_solve_is_explained(explain, chains):
    assert explain(chains / "old", chains / "failed")[1]["culprits"] == ["light.maxsolveriterations"]


def test_chains_with_the_same_settings_blame_no_input(explain, chains, tmp_path):
    assert explain(chains / "new", chains / "old")[1]["experiments"] == []
    slower = shutil.copytree(chains / "old", tmp_path / "slower")
    rows = [json.loads(line) for line in (slower / "solves.jsonl").read_text().splitlines()]
    (slower / "solves.jsonl").write_text(
        "".join(json.dumps(row | {"iterations": 500}) + "\n" for row in rows)
    )
    description = json.loads((slower / "run.json").read_text())
    description["code"]["version"] = "another"
    (slower / "run.json").write_text(json.dumps(description))
    code, result = explain(chains / "old", slower)
    assert (code, result["cause"], result["culprits"]) == (1, "code", [])


OWN_COMMAND = f"{shlex.quote(sys.executable)} -m lqcd.cli.hmc {{input}} --out chain --trajectories 1"


@pytest.mark.parametrize("run", [[], ["--run", OWN_COMMAND]], ids=["by itself", "by a command"])
def test_two_input_files_are_explained(explain, chains, write, run):
    start = {"StartCondition": "continue", "GaugeConfigInputFile": "start.lime"}
    folder = "here" if run else "inputs"
    old = write(f"{folder}/old.input", text(top=start, light={"ForcePrecision": 1e-12}))
    new = write(f"{folder}/new.input", text(top=start))
    shutil.copy(chains / "old/checkpoint.lime", old.with_name("start.lime"))
    code, result = explain("--old-input", old, "--new-input", new, *run)
    assert (code, result["culprits"]) == (1, ["light.forceprecision"])
    assert {s["name"].split(",")[0] for s in result["solves"] if s["regressed"]} == {"light derivative"}
    assert not Path("chain").exists()


MULTIGRID = block("ExternalInverter", "QUDA", MGNumberOfLevels=3, MGNumberOfVectors="8,12", gcrNkrylov=5)
INPUTS = {
    **{path.stem: path.read_text() for path in sorted(ROOT.glob("runs/hmc/*.input"))},
    "mixed precision": text(
        FOUR_FLAVOURS,
        top={"Pipeline": 1, "ThetaX": 0.3},
        light={"Solver": "bicgstab", "HB_Solver": "cg", "HB_UseSloppyPrecision": "half", "CSGHistory": 2},
        heavy={
            "Name": "light",
            "UseSloppyPrecision": "single",
            "ReliableUpdates": "delta",
            "ReliableDelta": 0.2,
        },
        doublet={"UseSloppyPrecision": "half", "RefinementPrecision": "half", "HB_Pipeline": 0},
    ),
    "rectangles": text(wilson={"Type": "user", "UseRectangleStaples": "yes", "RectangleCoefficient": -0.2}),
    "multigrid": text(dims=(8, 8, 8, 16), light={"Solver": "mg"}) + MULTIGRID,
}


def written_again(settings, **changes):
    physics, tuning = settings.physics, settings.tuning
    checkpoint = Checkpoint(next_trajectory=0, log_rows={}, physics=physics, tuning=tuning, changes=[])
    recorded = {key: value for key, value in (physics | tuning | changes).items() if value is not None}
    return input_text(recorded, StoredChain(Path(), checkpoint), settings.seed, Path("chain"), [])


@pytest.mark.parametrize("name", INPUTS)
def test_the_input_that_is_written_from_a_folder_means_what_the_original_did(name):
    original = settings_of(INPUTS[name])
    again = read_settings(file_of(written_again(original)))
    assert (again.lattice.dims, again.objections) == (original.lattice.dims, ())
    assert again.integrator.timescales == original.integrator.timescales
    for ours, theirs in zip(again.monomials, original.monomials, strict=True):
        assert (ours.name, ours.timescale, ours.solvers) == (
            theirs.name.lower(),
            theirs.timescale,
            theirs.solvers,
        )
    same = original.physics.keys() - {"startcondition", "gaugeconfiginputfile", "thermalisationsweeps"}
    assert {key: again.physics[key] for key in same} == {key: original.physics[key] for key in same}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"light.solver": "/a/mine.py:Mine"}, "name it with --plugin"),
        ({"light.rho": "0\nSolver = a.py"}, "damaged"),
    ],
)
def test_a_folder_alone_never_runs_a_plugin(change, message):
    with pytest.raises(InputError, match=message):
        written_again(settings_of(OLD), **change)
