"""Records of other methods than CG, of plug-ins and of several masses; and time."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from lqcd.errors import InputError
from lqcd.problems.problem import Problem
from lqcd.track import compare
from lqcd.track.read.record_inputs import command_line, inputs_to_replay
from lqcd.track.search import explain_records
from lqcd.track.search.suite import read_suite

CG_ONLY = dict.fromkeys(("pipeline", "recurrence", "updates", "delta"))
MG = CG_ONLY | {"solver": "mg", "solver.blocks": "4x4x4x4,2x2x2x2", "solver.verify": False, "solver.mu": None}


@pytest.fixture
def compared(write):
    return lambda old, new, **options: compare(
        write("a.json", old), write("b.json", new), **options
    ).document()


def test_a_record_of_the_first_release_has_the_inputs_of_the_same_solve_today(compared, record):
    today = record(**Problem.resolve({}, record()["inputs"]).inputs())
    today |= {"applications": [203], "solver_setup_seconds": 0.0, "masses": None, "correlators": None}
    for result in (compared(record(), today), compared(today, record())):
        assert (result["regressed"], result["changed_inputs"]) == (False, {})
    assert compared(record(), record(theta_x=0.5))["changed_inputs"] == {"theta_x": [0, 0.5]}


@pytest.mark.parametrize(("applications", "regressed"), [(150, False), (900, True)])
def test_different_methods_are_judged_by_their_applications(compared, record, applications, regressed):
    result = compared(record(100), record(20, **MG) | {"applications": [applications, 5000]})
    assert (result["regressed"], result["solves"][0]["applications"]) == (regressed, [200, applications])
    assert result["changed_inputs"]["solver"] == ["cg", "mg"]


def test_the_same_method_is_judged_by_its_iterations(compared, record):
    old, new = (record(count, **MG) | {"applications": [300]} for count in (20, 30))
    assert compared(old, new)["regressed"]


@pytest.mark.parametrize(
    ("options", "iterations", "applications", "regressed"),
    [
        ({"solver.preconditioner": "mr"}, 4, 800, True),
        ({}, 18, 800, True),
        ({"solver.smoothing": 2}, 30, 250, False),
    ],
    ids=["a costly preconditioner", "the same options", "cheaper iterations"],
)
def test_applications_decide_where_an_iteration_costs_more_or_less(
    compared, record, options, iterations, applications, regressed
):
    old, new = record(20, **MG) | {"applications": [300]}, record(iterations, **MG | options)
    (result,) = compared(old, new | {"applications": [applications]})["solves"]
    assert (result["regressed"], result["applications"]) == (regressed, [300, applications])


@pytest.mark.parametrize(
    ("options", "work", "regressed"),
    [
        ({"solver.blocks": "2x2x2x2"}, 900.5, True),
        ({"solver.blocks": "2x2x2x2"}, 205.0, False),
        ({}, 900.5, False),
    ],
    ids=["more work on the coarse levels", "the same work", "the same options"],
)
def test_work_decides_where_the_options_differ(compared, record, options, work, regressed):
    old, new = (record(20, **MG | each) | {"applications": [300]} for each in ({}, options))
    (result,) = compared(old | {"work": 200.0}, new | {"work": work})["solves"]
    assert (result["regressed"], result.get("work")) == (regressed, [200, work] if options else None)
    (against_an_older_record,) = compared(old, new | {"work": work})["solves"]
    assert (against_an_older_record["regressed"], "work" in against_an_older_record) == (False, False)


def test_masses_are_matched_by_value(compared, record):
    def of(counts):
        masses = [{"two_kappa_mu": mu, "converged": True, "iterations": n} for mu, n in counts.items()]
        return record(sum(counts.values()), two_kappa_mu=list(counts)) | {"masses": masses}

    result = compared(of({0.1: 50, 0.01: 300}), of({0.01: 300, 0.1: 80}))
    assert [(s["old"], s["new"], s["regressed"]) for s in result["solves"]] == [
        (50, 80, True),
        (300, 300, False),
    ]
    assert result["changed_inputs"] == {}


def test_time_is_judged_only_on_request_and_on_the_same_device(compared, record):
    old, new = record() | {"seconds": 1.0}, record() | {"seconds": 1.3}
    verdicts = [compared(old, new, time_threshold=ratio)["regressed"] for ratio in (None, 1.2, 1.4)]
    assert verdicts == [False, True, False]
    result = compared(old, record(environment={"device": "another"}) | {"seconds": 9.0}, time_threshold=1.2)
    assert (result["regressed"], result["notes"]) == (
        False,
        ["time is not judged, since the runs differ in device"],
    )


def test_explain_swaps_a_solvers_options_one_at_a_time(write, record, monkeypatch):
    def solved(problem):
        count = 60 if problem.inputs()["solver.vectors"] == "8" else 20
        return SimpleNamespace(record=record(count) | {"inputs": problem.inputs()})

    monkeypatch.setattr(explain_records, "run", solved)  # multigrid takes long to compile
    old = {"solver": "mg", "solver.blocks": "4x4x4x4", "solver.vectors": "24"}
    new = old | {"solver.blocks": "2x2x2x2", "solver.vectors": "8", "solver.restart": 12}
    paths = [write(f"{n}.json", solved(Problem.resolve(flags)).record) for n, flags in enumerate((old, new))]
    assert explain_records.explain(*paths)["culprits"] == ["solver.vectors"]


def test_a_suite_gives_a_solver_its_options(write):
    path = write("a.toml", 'format = 1\n[problems.a]\nsolver = "mg"\nset = {restart = 12, load = "saved"}')
    assert read_suite(path)[0].flags == {
        "solver": "mg",
        "solver.restart": 12,
        "solver.load": str(path.with_name("saved")),
    }


@pytest.mark.parametrize(
    "inputs",
    [
        {"solver": "FILE:Mine"},
        {"recurrence": "FILE", "pipeline": 1},
        {"solver.smoother": "FILE:Mine"},
        {"solver": ["FILE:Mine"]},
        {"set": ["smoother=FILE:Mine"]},
        {"solver": "trusted.py:Mine,FILE:Mine"},
    ],
    ids=str,
)
def test_a_record_alone_never_runs_a_plugin(track, write, record, inputs):
    plugin = write("other.py", "raise SystemExit('it ran')")
    path = write("a.json", record(**inputs))
    path.write_text(path.read_text().replace("FILE", str(plugin)))
    for arguments in (["explain", path, path], ["bisect", path, "--good", "HEAD~1"]):
        with pytest.raises(InputError, match=r"never runs one|is damaged"):
            track(*arguments, "--plugin", write("trusted.py", ""))


def test_the_plugin_that_runs_is_the_file_that_the_user_named(record):
    recorded = record(solver="/elsewhere/mine.py:Mine")
    assert (
        inputs_to_replay(recorded, Path("a.json"), [Path("/here/mine.py")])["solver"] == "/here/mine.py:Mine"
    )


def test_options_reach_another_commit_as_flags():
    flags = {"solver": "mg", "solver.blocks": "4x4x4x4,2x2x2x2", "solver.verify": False, "theta_x": 0.5}
    assert command_line(flags) == [
        "--solver=mg",
        "--set=blocks=4x4x4x4,2x2x2x2",
        "--set=verify=false",
        "--theta-x=0.5",
    ]
