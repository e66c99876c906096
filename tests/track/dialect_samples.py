"""A made-up log in each dialect, with the name, count and convergence of its solves."""

from track.log_lines import summary

_GRID = """Current Grid git commit hash=f617468e: (HEAD) clean
ConjugateGradient Converged on iteration 120\tComputed residual 9.1e-09\tTrue residual 9.2e-09\tTarget 1e-08
ConjugateGradient did NOT converge 500 / 500 residual 3.1e-05
ConjugateGradient Converged on iteration 40\tComputed residual 9.1e-06\tTrue residual 9.2e-06\tTarget 1e-05
ConjugateGradient Converged on iteration 3\tComputed residual 9.1e-09\tTrue residual 9.2e-09\tTarget 1e-08
MixedPrecisionConjugateGradient: Inner CG iterations 40 Restarts 1 Final CG iterations 3
ConjugateGradientReliableUpdate Converged on iteration 77 after 4 reliable updates
\tComputed residual 9.1e-09
\tTrue residual 2.0e-03
\tTarget 1e-08
CGMultiShift: All shifts have converged iteration 210
CGMultiShift: shift[0] true residual 8.0e-09
"""

SAMPLES = {
    "grid": (
        "".join(f"Grid : Message : 1.250000 s : {line}\n" for line in _GRID.splitlines()),
        [
            ("solve #1", 120, True),
            ("solve #2", 500, False),
            ("solve #3", 43, True),
            ("solve #4", 77, False),
            ("multi-shift pass", 210, True),
        ],
    ),
    "chroma": (
        "CG_SOLVER: 88 iterations. Rsd = 1.2e-07 Relative Rsd = 9.0e-09\n"
        + summary(140).removeprefix("# QUDA: ")
        + "QUDA_BICGSTAB_CLOVER_SOLVER: 140 iterations. Rsd = 1.0e-09 Relative Rsd = 9.0e-11\n"
        "QUDA_CG_CLOVER_SOLVER: 9 iterations. Rsd = nan Relative Rsd = nan\n"
        "MULTI_CG_QUDA_CLOVER_SOLVER: 300 iterations. Rsd = 1.0e-09\n"
        "MInvCG2: 310 iterations\n",
        [
            ("solve #1", 88, True),
            ("solve #2", 140, True),
            ("solve #3", 9, False),
            ("multi-shift pass #1", 300, True),
            ("multi-shift pass #2", 310, True),
        ],
    ),
    "milc": (
        " OK converged final_rsq= 8.1e-15 (cf 1e-14) rel = 0 (cf 0) restarts = -1 iters= 231\n"
        "CONGRAD5: time = 1.2e-01 (fn D) masses = 1 iters = 231 mflops = 2.0e+03\n"
        "CONGRAD5: time = 1.0e-01 (fn D) masses = 1 iters = 190\n"
        " OK converged size_r= 9e-08 rel = 0 restarts = 1 iters= 190\n"
        " NOT converged size_r= 0.002 iters= 500\n"
        "CONGRAD5: time = 3.0e-01 (fn D) masses = 9 iters = 410\n",
        [
            ("solve #1", 231, True),
            ("solve #2", 190, True),
            ("solve #3", 500, False),
            ("multi-shift pass", 410, True),
        ],
    ),
    "openqcd": (
        "Trajectory no 7\ndH = +1.2e-02, iac = 1\nAverage plaquette = 1.712345\n"
        "Action  1: <status> = 45\nForce   1: <status> = 20,3;22,3\nField   1: <status> = -1\n"
        "Modes   0: <status> = 2,0\nifail=0, status=17, status(fgcr4vd)=4\n",
        [
            ("action 1, trajectory 7 #1", 45, True),
            ("force 1, trajectory 7 #1", 42, True),
            ("field 1, trajectory 7 #1", 0, False),
            ("solve, trajectory 7 #1", 17, True),
        ],
    ),
    "gpt": (
        "GPT :   1.250000 s : cg: converged in 64 iterations\n"
        "GPT :   2.500000 s : fgmres: NOT converged in 100 iterations;  squared residual 1e-08 / 1e-16\n",
        [("cg", 64, True), ("fgmres", 100, False)],
    ),
    "ddalphaamg": (
        "DDalphaAMG running setup\nSolving time 2.53 sec (50.0 % on coarse grid)\n"
        "Total iterations on fine grid 23\nTotal iterations on coarse grids 534\n",
        [("solve", 23, True)],
    ),
}
