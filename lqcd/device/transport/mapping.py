"""Device memory that the ranks of a node open to each other, by CUDA IPC."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lqcd.device.backend import Array
from lqcd.device.transport.base import raise_on_all_ranks
from lqcd.geometry.world import World

IPC_BLOCK_BYTES = 1 << 21
"""Allocations are rounded up to this, since smaller ones would share a block and with it an IPC handle."""

_owned: list[Any] = []  # other ranks keep these mapped, so they must never be freed


def map_memory(world: World, size: int, ranks: Iterable[int]) -> dict[int, Array]:
    """Give each rank `size` zeroed bytes. Returns its own, and those of `ranks` on its node. Collective."""
    import cupy
    from cupy.cuda import runtime

    def view(memory: Any) -> Array:
        return cupy.ndarray(size, np.uint8, cupy.cuda.MemoryPointer(memory, 0))

    problem, handle = None, None
    _owned.append(own := cupy.cuda.Memory(-(-size // IPC_BLOCK_BYTES) * IPC_BLOCK_BYTES))
    mapped = {world.rank: view(own)}
    runtime.memset(own.ptr, 0, size)
    runtime.deviceSynchronize()
    try:
        handle = runtime.ipcGetMemHandle(own.ptr)
    except RuntimeError as error:
        problem = str(error)
    handles = dict(world.node.gather((world.rank, handle)))
    try:
        for rank in set(ranks) & handles.keys() - {world.rank} if all(handles.values()) else ():
            pointer = runtime.ipcOpenMemHandle(handles[rank])
            mapped[rank] = view(cupy.cuda.UnownedMemory(pointer, size, None, runtime.getDevice()))
    except RuntimeError as error:
        problem = str(error)
    raise_on_all_ranks(world, problem)
    return mapped
