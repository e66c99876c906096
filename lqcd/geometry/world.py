"""The ranks that share a lattice. Without a launcher there is one, and MPI is never imported."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError

T = TypeVar("T")

_ARRAY_TAG = 100  # halos use 0 to 7

# Open MPI, MPICH's Hydra, MVAPICH and Cray's PALS put the number of ranks here. PALS counts only this node's.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "PALS_LOCAL_SIZE")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID", "SLURM_PROCID")


@dataclass(frozen=True)
class World:
    """An mpi4py communicator, or None for a single process. Every method is collective."""

    comm: Any = None

    @cached_property
    def rank(self) -> int:
        return 0 if self.comm is None else self.comm.Get_rank()

    @cached_property
    def size(self) -> int:
        return 1 if self.comm is None else self.comm.Get_size()

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    @cached_property
    def node(self) -> "World":
        """The ranks that share this one's memory."""
        if self.comm is None:
            return self
        from mpi4py import MPI

        return World(self.comm.Split_type(MPI.COMM_TYPE_SHARED))

    @cached_property
    def nodes(self) -> tuple[int, ...]:
        """For each rank, the lowest rank on its node."""
        return tuple(self.gather(self.node.broadcast(self.rank)))

    @property
    def is_one_node(self) -> bool:
        return not any(self.nodes)

    def among(self, ranks: Collection[int]) -> "World | None":
        """A world of just these ranks. The other ranks get None."""
        if len(ranks) == self.size:
            return self
        comm = self.comm.Split(self.rank in ranks)
        return None if self.rank not in ranks else World(comm) if len(ranks) > 1 else ALONE

    def split(self, group: int, rank: int) -> "World":
        """The world of the ranks that name the same group, in the order of the ranks that they ask for."""
        return self if self.comm is None else World(self.comm.Split(group, rank))

    def __hash__(self) -> int:
        return 0 if self.comm is None else self.comm.py2f()

    def barrier(self) -> None:
        if self.comm is not None:
            self.comm.Barrier()

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        return value if self.comm is None else self.comm.bcast(value)

    def on_root(self, action: Callable[[], T]) -> T:
        """Rank 0 acts, and every rank gets its result or its InputError."""
        result: Any = None
        try:
            result = action() if self.is_root else None
        except InputError as error:
            result = error
        if isinstance(result := self.broadcast(result), InputError):
            raise result
        return result

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order, on every rank."""
        return [value] if self.comm is None else self.comm.allgather(value)

    def sum(self, value: Any) -> Any:
        """The sum of numbers or small host arrays, in rank order, so every rank gets the same bits."""
        first, *others = self.gather(value)
        return sum(others, first)

    def exchange(self, outgoing: NDArray[Any], to: int, source: int) -> NDArray[Any]:
        """Send a host array to one rank and receive one like it from another."""
        if self.comm is None:
            return outgoing
        outgoing = np.ascontiguousarray(outgoing)
        incoming = np.empty_like(outgoing)
        self.comm.Sendrecv(outgoing, to, _ARRAY_TAG, incoming, source, _ARRAY_TAG)
        return incoming

    def collect(self, part: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Rank 0 gets every rank's host array in turn, all of one shape and type. The others get none."""
        part = np.ascontiguousarray(part)
        if not self.is_root:
            self.comm.Send(part, 0, _ARRAY_TAG)
            return
        yield part
        for source in range(1, self.size):
            self.comm.Recv(incoming := np.empty_like(part), source, _ARRAY_TAG)
            yield incoming


ALONE = World()


def _launcher_says(variables: tuple[str, ...], default: int) -> int:
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), default)


def launched_rank() -> int:
    """This process's rank according to its launcher, which is known even where MPI does not work."""
    return _launcher_says(_RANK_VARIABLES, 0)


def rank_0_runs_the_same() -> bool:
    """Whether another rank, 0, surely runs the same command. The tasks of a Slurm step need not."""
    return launched_rank() > 0 and _launcher_says(_SIZE_VARIABLES, 1) > 1


def launched_world() -> World:
    """All the ranks that mpiexec or srun started, or this process alone. A forked child is alone."""
    world, process = _first_world()
    return world if process == os.getpid() else ALONE


@cache
def _first_world() -> tuple[World, int]:
    return _find_world(), os.getpid()


def _find_world() -> World:
    switch = os.environ.get("LQCD_MPI", "")
    if switch not in ("", "0", "1"):
        raise InputError(f"LQCD_MPI must be 0 or 1, not {switch!r}")
    least = _launcher_says((*_SIZE_VARIABLES, "SLURM_STEP_NUM_TASKS"), 1)
    # With one rank on each node, only MPI can tell PALS's rank 0 that there are others.
    under_pals = "PALS_RANKID" in os.environ
    several = least > 1 or _launcher_says(("PALS_RANKID",), 0) > 0
    if switch == "0" or not (several or under_pals or switch):
        return ALONE
    cause = "started as one of several ranks" if several else "LQCD_MPI is 1"
    way_out = "To run this process on its own, set LQCD_MPI=0"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        if not (several or switch):
            return ALONE
        raise InputError(
            f"{cause}, but mpi4py cannot be loaded ({str(error).splitlines()[0]}); "
            f"install lqcd with its mpi extra. {way_out}"
        ) from error
    if MPI.COMM_WORLD.Get_size() > 1:
        return World(MPI.COMM_WORLD)
    if several:
        raise InputError(
            f"{cause}, but MPI sees this one alone: the launcher and the MPI library of mpi4py "
            f"do not belong together. {way_out}"
        )
    return ALONE
