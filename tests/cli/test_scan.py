"""lqcd-solve --scan and --plot."""

import html
import json
from pathlib import Path

import pytest
from support import SMALL, assert_refused, command, document, flags
from tmlqcd import CLOVER, LIGHT

import lqcd.problems.inputs
import solvers.deflation


def calls_of(module, name, monkeypatch):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


def test_every_combination_gives_the_record_of_its_own_solve(solve_small, monkeypatch):
    reads = calls_of(lqcd.problems.inputs, "load_gauge", monkeypatch)
    scans = "--scan", "precision=double, double-half", "--scan", "theta-t=1,0"
    cases = document(solve_small(*scans, "--record", "history", "--plot", "plot.svg"))["cases"]
    assert len(reads) == 1
    labels = [f"precision={p}, theta-t={t}" for p in ("double", "double-half") for t in (1, 0)]
    assert [case["label"] for case in cases] == labels
    alone = document(solve_small("--precision", "double-half", "--theta-t", "0"))
    for key in ("inputs", "iterations", "work", "solution_norm2"):
        assert cases[-1][key] == alone[key]
    assert all(f">{label}<" in Path("plot.svg").read_text() for label in labels)
    assert sorted(json.loads(path.read_text())["label"] for path in Path("history").iterdir()) == sorted(
        labels
    )


def test_a_set_up_is_made_at_the_lightest_mass_and_again_for_an_option_that_shapes_it(
    solve_small, monkeypatch
):
    searches = calls_of(solvers.deflation, "lowest_eigenpairs", monkeypatch)
    scans = "--scan", "mu=0.06,0.03", "--scan", "tol=1e-3,1e-6", "--scan", "vectors=2,3"
    cases = document(solve_small("--solver", "deflated-cg", *scans, couplings=CLOVER))["cases"]
    assert [(A.schur.stencil.couplings.twist, count) for A, count, *_ in searches] == [
        (pytest.approx(2 * CLOVER["kappa"] * 0.03), count) for count in (2, 3)
    ]
    assert [case["inputs"]["solver.vectors"] for case in cases] == [2, 3] * 4
    assert [case["true_residual"] < 1e-6 for case in cases] == [False, False, True, True] * 2
    assert [bool(case["notes"]) for case in cases] == [True] * 4 + [False] * 4


def test_a_case_that_fails_does_not_end_the_scan(solve_small):
    Path("$a$.py").write_text(
        "from solvers import Krylov\nclass A(Krylov):\n    def iterate(self, A, r, M):\n        yield 1 / 0"
    )
    result = solve_small("--scan", "solver=$a$.py:A,cg", "--scan", "maxiter=5,1000", "--plot", "plot.svg")
    cases = document(result, 1)["cases"]
    assert [case["stop_reason"] for case in cases] == ["error", "error", "maxiter", "converged"]
    assert "line 4: ZeroDivisionError" in cases[0]["error"]
    assert result.stderr.count("warning: with solver=") == 3
    assert html.escape("solver=cg, maxiter=5") in Path("plot.svg").read_text()


def test_the_table_has_a_row_for_each_case(here):
    arguments = (
        "--gauge",
        SMALL,
        *flags(LIGHT),
        "--scan",
        'source-site="0,0,0,1","9,0,0,0"',
        "--source",
        "point",
    )
    heading, good, bad = here("solve", *arguments, "--tol", "0.1").stdout.splitlines()
    assert heading.split()[:3] == ["case", "iterations", "work"]
    assert good.split()[::6] == ["source-site=0,0,0,1", "converged"]
    assert bad.split()[::6] == ["source-site=9,0,0,0", "error"]


def test_a_dry_run_sizes_each_case(solve_small):
    small, large = document(solve_small("--scan", "tile=1,2", "--dry-run"))["cases"]
    assert large["host_bytes_per_rank"] == 16 * small["host_bytes_per_rank"]


def test_a_single_solve_can_be_drawn_even_if_it_fails(solve_small):
    assert solve_small("--maxiter", 5, "--plot", "plot.png").returncode == 1
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_scan_runs_on_several_ranks(tmp_path):
    arguments = (
        "--gauge",
        SMALL,
        *flags(LIGHT),
        "--scan",
        "tile=1000,1",
        "--plot",
        tmp_path / "a.pdf",
        "--json",
    )
    cases = document(command("solve", *arguments, ranks=2), 1)["cases"]
    assert [case["converged"] for case in cases] == [False, True]
    assert (tmp_path / "a.pdf").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--scan tol", "KEY=A,B,C"),
        ("--scan tol=1e-3,,1e-4", "KEY=A,B,C"),
        ("--scan tol=1e-3,1e-3", "a value twice"),
        ("--scan tol=1e-3,small", "'small'"),
        ("--scan solver=cg,bigstab", "with solver=bigstab"),
        ("--scan solver=gcr,cg --scan restart=4", "with solver=cg, restart=4"),
        ("--scan kappa=0.1,0.12", "given twice"),
        ("--scan seed=1 --scan seed=2", "given twice"),
        ("--scan output=a.npy,b.npy", "cannot be scanned"),
        ("--scan seed=1,2 --output x.npy", "not to a --scan"),
        ("--scan guess=absent.npy,gone.npy", "absent.npy"),
        ("--plot plot.txt", ".png"),
        (" ".join(f"--scan {key}={','.join(map(str, range(1, 12)))}" for key in "abc"), "at most 1000"),
    ],
)
def test_bad_input_is_refused_before_any_solve(solve_small, arguments, words):
    assert_refused(solve_small(*arguments.split()), words)
