"""Solves that are nested, retried or refined, or that fail in words of their own."""

import pytest
from support import ROOT
from track.log_lines import done, solve, summary, timer

from lqcd.errors import InputError
from lqcd.track import compare

LOGS = ROOT / "tests/fixtures/logs"


@pytest.mark.parametrize(
    ("new", "counts", "flagged"),
    [
        ("chroma-multigrid-check/new.log", [24, 25, 23], [(25, 25, False)]),
        ("chroma-multigrid-retry/new.log", [45, 47, 14, 15, 28, 29], [(45, 400, False)]),
        ("chroma-qphix/new.log", [44, 41, 212, 230], [(212, 424, True), (230, 460, True)]),
        ("chroma-qphix/nan.log", [44, 41, 212, 230], [(230, 230, False)]),
        ("eigcg-twice/new.log", [640, 570, 505], [(505, 700, True)]),
        ("gpt-multi-shift/new.log", [71, 240], [(240, 480, True)]),
        ("grid-other-failures/gaveup.log", [140, 22], [(22, 0, False)]),
        ("grid-other-failures/wrong.log", [140, 22], [(22, 22, False)]),
        ("milc-not-converged/new.log", [58, 60, 59], [(60, 61, False)]),
        ("milc-not-converged/untimed.log", [58, 60], [(58, 17, False), (60, 19, False)]),
    ],
)
def test_each_reported_log_gets_its_verdict(track, new, counts, flagged):
    old = (LOGS / new).with_name("old.log")
    code, result = track("compare", old, LOGS / new, "--json")
    assert (code, [s["old"] for s in result["solves"]], result["unread"]) == (1, counts, [])
    assert [(s["old"], s["new"], s["converged"][1]) for s in result["solves"] if s["regressed"]] == flagged
    retries = [s["iterations"] for s in result["unmatched"] if s["side"] == "new"]
    assert retries == ([44] if "retry" in new else [])
    assert track("compare", old, old)[1].splitlines()[-1].startswith("No iteration regression")


def grid(*lines):
    return "".join(f"Grid : Message : 1.250000 s : {line}\n" for line in lines)


def cg(count, true="9e-09"):
    return f"ConjugateGradient Converged on iteration {count}\tTrue residual {true}\tTarget 1e-08"


def gpt(*lines):
    return "".join(f"GPT :       1.250000 s : {line}\n" for line in lines)


def quda(name, count, true):
    return summary(count, true).replace("# QUDA: CG", name)


RELIABLE = (
    "ConjugateGradientReliableUpdate Converged on iteration 300 after 4 reliable updates",
    *("\tComputed residual 9e-09", "\tTrue residual 4e-06", "\tTarget 1e-08"),
    "ConjugateGradientReliableUpdate performing final cleanup.",
)
GAVE_UP = "ConjugateGradient did NOT converge 50 / 50 residual 3e-05"
MIXED_SHIFTS = "ConjugateGradientMultiShiftMixedPrec: "
BATCHED = "MixedPrecisionConjugateGradientBatched: "
TWO_STEPS = "QUDA_MULTIGRID_CLOVER_MDAGM_SOLVER( Mass = -0.2 , Id = a ): "
QPHIX_SHIFTS = "QPHIX_CLOVER_MULTI_SHIFT_CG_MDAGM_SOLVER: "
SMOOTHING = "NOT converged in 4 iterations;  squared residual 1.0e-02 / 1.0e-20"
DDALPHAAMG = "Solving time 2.53 sec (50.0 % on coarse grid)\nTotal iterations on fine grid {}\n"

