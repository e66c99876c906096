"""Finding near-null vectors: a Chebyshev filter on noise, and then inverse iteration with their own cycle."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.fields.domain import Domain
from lqcd.fusion.subroutine import Subroutine
from lqcd.multigrid.coarse.level import CoarseLevel
from lqcd.multigrid.coarse.operator import ODD_PART, CoarseOperator, CoarseSchur, with_even_sites
from lqcd.multigrid.hierarchy import Hierarchy, one_flavour
from lqcd.multigrid.options import MultigridOptions
from lqcd.multigrid.preconditioner import Preconditioner
from lqcd.wilson.couplings import Couplings
from lqcd.wilson.operators import Normal, Schur
from lqcd.wilson.spinors import SpinorSpace
from lqcd.wilson.stencil import Stencil
from solvers.algebra import dot, orthogonalised, ratio
from solvers.gcr import GCR
from solvers.lanczos import chebyshev, largest_eigenvalue
from solvers.polynomial import Richardson
from solvers.solver import SetupProgress
from solvers.spaces import Operator, Vector

ACTIVITY = "near-null vectors"

_FILTER_STRENGTH = 5.0  # the filter is about cosh(2 x this) at zero, as low modes are that rare in noise
_STACK_BYTES = 700 << 20
_LEAST_MASS = 0.003  # the least twist of the cycle that improves the vectors, times 2 kappa
_ROWS_FOR_EACH_MODE = 32  # of a small level 1 that this cycle deflates
_PROBING_CYCLES = 5
_TOLERATED_LOSS = 1.15  # the squared residual after those cycles varies so much between equally good vectors
_STALE_RESIDUAL = 2e-4  # |S v|^2 grows by this in a molecular-dynamics time of about 0.01
_SMOOTHING_DEGREE = 25
_SMOOTHINGS_OF_COARSE_VECTORS = 6  # after so many, the coarse levels find their own vectors again
_COARSE_TWIST = 0.0005  # of the inverse iteration on the coarse levels, times 2 kappa
_COARSE_ITERATIONS, _COARSE_STEPS, _COARSE_DEGREE = 4, 3, 24


def stack_sizes(space: SpinorSpace, count: int) -> list[int]:
    """The vectors come in stacks, which share the links. Smaller stacks keep a large lattice in memory."""
    size = 4 * min(3, max(1, _STACK_BYTES // (4 * space.source_bytes("half"))))
    return [min(size, count - first) for first in range(0, count, size)]


def _own_operator(S: Schur, least_mass: float = 0.0) -> Schur:
    """It has a space of its own, so that all the code of a set-up can be dropped with that."""
    S = one_flavour(S)
    couplings = S.stencil.couplings
    missing = max(0.0, least_mass - abs(2 * couplings.twist + couplings.rho))
    heavier = replace(couplings, rho=couplings.rho + math.copysign(missing, couplings.twist))
    return replace(S, stencil=Stencil(S.stencil.coefficients, heavier))


def _filtered(A: Operator, stacks: Iterable[Vector], degree: int) -> Iterator[Vector]:
    high = 1.1 * largest_eigenvalue(A.at("single"), A.space.noise(0).at("single"), 0.003)
    low = high * min(0.5, (_FILTER_STRENGTH / degree) ** 2)
    return (chebyshev(A.at("half"), stack, low, high, degree) for stack in stacks)


def start_vectors(hierarchy: Hierarchy, S: Schur, seed: int, degree: int) -> None:
    S = _own_operator(S)
    space, count = S.space, hierarchy.layout.vectors[0]
    seeds = iter(np.random.SeedSequence(seed).generate_state(count, np.uint64).tolist())
    noise = (
        space.stack([space.noise(next(seeds)).at("half") for _ in range(size)])
        for size in stack_sizes(space, count)
    )
    hierarchy.adopt(_orthonormal(_filtered(Normal(S), noise, degree)))
    space.release()


def improve_vectors(
    hierarchy: Hierarchy, S: Schur, options: MultigridOptions, rounds: int, progress: SetupProgress
) -> None:
    """Each round applies a two-level cycle to the vectors, and is kept only if that makes the cycle better.

    The cycle is for a heavier quark. One for a light quark would turn all vectors into the few lowest modes.
    """
    if not rounds:
        return
    S = _own_operator(S, _LEAST_MASS)
    # On a larger level 1, finding its low modes again in each round would take longer than all the rest.
    level = hierarchy.levels[0]
    is_small = MultigridOptions().stores_inverse(level.lattice, level.parts[ODD_PART].size)
    deflation = level.whole.size // _ROWS_FOR_EACH_MODE if is_small else 0
    plain = MultigridOptions(dense=options.dense, deflation=deflation, coarse_cycles=3)
    cycle = Preconditioner(hierarchy, S, plain, deeper=())
    best = _residual_after_cycles(cycle)
    for done in range(rounds):
        progress(ACTIVITY, (1 + done) / (1 + rounds))
        old = hierarchy.stacks
        hierarchy.adopt(_orthonormal(cycle @ stack for stack in old))
        residual = _residual_after_cycles(cycle) if _are_finite(hierarchy.stacks) else math.inf
        if not residual < best * _TOLERATED_LOSS:
            hierarchy.adopt(old)
            break
        best = min(best, residual)
    S.space.release()


def smooth_stale_vectors(hierarchy: Hierarchy, S: Schur) -> None:
    """Remove the high modes that the vectors have gained since the field moved, if those are many.

    This needs no coarse level, so it works even where the stale cycle has stopped converging (Luescher,
    JHEP 12, 011, 2007). The filter of Q Q^dagger leaves the low modes much as they are. A polynomial of S
    itself would not: beyond the critical kappa it lets a few modes grow, which spoils the coarse vectors.
    """
    S = one_flavour(S)
    if first_residual(hierarchy, S) < hierarchy.fresh_residual + _STALE_RESIDUAL:
        return
    smoothed = _orthonormal(_filtered(Normal(S), hierarchy.stacks, _SMOOTHING_DEGREE))
    hierarchy.adopt(smoothed, are_similar=hierarchy.age_of_coarse_vectors + 1 < _SMOOTHINGS_OF_COARSE_VECTORS)
    hierarchy.fresh_residual = first_residual(hierarchy, S)


def first_residual(hierarchy: Hierarchy, S: Schur) -> float:
    stack = hierarchy.stacks[0]
    image = one_flavour(S).at("half") @ stack.space.split(stack)[0]
    return float(dot(image, image)[0])


def _residual_after_cycles(cycle: Preconditioner) -> float:
    S = cycle.fine.at("single")
    *_, (_, rr) = itertools.islice(GCR().iterate(S, S.space.noise(0).at("single"), cycle), _PROBING_CYCLES)
    return float(rr[0])


def _are_finite(stacks: list[Any]) -> bool:
    return all(np.isfinite(dot(stack, stack)).all() for stack in stacks)


def _orthonormal(stacks: Iterable[Vector]) -> list[Vector]:
    """Or they would all turn towards the lowest mode, and half precision would lose the rest."""
    done: list[Vector] = []
    for stack in stacks:
        space = stack.space
        basis = [v for each in done for v in space.split(each)]
        for v in space.split(stack):
            v, _ = orthogonalised(v, basis)
            basis.append((ratio(1.0, np.sqrt(dot(v, v))) * v).at("half"))
        done.append(space.stack(basis[-stack.count :]))
    return done


def coarse_vectors(domain: Domain, seed: int, level: CoarseLevel, count: int) -> Array:
    """Near-null vectors of a coarse level, by inverse iteration: [site, chirality, component, vector]."""
    owner = SpinorSpace(domain, 1)
    M = CoarseOperator(level, Couplings(kappa=0.0, twist=_COARSE_TWIST), owner)
    A, transports = CoarseSchur(M), [level.whole.transport] if level.whole.transport else []
    polynomial = Subroutine(Richardson.like_gmres(A, _COARSE_DEGREE, "single"), transports)
    inverse = GCR(steps=_COARSE_STEPS).bind(A, polynomial)
    stack: Vector = A.space.noise(seed, count)
    for _ in range(_COARSE_ITERATIONS):
        (stack,) = _orthonormal([inverse @ stack])
    stack = with_even_sites(M, stack)
    owner.release()
    by_vector = M.space.as_array(stack).reshape(count, -1, 2, level.vectors)
    return level.backend.to_device(by_vector.transpose(1, 2, 3, 0))
