"""tmLQCD's defaults for a monomial's solver, for the HMC and the tracker alike."""

FORCE_PRECISION, ACCEPTANCE_PRECISION, MAX_SOLVER_ITERATIONS = 1e-7, 1e-16, 5000
PRECISION_SYNONYMS = {"no": "double", "float": "single", "yes": "single"}