LOGS_AND_SOLVES = {
    "grid, cleaned up": (grid(*RELIABLE, cg(25), cg(70)), [(325, True), (70, True)]),
    "grid, nothing to clean up": (
        grid(*RELIABLE, "ConjugateGradient guess is converged already "),
        [(300, True)],
    ),
    "grid, failed clean-up": (grid(*RELIABLE, GAVE_UP), [(350, False)]),
    "grid, wrong clean-up": (grid(*RELIABLE, cg(25, "1e-03")), [(325, False)]),
    "grid, coarse levels": (
        grid(
            "\t\t Level 2 PGCR: Converged on iteration 9 true residual 0.9 target 0.02",
            "\t Level 1 PGCR nStep(16)",
            "\t\t Level 2 PGCR nStep(8)",
            "\t\t Level 2 Variable Preconditioned GCR did not converge",
            *[GAVE_UP, cg(7, "0.1")] * 100,
            "\t Level 1 PGCR: Converged on iteration 22 true residual 8e-09 target 1e-08",
            cg(70),
        ),
        [(22, True), (70, True)],
    ),
    "grid, blocks": (
        grid(
            *("BlockCGrQ converged in 130 iterations", "\tTrue residual is 8e-09"),
            *("MultiRHS solver converged in 140 iterations", "\tTrue residual is -nan"),
            "BlockConjugateGradient(rQ) did NOT converge",
        ),
        [(130, True), (140, False), (0, False)],
    ),
    "grid, HDCG": (
        grid(
            *("HDCG: mrhs fPcg starting", GAVE_UP, "HDCG: mrhs fPcg converged in 40 iterations and 2.5 s"),
            "HDCG: true residual [0] is 9e-09 solution 3 source 1",
            *("HDCG: mrhs fPrecBlockcg starting", cg(9), "HDCG: PrecBlockCGrQ not converged 2.5 s"),
        ),
        [(40, True), (0, False)],
    ),
    "grid, refined shifts": (
        grid(
            MIXED_SHIFTS + "Not all shifts have converged iteration 900",
            MIXED_SHIFTS + "shift[0] true residual 3e-05 target 1e-08",
            MIXED_SHIFTS + "performing cleanup step for shift 0",
            *(cg(60), "MixedPrecisionConjugateGradient: Outer iteration converged on iteration 1", cg(2)),
            "MixedPrecisionConjugateGradient: Inner CG iterations 60 Restarts 1 Final CG iterations 2",
            MIXED_SHIFTS + "shift[1] true residual 9e-09 target 1e-08",
            "CG multi shift did not converge",
        ),
        [(900, True), (0, False), (62, True), (0, True)],
    ),
    "grid, a batch": (
        grid(
            *(BATCHED + "Outer iteration 0 solve 0 residual 1 target 1e-16", cg(80), GAVE_UP),
            *(BATCHED + "Starting final patch-up double-precision solve", cg(3), GAVE_UP),
            BATCHED + "solve 0 Inner CG iterations 80 Restarts 1 Final CG iterations 3",
            BATCHED + "solve 1 Inner CG iterations 50 Restarts 1 Final CG iterations 50",
        ),
        [(83, True), (100, False)],
    ),
    "gpt, a smoother": (
        gpt(*[f"mr: {SMOOTHING}"] * 3, "fgcr: converged in 12 iterations"),
        [(12, True)],
    ),
    "gpt, a smoother of the outer solver's name": (
        gpt(*[f"fgmres: {SMOOTHING}"] * 3, "fgmres: converged in 3 iterations"),
        [(3, True)],
    ),
    "gpt, short failures": (
        gpt(f"cg: {SMOOTHING}", "cg: converged in 3 iterations", f"cg: {SMOOTHING}"),
        [(4, False), (3, True), (4, False)],
    ),
    "gpt, a wrong true residual": (
        gpt("fgmres: converged in 40 iterations;  true squared residual 1.0e-09 / 1.0e-16"),
        [(40, False)],
    ),
    "gpt, defect correction": (
        gpt("cg: NOT converged in 100 iterations;", "defect_correcting: converged after 1 iterations"),
        [(100, True), (1, True)],
    ),
    "gpt, shifts": (
        gpt(
            *(f"multi_shift_cg: shift {s} converged at iteration {n}" for s, n in [(2, 9), (1, 50), (2, 60)]),
            "multi_shift_cg: NOT converged in 99 iterations;  squared residual 1e-08 / 1e-16",
            "multi_shift_fom: shift 1e-05 converged at iteration 30;  computed squared residual 1 / 2",
            "multi_shift_fom: converged in 30 iterations",
        ),
        [(50, True), (99, False), (30, True)],
    ),
    "chroma, two steps without QUDA's lines": (
        f"{TWO_STEPS}X-Solve failed (seq: 0) . Blowing away and reiniting subspace\n"
        f"{TWO_STEPS} seq: 0 iterations: 20 + 420 = 440 Rsd = 3e-08 Relative Rsd = 3e-08\n"
        f"{TWO_STEPS}Threshold Reached! X Solver iters = 30 Threshold=25\n"
        f"{TWO_STEPS} seq: 1 iterations: 21 + 30 = 51 Rsd = nan Relative Rsd = nan\n",
        [(20, True), (420, False), (21, True), (30, False)],
    ),
    "chroma, QPhiX's shifts": (
        "\t shift[0]  Actual || r || / || b || = 8e-09\n"
        f"{QPHIX_SHIFTS}Iters=310 Solver Time=0.5 (sec)  Performance=9 GFLOPS\n"
        "\t shift[0]  Actual || r || / || b || = 0.003\nSOLVE FAILED: rel_resid=0.003 target=1e-08\n",
        [(310, True), (0, False)],
    ),
    "milc, one failure in three lines": (
        "ks_congrad: CG not converged after 500 iterations and 5 restarts, \n"
        "CONGRAD5: time = 1.0e-01 (fn D) masses = 1 iters = 500\n NOT converged size_r= 0.002 iters= 500\n"
        "ks_multicg_offset: CG NOT CONVERGED after 900 iterations, res. = 1e-08 wanted 1e-12\n",
        [(500, False), (900, False)],
    ),
    "milc, clover": (
        "CGTIME: time = 1.20e-01 (bicgilu) size_r= 1.00e-08 relr= 0.00e+00 iters= 77 MF = 9.0\n"
        " OK converged size_r= 1e-08 iters= 77\nBICGILU: NO iterations taken size_r= 1.00e-09\n",
        [(77, True), (0, True)],
    ),
    "eigCG, cycles in mixed precision": (
        quda("eigCG", 300, "3.100000e-06")
        + quda("EigCG:", 300, "3.300000e-06")
        + quda("CG", 120, "1.000000e-05")
        + quda("DCG (correction cycle):", 120, "9.000000e-11"),
        [(420, True)],
    ),
    "eigCG, a failure in one precision": (
        "".join(
            quda(name, *each) for each in [(900, "1.0e-06"), (80, "9.0e-11")] for name in ("eigCG", "EigCG:")
        ),
        [(900, False), (80, True)],
    ),
}


