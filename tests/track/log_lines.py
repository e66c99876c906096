"""Lines as QUDA prints them under tmLQCD."""


def summary(count, true="9.000000e-11", requested=" (requested = 1.000000e-10)"):
    residuals = f"iterated = 9.000000e-11, true = {true}{requested}"
    return f"# QUDA: CG: Convergence at {count} iterations, L2 relative residual: {residuals}\n"


def timer(monomial, name="invertQuda", rank=0):
    path = f"/HMC/{monomial}:det_derivative/solve_degenerate/{name}"
    return f"# TM_QUDA: Time for {name} 1.000000e+00 s level: 4 proc_id: {rank} {path}\n"


def done(count):
    return f"# TM_QUDA: QpQm solve done: {count} iter / 0.5 secs = 100 Gflops\n"


def solve(monomial, count):
    return summary(count) + timer(monomial) + done(count)
