"""Ordinary solvers as the parts of multigrid, and multigrid as a part of theirs."""

import re
from dataclasses import replace

import pytest
from support import SMALL, assert_refused, command, document, example_file
from tmlqcd import LIGHT, distance, operator, reference

import lqcd
from lqcd.problems.problem import Problem
from lqcd.problems.sizing import size_of
from solvers import CG, GCR, MR, BiCGstab, Cycle, Solver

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
    assert_refused(
        command("solve", *FLAGS, *part, "--set", "smoothing=4"), "smoothing does not apply beside smoother"
    )


def test_the_manuals_two_level_method_is_short_and_uses_only_exported_names():
    example = example_file("multigrid.md", "two_level.py")
    assert len(example.splitlines()) < 40
    assert set(re.findall(r"^(?:from|import) (\S+)", example, re.MULTILINE)) == {
        "dataclasses",
        "lqcd",
        "solvers",
    }


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"coarse_solver": "gcr"}, "there is none"),
        ({"smoother": "MR"}, "smoother must be one of"),
        ({"levels": 3}, "Multigrid has .*blocks"),
        ({"vector": 8}, "did you mean vectors"),
    ],
)
def test_a_mistake_in_the_parts_is_named(options, words):
    with pytest.raises(lqcd.InputError, match=words):
        lqcd.prepare(operator(LIGHT), "mg", **options)


def test_a_mistake_in_a_cycle_is_named():
    dirac = operator(LIGHT)
    fine, middle, _ = lqcd.Multigrid(**FEW, rounds=0).levels_for(dirac)
    coarse_inverse = MR(steps=4).bind(middle.operator)
    with pytest.raises(TypeError, match=r"solver\.bind"):
        Cycle(fine, coarse_inverse, MR(steps=4))
    with pytest.raises(TypeError, match="that cycle's level"):
        Cycle(fine, coarse_inverse, coarse_inverse)
    with pytest.raises(TypeError, match="not an array"):
        fine.restrict(lqcd.noise(dirac))


def test_foretelling_the_memory_does_not_run_a_cycles_own_solvers_to_their_limits():
    rehearsed = []

    class Counted(BiCGstab):
        def iterate(self, A, r, M):
            for each in super().iterate(A, r, M):
                rehearsed.append(A.space.backend.rehearsal)
                yield each

    class TwoLevel(Solver):
        def bind(self, A):
            fine, coarse = lqcd.Multigrid(blocks="2x3x2x5", vectors=8).levels_for(A)
            cycle = Cycle(fine, Counted(tol=0.05, maxiter=500).bind(coarse.operator), MR(steps=4).bind(A))
            return GCR(tol=self.tol, restart=4).bind(A, cycle)

    problem = Problem.resolve(LIGHT | {"gauge": SMALL, "backend": "cpu"})
    job = size_of(problem, "cpu", 1).job
    assert replace(job, request=replace(job.request, solver=TwoLevel())).footprint().peak > 0
    assert all(rehearsed)
    assert 0 < len(rehearsed) < 1000


def test_an_option_without_a_type_is_named():
    class Untyped(MR):
        damping = 0.8

    with pytest.raises(lqcd.InputError, match="give damping a type"):
        lqcd.prepare(operator(LIGHT), Untyped(), damping=0.9)
