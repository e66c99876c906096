"""Ordinary solvers as the parts of multigrid, and multigrid as a part of theirs."""

import re

import pytest
from support import SMALL, assert_refused, command, document, example_file
from tmlqcd import LIGHT, distance, operator, reference

import lqcd
from solvers import CG, GCR, MR, BiCGstab

FEW = {"blocks": "2x3x2x5,2x1x2x2", "vectors": "8,8"}
FLAGS = (
    "--gauge",
    SMALL,
    "--kappa",
    0.134,
    "--csw",
    1.69,
    "--mu",
    0.03,
    "--solver",
    "mg",
    "--backend",
    "cpu",
)


@pytest.mark.parametrize(
    "parts",
    [
        {"smoother": MR(steps=8), "coarse_smoother": MR(steps=2)},
        {"coarse_solver": GCR(tol=0.1), "coarsest_solver": BiCGstab(tol=0.05)},
        {"coarsest_solver": CG(tol=0.05)},
    ],
    ids=["smoothers", "to a tolerance", "on the square"],
)
def test_each_part_can_be_swapped(parts, backend):
    dirac = operator(LIGHT, backend)
    solution = lqcd.solve(dirac, b := lqcd.noise(dirac), system="full", solver="mg", **FEW, **parts)
    assert distance(reference(LIGHT).M(solution.x), b) <= 1e-10
    assert solution.iterations <= 20
    if "coarsest_solver" in parts:  # a stored inverse counts once in each cycle of level 1
        assert solution.applications[2] > solution.applications[1]


def test_as_a_preconditioner_it_is_one_cycle(backend):
    dirac = operator(LIGHT, backend)
    b, mg = lqcd.noise(dirac), lqcd.Multigrid(**FEW)
    alone, nested = (lqcd.solve(dirac, b, system="full", solver=it) for it in (mg, GCR(preconditioner=mg)))
    assert nested.applications[0] <= 1.2 * alone.applications[0]


def test_the_record_names_a_part_and_its_options():
    part = ("--set", "vectors=8", "--set", "smoother=mr", "--set", "smoother.steps=8")
    inputs = document(command("solve", *FLAGS, *part, "--json"))["inputs"]
    assert (inputs["solver.smoother"], inputs["solver.smoother.steps"]) == ("mr", 8)
    assert inputs["solver.smoothing"] is None
    assert_refused(command("solve", *FLAGS, *part, "--set", "smoothing=4"), "smoothing")


def test_the_manuals_two_level_method_is_short_and_uses_only_exported_names():
    example = example_file("multigrid.md", "two_level.py")
    assert len(example.splitlines()) < 40
    assert set(re.findall(r"^(?:from|import) (\S+)", example, re.MULTILINE)) == {
        "dataclasses",
        "lqcd",
        "solvers",
    }
