"""A solver is a frozen record of options. Binding it to an operator does the set-up, and gives an inverse."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

from solvers import checks
from solvers.checks import InputError
from solvers.result import Result
from solvers.spaces import Operator, Scalar, Space, Vector

Progress = Callable[[int, float], None]
"""Called now and then with the iterations so far and the relative residual."""

SetupProgress = Callable[[str, float], object]
"""Called now and then with what a set-up is doing, and the fraction of that which is done."""


def silent(activity: str, done: float) -> None:
    """The SetupProgress that tells nobody."""


class _Unset(float):
    """The tolerance of a solver that was given none."""


NESTED_TOL = 0.1
"""That of a solver within another one, unless it was given its own. A preconditioner need not be exact."""


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """Its fields are its options, but for those that begin with an underscore. They may be solvers too."""

    tol: float = _Unset(1e-10)
    """The true relative residual to reach, not squared."""
    maxiter: int = 100_000

    hermitian: ClassVar[bool] = False
    """Whether the method needs a Hermitian positive operator."""

    takes_shifts: ClassVar[bool] = False
    """Whether whoever offers it can solve for several shifts with it. CG always can."""

    only_on_its_own: ClassVar[set[str]] = set()
    """The options that mean nothing to it as a preconditioner."""

    def __post_init__(self) -> None:
        for option in fields(self):
            if getattr(type(self), option.name, option.default) is not option.default:
                raise InputError(
                    f"{type(self).__name__} sets {option.name} to no effect: give that a type, "
                    "and the class @dataclass(frozen=True, kw_only=True)"
                )
        self.settle(maxiter=checks.integer("maxiter", self.maxiter))
        if not isinstance(self.tol, _Unset):
            self.settle(tol=checks.fraction("tol", self.tol))
        for name, inner in self.nested.items():
            if isinstance(inner.tol, _Unset):
                self.settle(**{name: replace(inner, tol=NESTED_TOL)})

    def settle(self, **options: Any) -> None:
        """While it is being built, replace options by their checked or resolved values."""
        vars(self).update(options)

    @classmethod
    def inapplicable(cls, options: Mapping[str, Any]) -> set[str]:
        """The options that mean nothing beside these."""
        return set()

    @classmethod
    def implied(cls, options: Mapping[str, Any]) -> set[str]:
        """The options that only hold what the others imply, and so are to follow a change of those."""
        return set()

    @property
    def nested(self) -> dict[str, "Solver"]:
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Solver)}

    @property
    def needs_hermitian(self) -> bool:
        return self.hermitian or any(inner.needs_hermitian for inner in self.nested.values())

    def fitted(self, A: Operator) -> Self:
        """Itself, with the options that it chooses for this operator's lattice. That takes no work."""
        changes: dict[str, Any] = {name: inner.fitted(A) for name, inner in self.nested.items()}
        return replace(self, **changes)

    def prepared(self, A: Operator, progress: SetupProgress = silent) -> Self:
        """Itself, carrying the part of its set-up that also serves other masses, such as low modes."""
        return self

    def unprepared(self) -> Self:
        """With its options as they are, and no set-up."""
        private: dict[str, Any] = {each.name: None for each in fields(self) if each.name.startswith("_")}
        private |= {name: inner.unprepared() for name, inner in self.nested.items()}
        return replace(self, **private)

    def smaller(self) -> Iterator[dict[str, Any]]:
        """Changes of its options that take ever less memory, to suggest where it does not fit."""
        return iter(())

    @abstractmethod
    def bind(self, A: Operator) -> "Inverse": ...


class Inverse(Operator):
    """A solver with its operator. `inverse @ b` is a solve whose failure is ignored: a preconditioner."""

    leaves_smooth_residual = False
    """Whether its residual has few high modes, so that the operator shortens it."""

    def __init__(self, solver: Solver, A: Operator) -> None:
        if solver.hermitian and not A.hermitian:
            raise InputError(f"{type(solver).__name__} needs a Hermitian positive operator")
        self.solver, self.A, self.hermitian = solver, A, A.hermitian

    @property
    def space(self) -> Space:
        return self.A.space

    @abstractmethod
    def solve(
        self,
        b: Vector,
        guess: Vector | None = None,
        tol: Scalar = None,
        maxiter: int | None = None,
        progress: Progress | None = None,
    ) -> Result:
        """Each right-hand side ends with its true residual and the reason for stopping, even if it fails.

        `tol` is one number or one for each. It and `maxiter` default to the solver's.
        """

    @property
    def is_fixed(self) -> bool:
        return False

    def __matmul__(self, b: Vector, /) -> Vector:
        if b.is_symbol:
            name = type(self.solver).__name__
            raise InputError(
                f"{name} runs to a tolerance, so it cannot be within a fused function or fixed steps"
            )
        return self.solve(b).x
