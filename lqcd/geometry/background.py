"""A thread that reads or writes files on every rank, while the main thread computes."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Self, TypeVar

from lqcd.geometry.lattice import Lattice
from lqcd.geometry.world import World

T = TypeVar("T")


class Background:
    """Every rank gives it the same jobs in the same order. Leaving its `with` block waits for them."""

    def __init__(self, lattice: Lattice) -> None:
        world = lattice.world
        self.lattice = replace(lattice, world=World(world.comm and world.comm.Dup()))
        """The jobs' lattice. A communicator of its own keeps their messages apart from the main thread's."""
        self._thread, self._may_overlap = ThreadPoolExecutor(1), _allows_threads(world)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def begin(self, job: Callable[[], T]) -> Future[T]:
        """Where MPI allows only one thread to call it, the job is done before this returns."""
        if self._may_overlap:
            return self._thread.submit(job)
        done: Future[T] = Future()
        done.set_result(job())
        return done


def _allows_threads(world: World) -> bool:
    """Two threads may call MPI at once only if the library has granted MPI_THREAD_MULTIPLE."""
    if world.comm is None:
        return True
    from mpi4py import MPI

    return all(world.gather(MPI.Query_thread() == MPI.THREAD_MULTIPLE))
