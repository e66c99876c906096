"""Solving a batch of a job's tasks, in the normalisation and the flavour basis of tmLQCD's files."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lqcd.device.backend import Array
from lqcd.gauge.links import GaugeAlgebra
from lqcd.invert.plan import Task
from lqcd.invert.settings import OperatorBlock
from lqcd.invert.spinor_files import Slot
from lqcd.io.propagator import inverter_info
from lqcd.measure.basis import rotate_flavours
from lqcd.solving.preparing import METHODS
from lqcd.tmlqcd.quark_solver import QuarkSolver, Solved
from lqcd.tmlqcd.settings import Quarks, relative_tolerance
from lqcd.wilson.room import free_bytes

Batch = Sequence[tuple[Task, Slot | None]]

_MOST_SPINORS = 12
"""Larger batches gain little speed, and lose more when the job is killed."""
_MEMORY_SHARE = 0.2
"""The share of free memory for a batch's sources and solutions, and the results that are being written."""


@dataclass(frozen=True)
class Inversion:
    """How the solve of one source ended."""

    solver: str
    iterations: int
    squared_residual: float
    """The true one, and absolute."""
    failure: str | None


def batch_spinors(fields: GaugeAlgebra) -> int:
    """The most spinors of one flavour in a batch. Collective."""
    fitting = _MEMORY_SHARE * free_bytes(fields.lattice, fields.backend) / (3 * 192 * fields.sites)
    return max(1, min(_MOST_SPINORS, int(fitting)))


def in_batches(tasks: Batch, spinors: int) -> list[Batch]:
    """A batch has one operator and one mass. The lightest come first, as multigrid is best set up there."""
    groups = defaultdict(list)
    for task, slot in tasks:
        groups[task.operator, task.quarks].append((task, slot))
    batches: list[Batch] = []
    for (_, quarks), group in sorted(groups.items(), key=lambda item: _heaviness(item[0][1])):
        most = max(1, spinors // 2) if quarks and quarks.doublet else spinors
        size = math.ceil(len(group) / math.ceil(len(group) / most))
        batches += [group[first : first + size] for first in range(0, len(group), size)]
    return batches


def _heaviness(quarks: Quarks | None) -> tuple[float, ...]:
    return (
        () if quarks is None else (quarks.doublet, -quarks.kappa, quarks.csw, abs(quarks.two_kappa_mu or 0))
    )


def stack_sources(batch: Batch, from_files: Sequence[Array], fields: GaugeAlgebra) -> Array:
    """[task, flavour, t, z, y, x, spin, colour] on the device."""
    first = batch[0][0]
    flavours = first.source.flavours if first.flavour is None else 2
    stack = fields.backend.xp.zeros((len(batch), flavours, *fields.lattice.shape, 4, 3), np.complex128)
    for b, (task, _), from_file in zip(stack, batch, from_files, strict=True):
        source = task.source.on_device(fields, from_file)
        b[task.flavour or 0 :][: len(source)] = source
    return stack


def invert(
    solver: QuarkSolver, block: OperatorBlock, quarks: Quarks, sources: Array
) -> tuple[Array, list[Inversion]]:
    """The spinors as tmLQCD stores them, shaped like the sources, which are overwritten. Collective."""
    norms = [solver.fields.norm(b) for b in sources]
    tol = min(relative_tolerance(block.solver, norm) for norm in norms)
    if quarks.doublet:
        _rotate(sources)
    b = sources if quarks.doublet else sources[:, 0]
    if block.squared:
        x, inversions = _invert_squared(solver, block, quarks, b, norms, tol)
    else:
        solved = solver.solve(quarks, block.solver, b, tol)
        x, inversions = solved.solution.x, _inversions(solved, norms)
    if quarks.doublet:
        _rotate(x)
    x *= (2 * quarks.kappa) ** (1 + block.squared)
    return x.reshape(sources.shape), inversions


def describe(block: OperatorBlock, quarks: Quarks, inversion: Inversion) -> str:
    """The text of the record inverter-info."""
    masses, name = {"mu": quarks.two_kappa_mu}, inversion.solver.upper()
    if block.squared:
        masses = {"inverted mu": quarks.two_kappa_mu, "lowest mu": block.quarks[0].two_kappa_mu}
        name = "CGMMS\nresult is for Q^dagger Q!\nmultiple mass solver"
    elif quarks.doublet:
        masses |= {"mubar": quarks.two_kappa_mubar, "epsbar": quarks.two_kappa_epsbar}
    couplings = {"kappa": quarks.kappa} | {
        key: (mass or 0) / (2 * quarks.kappa) for key, mass in masses.items()
    }
    name = name.encode("ascii", "replace").decode()  # a plug-in's name must not change the text's size
    return inverter_info(name, inversion.iterations, inversion.squared_residual, couplings)


def _rotate(doublets: Array) -> None:
    for upper, lower in doublets:
        rotate_flavours(upper, lower)


def _invert_squared(
    solver: QuarkSolver, block: OperatorBlock, quarks: Quarks, b: Array, norms: list[float], tol: float
) -> tuple[Array, list[Inversion]]:
    """(M^dagger M)^-1 gamma_5 b is M(mu)^-1 gamma_5 M(-mu)^-1 b, which multigrid can solve.

    Its residual is at most the first solve's, plus the norm of M times the second's. Each gets half.
    """
    norm_of_m = 1 + 8 * quarks.kappa + abs(quarks.two_kappa_mu or 0)
    first = solver.solve(quarks.negated_mu, block.solver, b, tol / 2)
    halfway, earlier = first.solution.x, _inversions(first, norms)
    if all(each.failure for each in earlier):
        return halfway, earlier
    b[...] = halfway
    del first, halfway
    b[..., 2:, :] *= -1
    for spinor in (spinor for spinor, each in zip(b, earlier, strict=True) if each.failure):
        spinor.fill(0)
    grown = [solver.fields.norm(spinor) for spinor in b]
    growth = max((new / old for new, old in zip(grown, norms, strict=True) if new), default=1.0)
    second = solver.solve(quarks, block.solver, b, min(0.5, tol / (2 * norm_of_m * growth)))
    return second.solution.x, [
        replace(
            last,
            iterations=one.iterations + last.iterations,
            squared_residual=(one.squared_residual**0.5 + norm_of_m * last.squared_residual**0.5) ** 2,
            failure=one.failure or last.failure,
        )
        for one, last in zip(earlier, _inversions(second, grown), strict=True)
    ]


def _inversions(solved: Solved, norms: Sequence[float]) -> list[Inversion]:
    name = METHODS.name_of(solved.method).rpartition(":")[2]
    return [
        Inversion(name, outcome.iterations, (outcome.true_residual * norm) ** 2, failure)
        for outcome, norm, failure in zip(solved.solution.outcomes, norms, solved.failures, strict=True)
    ]
