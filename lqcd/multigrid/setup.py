"""Finding near-null vectors: a Chebyshev filter on noise, and then inverse iteration with their own cycle."""

from dataclasses import replace

import numpy as np

from lqcd.multigrid.cycles import Cycles, Effort
from lqcd.multigrid.hierarchy import Hierarchy
from lqcd.wilson.operators import Normal, Schur
from lqcd.wilson.stencil import Stencil
from solvers.algebra import combination, dot, overlaps
from solvers.lanczos import chebyshev, largest_eigenvalue
from solvers.solver import SetupProgress
from solvers.spaces import Vector

_FILTER_STRENGTH = 5.0  # the filter is about cosh(2 x this) at zero, as low modes are that rare in noise
ACTIVITY = "near-null vectors"


def start_vectors(hierarchy: Hierarchy, S: Schur, seed: int, degree: int) -> None:
    A, space = Normal(S), S.space
    high = 1.1 * largest_eigenvalue(A.at("single"), space.noise(seed).at("single"), 0.003)
    seeds = np.random.SeedSequence(seed).generate_state(max(hierarchy.layout.vectors), np.uint64).tolist()
    noise = space.stack([space.noise(each).at("half") for each in seeds])
    low = high * min(0.5, (_FILTER_STRENGTH / degree) ** 2)
    hierarchy.adopt(_orthonormal(chebyshev(A.at("half"), noise, low, high, degree)))


def improve_vectors(
    hierarchy: Hierarchy, S: Schur, effort: Effort, rounds: int, progress: SetupProgress
) -> None:
    S = replace(S, stencil=Stencil(S.stencil.coefficients, S.stencil.couplings))  # its code is to be dropped
    for done in range(rounds):
        progress(ACTIVITY, (1 + done) / (1 + rounds))
        improved = Cycles(hierarchy, S, effort) @ hierarchy.vectors
        if np.isfinite(dot(improved, improved)).all():  # a polynomial can overflow where M is nearly singular
            hierarchy.adopt(_orthonormal(improved))
        del improved
        S.space.release()


def _orthonormal(stack: Vector) -> Vector:
    """Or they would all turn towards the lowest mode, and half precision would lose the rest."""
    basis: list[Vector] = []
    for v in stack.space.split(stack):
        v = combination([-h for h in overlaps(basis, v)], basis, v)
        basis.append((v / np.sqrt(dot(v, v))).at("half"))
    return stack.space.stack(basis)
