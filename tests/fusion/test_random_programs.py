"""Random programs, compiled into kernels, against the same Python run on NumPy arrays."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator
from tmlqcd import LIGHT, distance, operator, reference, tiny_gauge

from lqcd.fields.domain import ODD
from lqcd.fusion.scalars import TraceError
from lqcd.wilson.operators import Normal
from solvers import dot, fused, inner, quotient, ratio, where
from solvers.array_space import ArraySpace, ArrayVector, Matrix
from solvers.system import Status

FIELD = tiny_gauge()
REFERENCE = reference(LIGHT, FIELD)
SHAPE = (*FIELD.lattice.shape, 4, 3)
SIZE = 12 * FIELD.lattice.volume // 2

# Each takes the operator, two vectors and two scalars. They keep every number near 1.
REAL_STATEMENTS = {
    "vector": [
        lambda A, u, v, a, b: u + a * v,
        lambda A, u, v, a, b: b * u - 0.7 * v,
        lambda A, u, v, a, b: -u / 2 + v * a + u,
        lambda A, u, v, a, b: u / (1 + abs(a)),
        lambda A, u, v, a, b: A @ u,
        lambda A, u, v, a, b: u,
    ],
    "scalar": [
        lambda A, u, v, a, b: dot(u, v) / SIZE + 0.5,
        lambda A, u, v, a, b: ratio(dot(u, v), dot(u, u)) + 0.3,
        lambda A, u, v, a, b: 1 - a * b / 3,
        lambda A, u, v, a, b: where((a.real > 0.123) & (abs(b) < 0.789), a, -b),
        lambda A, u, v, a, b: (1 + abs(a) ** 2) ** 0.5,
    ],
}
ALL_STATEMENTS = {
    "vector": [*REAL_STATEMENTS["vector"], lambda A, u, v, a, b: (0.6 - 0.3j) * u + a.conjugate() * v],
    "scalar": [
        *REAL_STATEMENTS["scalar"],
        lambda A, u, v, a, b: inner(u, v) / SIZE + 0.5j,
        lambda A, u, v, a, b: quotient(a + inner(v, u) / SIZE, 2j + b.real) - b.imag,
    ],
}


def statements(seed, choices, length):
    """Each assigns to one of three vectors or three scalars, and reads two of each."""
    draw = random.Random(seed)
    kinds = draw.choices(["vector", "scalar"], [3, 2], k=length)
    return tuple((kind, draw.choice(choices[kind]), *draw.choices(range(3), k=5)) for kind in kinds)


def execute(program, A, read, write):
    for kind, formula, target, u, v, a, b in program:
        operands = read("vector", u), read("vector", v), read("scalar", a), read("scalar", b)
        write(kind, target, formula(A, *operands))


@fused
def as_a_function(A, program, *values):
    held = {"vector": list(values[:3]), "scalar": list(values[3:])}
    execute(program, A, lambda kind, k: held[kind][k], lambda kind, k, new: held[kind].__setitem__(k, new))
    return (*held["vector"], *held["scalar"])


@dataclass(frozen=True)
class AsAMethod:
    """The program is its step, which it takes five times: once around the ring of directions, and more."""

    program: tuple
    vectors = ("vector0", "vector1", "vector2")
    scalars = ("scalar0", "scalar1", "scalar2", "iterations", "updates")
    shift_count = 0

    def step(self, A, s):
        s.x += s.scalar0 * s.vector0
        read, write = lambda kind, k: getattr(s, f"{kind}{k}"), lambda kind, k, v: setattr(s, f"{kind}{k}", v)
        execute(self.program, A, read, write)
        s.vector0 = 0.5 * (s.vector0 + s.vector1)
        s.iterations += 1
        s.status = where(s.iterations < 5, Status.ITERATING, Status.UPDATE_DUE)

    def update(self, A, exact, s):
        s.x = s.x + s.vector0 + 2.0 * s.vector1 + 3.0 * s.vector2
        s.vector0, s.vector1, s.vector2 = s.b, 0.5 * s.b, exact @ s.b
        s.status = where(s.iterations < 5, Status.ITERATING, Status.CONVERGED)


class BothWays:
    """Q Q^dagger and three stacks of two vectors, on the device and as arrays."""

    def __init__(self, backend):
        self._dirac = operator(LIGHT, backend, FIELD)
        compiled = Normal(self._dirac.schur)
        self.compiled = compiled, [compiled.space.noise(seed, 2) for seed in range(3)]
        matrix = LinearOperator((SIZE, SIZE), self._product, dtype=complex)
        plain = Matrix(matrix, ArraySpace(SIZE, matrix.dtype))
        self.plain = plain, [ArrayVector(plain.space, self.numbers(v)) for v in self.compiled[1]]

    @staticmethod
    def _product(entries):
        spinor = np.zeros(SHAPE, complex)
        spinor[REFERENCE.odd] = entries.reshape(-1, 4, 3)
        return REFERENCE.QQdag(spinor)[REFERENCE.odd].ravel()

    @staticmethod
    def numbers(vector):
        spinors = np.zeros((vector.count, 1, *SHAPE), complex)
        vector.space.save(vector, spinors, ODD)
        return spinors[:, 0, REFERENCE.odd].reshape(vector.count, -1)


def seeds(quick, thorough):
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(thorough)]


@pytest.mark.parametrize("seed", seeds(5, 24))
def test_a_fused_function_means_what_it_says(seed, backend):
    both, program = BothWays(backend), statements(seed, ALL_STATEMENTS, 12)
    scalars = np.array([0.4, -0.9]), np.array([0.2 + 0.7j, -0.5j]), np.array([1.1, 0.3])
    found, meant = (
        as_a_function(A, program, *vectors, *scalars) for A, vectors in (both.compiled, both.plain)
    )
    for vector, expected in zip(found[:3], meant[:3], strict=True):
        assert distance(both.numbers(vector), expected.values) < 1e-11
    for scalar, expected in zip(found[3:], meant[3:], strict=True):
        assert scalar == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("seed", seeds(4, 24))
def test_a_method_means_what_it_says(seed, backend):
    both = BothWays(backend)
    start = [
        {"status": Status.UPDATE_DUE, "scalar0": first, "scalar1": -0.6, "scalar2": 0.9}
        for first in (0.4, -1)
    ]

    def run(A, vectors, method):
        system = A.space.system(A, vectors[0], None, 0)
        cycles = system.cycles(method, "double", start, 0.0, None)
        ends = next(states for states in cycles if all(s["status"] == Status.CONVERGED for s in states))
        return system.solutions()[0], [[end[name] for name in method.scalars] for end in ends]

    for attempt in range(20):  # a few programs cannot be compiled, and are refused
        method = AsAMethod(statements(20 * seed + attempt, REAL_STATEMENTS, 8))
        try:
            x, scalars = run(*both.compiled, method)
            break
        except TraceError:
            continue
    expected_x, expected_scalars = run(*both.plain, method)
    assert distance(both.numbers(x), expected_x.values) < 1e-10
    assert np.allclose(scalars, expected_scalars, rtol=1e-10, atol=0)