@pytest.mark.parametrize("name", LOGS_AND_SOLVES)
def test_only_whole_outer_solves_count(write, name):
    log, expected = LOGS_AND_SOLVES[name]
    result = compare(*[write("a.log", log)] * 2).document()
    assert ([(s["new"], s["converged"][1]) for s in result["solves"]], result["unread"]) == (expected, [])


@pytest.mark.parametrize(
    "failure",
    [
        "ERROR: the solver did not converge!",
        "ERROR: something bad happened... MG converged giving the wrong solution!!",
    ],
)
def test_a_retry_of_ddalphaamg_leaves_the_later_solves_paired(write, failure):
    old = write("old.log", DDALPHAAMG.format(20) + DDALPHAAMG.format(9))
    new = write("new.log", f"{DDALPHAAMG.format(21)}{failure}\n{DDALPHAAMG.format(20)}{DDALPHAAMG.format(9)}")
    assert [(s["new"], s["regressed"]) for s in compare(old, new).solves()] == [(21, True), (9, False)]


def fatal(function, reason):
    return f"FATAL ERROR\n  Within {function} (reported by node 0):\n    {reason}\n"


def test_the_strict_check_fails_the_shift_at_fault(write):
    def log(residue):
        lines = ["MultiShiftCG: Converged after 90 iterations\n"]
        lines += [
            f"MultiShiftCG:  shift={n}, 50 iterations, iterated = 1e-11, true = 1.0e-11\n" for n in range(3)
        ]
        lines += [timer("a", "invertMultiShiftQuda"), done(90)]
        check = "# solve_mms_nd residual check: shift {} (1.0e-02), res. {:e}\n".format
        return "".join(lines) + check(0, 1e-20) + check(1, residue) + check(2, 1e-20)

    abort = fatal("solve_mms_nd", "Residual norm for at least one shift exceeds target by more than 1.5!")
    result = compare(write("old.log", log(1e-20)), write("new.log", log(4e-20) + abort))
    assert [s["name"] for s in result.solves() if not s["converged"][1]] == [
        "a derivative multi-shift pass",
        "a derivative shift 1 refinement",
    ]


@pytest.mark.parametrize("ranks", [1, 4])
def test_the_strict_check_fails_a_propagator(write, ranks):
    solved, line = summary(50) + done(50), "# Inversion done in 50 iterations, squared residue = "
    abort = fatal("op_invert", "Reached precision larger that target precision by a factor of more than 1.5!")
    new = solved + f"{line}4.000000e-20 rel_nrm = 1.000000e+00\n" * ranks + abort * ranks
    result = compare(write("old.log", f"{solved}{line}1.000000e-20!\n"), write("new.log", new)).document()
    assert ([s["converged"] for s in result["solves"]], result["unmatched"]) == ([[True, False]], [])


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("MYSOLVER finished with 412 iterations", 0),
        ("minres converged at step 412", 0),
        ("# QPHIX: Solver Time = 0.25 sec", 0),
        ("MYSOLVER failed to converge", 1),
        ("gmres: no convergence", 1),
    ],
)
def test_a_solvers_line_that_is_not_understood_is_reported(track, write, line, code):
    old, new = write("old.log", solve("a", 10)), write("new.log", f"{line}\n{solve('a', 10)}{line}\n")
    found, result = track("compare", old, new, "--json")
    assert (found, result["unread"]) == (code, [{"side": "new", "name": str(new), "count": 2, "first": line}])
    output = track("compare", old, new)[1]
    assert "Not understood: 2 lines" in output
    assert "No iteration regression" not in output
    assert not compare(new, new).regressed
    assert not compare(new, old, require_all=True).regressed
    assert "No iteration regression" in track("compare", old, new, "--ignore", line[:8])[1]


def test_a_log_of_nothing_but_unknown_solves_shows_one(write):
    with pytest.raises(InputError, match="lines such as 'mine: 412 iterations' are in no known dialect"):
        compare(*[write("a.log", "mine: 412 iterations\n")] * 2)


@pytest.mark.parametrize(
    "line",
    [
        "CG:     7 iterations, <r,r> = 1.0e-03, |r|/|b| = 1.0e-02",
        "MultiShiftCG: Shift 2 converged after 14 iterations",
        "CG: iterations: 7 res^2 1.0e-03",
        "maximum number of iterations = 500",
        "Lanczos has not converged after 20 iterations",
    ],
)
def test_progress_limits_and_eigensolvers_are_not_taken_for_solves(write, line):
    assert compare(*[write("a.log", f"{line}\n{solve('a', 10)}")] * 2).summary()["unread"] == []
