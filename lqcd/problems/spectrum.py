"""The lowest eigenpairs of a `Problem`'s operator Q Q^dagger, to the problem's tolerance."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lqcd.device import choose_backend
from lqcd.errors import InputError
from lqcd.fields.domain import ODD
from lqcd.geometry.world import World
from lqcd.io.blocks import require_host_memory
from lqcd.io.npy import write_spinor
from lqcd.problems.inputs import build_operator, read_gauge
from lqcd.problems.problem import Problem
from lqcd.problems.sizing import require_room
from lqcd.wilson.operators import Normal
from lqcd.wilson.room import require_memory
from lqcd.wilson.user_arrays import as_spinors
from solvers.lanczos import lowest_eigenpairs, vectors_needed
from solvers.solver import SetupProgress


class Spectrum:
    """Building one runs the search. Under MPI, every rank must make every call."""

    def __init__(self, problem: Problem, count: int, world: World, progress: SetupProgress) -> None:
        if problem.masses:
            raise InputError("a spectrum is that of one mass")
        backend = choose_backend(problem.backend, world)
        require_room(problem, backend, world)
        gauge = read_gauge(problem, world)
        self._operator = build_operator(problem, gauge, backend)
        self._problem = replace(problem, backend=backend.name, gauge_fingerprint=gauge.fingerprint)
        A = Normal(self._operator.schur)
        needed = vectors_needed(A, count) * A.space.source_bytes("double")
        require_memory(needed, gauge.lattice, backend, "; ask for fewer eigenpairs")
        self.pairs = lowest_eigenpairs(A, count, problem.tol, progress=progress)

    def document(self) -> dict[str, Any]:
        pairs, inputs = self.pairs, self._problem.inputs()
        of_operator = [*inputs][: [*inputs].index("system")]
        return {
            "converged": pairs.converged,
            "eigenvalues": pairs.values.tolist(),
            "residuals": pairs.residuals.tolist(),
            "largest": pairs.largest,
            "condition_number": pairs.largest / float(pairs.values[0]) if pairs.values[0] > 0 else math.inf,
            "lattice": list(self._operator.lattice.dims),
            "inputs": {name: inputs[name] for name in (*of_operator, "tol", "backend", "gauge_fingerprint")},
        }

    def save_vectors(self, path: Path) -> None:
        operator, vectors = self._operator, self.pairs.vectors
        require_host_memory(operator.lattice, 16 * len(vectors) * math.prod(operator.shape), "eigenvectors")
        spinors = np.zeros((len(vectors), *operator.shape), np.complex128)
        for vector, spinor in zip(vectors, spinors, strict=True):
            operator.space.save(vector, as_spinors(spinor, operator.shape), ODD)
        write_spinor(path, spinors, operator.lattice)
