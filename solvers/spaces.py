"""Vectors, the spaces that hold them, and the operators that act on them.

Plain arrays are such a space, and so are the lattice and each level of a multigrid hierarchy.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

from numpy.typing import NDArray

from solvers.checks import InputError
from solvers.system import System

T = TypeVar("T")

Scalar = Any
"""Real or complex. It has + - * /, `real`, `imag` and `conjugate()`; a real one compares, with & and |."""

PRECISIONS = {"double": "double", "double-single": "single", "double-half": "half"}
"""Each precision of a solve, and the storage in which it iterates."""

ROUNDING = {"double": 2.0**-53, "single": 2.0**-24, "half": 2.0**-16}


def finest(*storages: str) -> str:
    return min(storages, key=ROUNDING.__getitem__)


class Vector(ABC):
    """It never changes: every operation makes a new one. A sum has the higher storage of its terms."""

    space: "Space"
    storage: str
    """double, single or half."""
    count: int
    """The right-hand sides in the stack."""

    is_symbol = False
    """It only stands for a vector, while a function is being compiled."""

    __array_ufunc__ = None  # so that NumPy leaves `scalar * vector` to the vector

    @abstractmethod
    def __add__(self, other: Self, /) -> Self: ...

    @abstractmethod
    def __sub__(self, other: Self, /) -> Self: ...

    @abstractmethod
    def __rmul__(self, factor: Scalar, /) -> Self: ...

    def __mul__(self, factor: Scalar, /) -> Self:
        return self.__rmul__(factor)

    def __truediv__(self, divisor: Scalar, /) -> Self:
        return self.__rmul__(1 / divisor)

    def __neg__(self) -> Self:
        return self.__rmul__(-1.0)

    @abstractmethod
    def at(self, storage: str) -> Self:
        """Rounded or widened to another storage."""

    @abstractmethod
    def dot(self, other: Self, /) -> Scalar: ...

    @abstractmethod
    def inner(self, other: Self, /) -> Scalar: ...

    def overlaps(self, basis: Sequence[Self]) -> Sequence[Scalar]:
        return [vector.inner(self) for vector in basis]

    def combined(self, weights: Sequence[Scalar], basis: Sequence[Self], added: bool) -> Self:
        """sum_k weight_k basis_k, shaped like this vector, and if `added` on top of it."""
        first, *others = [self] * added + [w * vector for w, vector in zip(weights, basis, strict=True)]
        return sum(others, first)

    def orthogonalised(self, basis: Sequence[Self], scales: Sequence[Scalar]) -> tuple[Self, list[Scalar]]:
        weights = [h * scale for h, scale in zip(self.overlaps(basis), scales, strict=True)]
        return self.combined([-weight for weight in weights], basis, added=True), weights

    def run(self, function: Callable[..., T], arguments: Sequence[Any]) -> T:
        """Call a fused function, among whose arguments this is the first vector."""
        return function(*arguments)


class Space(ABC):
    dimension: int
    default_restart: int | None = None
    """A method with no `restart` of its own starts again after so many iterations in this space."""

    def __init__(self) -> None:
        self.applications: Counter[int] = Counter()
        """How often each level's operator has been applied to a right-hand side. Level 0 is the finest."""

    @abstractmethod
    def zeros(self, count: int = 1, storage: str = "double") -> Vector: ...

    @abstractmethod
    def noise(self, seed: int, count: int = 1) -> Vector:
        """Gaussian, in double."""

    @abstractmethod
    def split(self, stack: Vector) -> list[Vector]:
        """Its right-hand sides, each as a vector of its own."""

    @abstractmethod
    def stack(self, vectors: Sequence[Vector]) -> Vector:
        """The opposite of `split`."""

    @abstractmethod
    def rotate(self, basis: list[Vector], weights: NDArray[Any]) -> None:
        """Make vector k of a basis sum_j basis_j weights_jk, for real weights, and drop those left over.

        To save memory it reuses that of the vectors, so nobody else may hold them.
        """

    @abstractmethod
    def system(self, A: "Operator", b: Vector, guess: Vector | None, shifts: int) -> System:
        """A x = b, for the methods that decide on the device."""

    def stored_as(self, storage: str) -> str:
        """The storage that it uses when asked for this one."""
        return storage

    def require_same(self, other: "Space") -> None:
        """Refuse to let vectors of this space serve in another one."""
        if self.layout != other.layout:
            raise InputError("the solver was prepared for another lattice, grid, backend or kind of operator")

    @property
    def layout(self) -> object:
        """Equal for spaces whose vectors can be mixed."""
        return self.dimension

    def select(self, chosen: NDArray[Any], yes: Vector, no: Vector) -> Vector:
        """Right-hand side k of `yes` where chosen[k], and otherwise that of `no`."""
        if chosen.all():
            return yes
        pairs = zip(chosen, self.split(yes), self.split(no), strict=True)
        return self.stack([first if is_chosen else second for is_chosen, first, second in pairs])


class Operator(ABC):
    """A linear map, or an approximate inverse of one. It is hashable, and maps `space` into itself."""

    @property
    @abstractmethod
    def space(self) -> Space: ...

    hermitian: bool = False
    """Whether it is Hermitian and positive."""

    @property
    def is_fixed(self) -> bool:
        """Whether it does the same work for every vector. Only then can it be within a fused function."""
        return True

    def refresh(self) -> None:
        """Follow the operators that it was made from, whose coefficients have changed in place."""
        return

    @abstractmethod
    def __matmul__(self, v: Vector, /) -> Vector: ...

    def at(self, storage: str) -> "Operator":
        """Itself with its coefficients and its result in double, single or half, if it has that choice."""
        return self

    def relaxed(self, x: Vector, b: Vector, step: complex) -> Vector:
        """x + step (b - A x), which an operator with kernels of its own may do in one go."""
        return x + step * (b - self @ x)

    def shifted(self, shift: Scalar) -> "Operator":
        """Itself plus a multiple of the identity, where it offers that."""
        raise NotImplementedError(f"{type(self).__name__} takes no shift")

    @property
    def adjoint(self) -> "Operator":
        if not self.hermitian:
            raise NotImplementedError(f"{type(self).__name__} has no adjoint")
        return self
