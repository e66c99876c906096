"""Vectors on the device that Python can hold. Every operation on them is a fused function."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray

from lqcd.device.backend import Array, Launch, prepare
from lqcd.device.forking import Lock
from lqcd.fields.sites import Sites
from lqcd.fusion import basis as kernels_of_bases
from lqcd.fusion.call import CompiledCall, signature
from lqcd.fusion.field_space import FieldSpace
from lqcd.fusion.system import Workspace
from solvers.algebra import fused
from solvers.spaces import Operator, Scalar, Vector
from solvers.system import System

T = TypeVar("T")


class DeviceVector(Vector):
    space: "DeviceSpace"

    def __init__(self, space: "DeviceSpace", count: int, storage: str, buffer: Array) -> None:
        self.space, self.count, self.storage, self.buffer = space, count, storage, buffer

    def run(self, function: Callable[..., T], arguments: Sequence[Any]) -> T:
        # An operator's space keeps the code that applies it, so that the two are freed together.
        owner = next((each.space for each in arguments if isinstance(each, Operator)), self.space)
        assert isinstance(owner, DeviceSpace)
        return owner.compiled(function, arguments)(arguments)

    @fused
    def __add__(self, other: Any, /) -> Any:
        return self + other

    @fused
    def __sub__(self, other: Any, /) -> Any:
        return self - other

    def __rmul__(self, factor: Scalar, /) -> Any:
        return _scaled(self, 1.0 * factor)

    def at(self, storage: str) -> Any:
        return self if self.space.stored_as(storage) == self.storage else _converted(self, storage)

    @fused
    def dot(self, other: Any, /) -> Scalar:
        return self.dot(other)

    @fused
    def inner(self, other: Any, /) -> Scalar:
        return self.inner(other)

    def overlaps(self, basis: Sequence[Any]) -> Any:
        return kernels_of_bases.overlaps(basis, self)

    def combined(self, weights: Sequence[Scalar], basis: Sequence[Any], added: bool) -> Any:
        return kernels_of_bases.combination(weights, basis, self, added)

    def orthogonalised(self, basis: Sequence[Any], scales: Sequence[Scalar]) -> tuple[Any, list[Scalar]]:
        if self.space.sites.world.size > 1:
            return super().orthogonalised(basis, scales)
        return kernels_of_bases.orthogonalised(self, basis, scales)

    def bytes_of(self, source: int) -> Array:
        size = self.space.source_bytes(self.storage)
        return self.buffer[source * size : (source + 1) * size]


@fused
def _scaled(v: Vector, factor: Scalar) -> Vector:
    return factor * v


@fused
def _converted(v: Vector, storage: str) -> Vector:
    return v.at(storage)


class DeviceSpace(FieldSpace):
    """A space of device vectors. It keeps the code that was compiled for its operators, and CG's fields."""

    def __init__(self, sites: Sites, flavours: int, dimension: int) -> None:
        super().__init__(sites, flavours, dimension)
        shares_device = sites.is_split or self.backend.asynchronous
        self.lock = self.backend.lock if shares_device else Lock()
        """Held for a solve. On a GPU or under MPI, operators share a queue or messages, and so the lock."""
        self.workspace: Workspace | None = None
        self.shared_workspace: Workspace | None = None
        """One that it uses in turn with other spaces, in place of its own. It outlasts `release`."""
        self._compiled: dict[object, CompiledCall] = {}

    def empty(self, count: int = 1, storage: str = "double") -> DeviceVector:
        storage = self.stored_as(storage)
        buffer = self.backend.allocate(self.batch(count).systems * self.source_bytes(storage))
        return self.wrap(buffer, count, storage)

    def wrap(self, buffer: Array, count: int, storage: str) -> DeviceVector:
        return DeviceVector(self, count, storage, buffer)

    def zeros(self, count: int = 1, storage: str = "double") -> DeviceVector:
        vector = self.empty(count, storage)
        self.backend.zero(vector.buffer)
        return vector

    def split(self, stack: Any) -> list[Vector]:
        return [self.wrap(stack.bytes_of(k), 1, stack.storage) for k in range(stack.count)]

    def stack(self, vectors: Sequence[Any]) -> DeviceVector:
        whole = self.zeros(len(vectors), vectors[0].storage)
        for k, vector in enumerate(vectors):
            self.backend.copy(whole.bytes_of(k), vector.at(whole.storage).buffer)
        return whole

    def rotate(self, basis: list[Vector], weights: NDArray[Any]) -> None:
        kernels_of_bases.rotate(basis, weights)

    def system(self, A: Operator, b: Any, guess: Any, shifts: int) -> System:
        if self.shared_workspace is not None and not self.shared_workspace.is_in_use:
            return self.shared_workspace.system(self, A, b, guess, shifts)
        kept = self.workspace
        if kept is None or kept.is_in_use or kept.latest_shape != (b.count, shifts):
            self.workspace = kept = Workspace()
        return kept.system(self, A, b, guess, shifts)

    def compiled(self, function: Callable[..., Any], arguments: Sequence[Any]) -> CompiledCall:
        key = (function, *map(signature, arguments))
        if (call := self._compiled.get(key)) is None:
            with self.setting_up():
                call = CompiledCall(function, arguments, self)
                call.prepare()
            self._compiled[key] = call
        return call

    def launch(self, *launches: Launch) -> None:
        """Run kernels that were put together just now. A wait for the compiler counts as set-up."""
        if not all(launch.is_ready for launch in launches):
            with self.setting_up():
                prepare(launches)
        for launch in launches:
            launch()

    def release(self) -> None:
        """Drop its code and fields. They refer back to it, so reference counts would not free them."""
        self.workspace, self._compiled = None, {}
