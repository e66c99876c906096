import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, SMALL_32, assert_refused, command, document

from lqcd.errors import InputError
from lqcd.problems.problem import Problem
from lqcd.problems.run import run
from lqcd.track.search.culprits import smallest_set
from lqcd.track.search.explain_records import explain

COMMON = {"gauge": str(SMALL), "kappa": 0.134, "csw": 1.69, "two_kappa_mu": 0.008, "backend": "cpu"}


def solved(**flags):
    return run(Problem.resolve(COMMON | flags)).record


@pytest.fixture
def explained(write):
    return lambda old, new: explain(write("old.json", old), write("new.json", new))


@given(st.sets(st.sampled_from("abcdefg"), min_size=1))
def test_the_search_finds_any_set_that_matters_only_together(culprits):
    units, guilty = [(name,) for name in "abcdefg"], {(name,) for name in culprits}
    assert smallest_set(units, lambda tried: guilty <= tried) == guilty


def test_one_of_three_changed_inputs_is_at_fault(write):
    old, new = solved(tol=1e-6), solved(tol=1e-11, seed=5, maxiter=9000)
    result = document(
        command("track", "explain", write("a.json", old), write("b.json", new), "--json"), code=1
    )
    assert (result["cause"], result["culprits"]) == ("inputs", ["tol"])
    assert result["changed_inputs"].keys() == {"tol", "seed", "maxiter"}
    first, second, *others = result["experiments"]
    assert (first["iterations"], second["iterations"]) == (old["iterations"], new["iterations"])
    assert [e["regressed"] for e in others] == ["tol" in e["changed_inputs"] for e in others]


def test_two_inputs_that_fail_only_together(explained):
    old = solved(tol=1e-6)
    result = explained(old, solved(tol=1e-11, maxiter=old["iterations"] + 20, seed=5))
    assert result["culprits"] == ["maxiter", "tol"]


def test_two_inputs_that_each_regress_are_both_named(explained):
    result = explained(solved(tol=1e-7, kappa=0.125), solved(tol=1e-10, seed=5))
    assert result["culprits"] == ["kappa", "tol"]


def test_a_setting_that_only_comes_along_is_not_blamed(explained):
    result = explained(solved(precision="double", tol=1e-6), solved(precision="double-single", pipeline=1))
    assert result["changed_inputs"].keys() == {"precision", "delta", "pipeline", "recurrence", "tol"}
    assert result["culprits"] == ["tol"]


def test_old_inputs_that_regress_today_are_not_the_cause(explained):
    old = solved()
    old |= {"iterations": old["iterations"] // 2, "code": old["code"] | {"version": "0.0.1"}}
    result = explained(old, solved(seed=5))
    assert (result["regressed"], result["cause"], result["culprits"]) == (True, "code", [])
    assert "the inputs are not the cause" in result["conclusion"]


def test_a_regression_that_does_not_come_back_here(explained):
    new = solved(seed=5)
    new |= {"iterations": 9999, "environment": new["environment"] | {"device": "another"}}
    result = explained(solved(), new)
    assert (result["cause"], result["culprits"]) == ("environment", [])


def test_nothing_is_run_without_a_regression(write):
    path = write("a.json", solved())
    result = document(command("track", "explain", path, path, "--json"))
    assert (result["cause"], result["culprits"], result["experiments"]) == (None, [], [])


def test_a_field_may_move_but_not_change(tmp_path, explained):
    here, there = tmp_path / "here.lime", tmp_path / "there.lime"
    old = solved(gauge=str(shutil.copy(SMALL, here)), tol=1e-6)
    new = solved(gauge=str(here.rename(there)))
    assert explained(old, new)["culprits"] == ["tol"]
    there.unlink()
    shutil.copy(SMALL_32, there)
    with pytest.raises(InputError, match=r"cannot replay .*old\.json.*fingerprint"):
        explained(old, new)


def test_only_records_can_be_explained(tmp_path, write):
    log = write("a.log", "Done: 5 iter / 1 secs")
    assert_refused(command("track", "explain", log, log), "not a record")
    assert_refused(command("track", "explain", tmp_path, tmp_path), "two records")
