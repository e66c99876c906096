"""Choosing where the kernels run."""

import os
from functools import cache

from lqcd.device.backend import Backend
from lqcd.device.cpu import Cpu
from lqcd.device.forking import fork_error, lose_at_fork
from lqcd.errors import InputError
from lqcd.geometry.world import ALONE, World

BACKENDS = ("auto", "gpu", "cpu")

_gpu_users: set[int] = set()
"""The process that has started the GPU's driver. A child inherits the number."""


def gpu_problem() -> str | None:
    """Why there is no GPU to use, or None if there is one."""
    try:
        import cupy
    except ImportError:
        return "CuPy is not installed; install lqcd with its cuda12, cuda13 or rocm extra"
    if _gpu_users - {os.getpid()}:
        raise fork_error("the GPU")  # not a reason for "auto" to take the CPU
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            return "no device is visible"
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    _gpu_users.add(os.getpid())
    return None


def choose_backend(name: str | Backend = "auto", world: World = ALONE) -> Backend:
    """A backend holds compiled kernels and nothing of any solve, so a process shares one per device.

    A single process uses CuPy's current device. Ranks take the visible devices in turn within each node.
    """
    if isinstance(name, Backend):
        return name
    if name not in BACKENDS:
        raise InputError(f"backend must be one of {', '.join(BACKENDS)}, not {name!r}")
    debug = os.environ.get("LQCD_DEBUG", "0") not in ("", "0")
    if name == "cpu":
        return _cpu(world, debug)
    problems = world.gather(gpu_problem())
    problem = next(filter(None, problems), None)
    if problem is None:
        return _gpu(world, _take_device(world), debug)
    if name == "auto" and all(problems):
        return _cpu(world, debug)
    raise InputError(f"no GPU{'' if all(problems) else ' on some ranks'}: {problem}")


def _take_device(world: World) -> int:
    import cupy

    if world.size > 1:
        cupy.cuda.Device(world.node.rank % cupy.cuda.runtime.getDeviceCount()).use()
    return cupy.cuda.runtime.getDevice()


@cache
def _cpu(world: World, debug: bool) -> Backend:
    cpu = Cpu(world, debug)
    if world.size > 1:
        lose_at_fork(cpu, "MPI")
    return cpu


@cache
def _gpu(world: World, device: int, debug: bool) -> Backend:
    from lqcd.device.gpu import Gpu

    gpu = Gpu(world, device, debug)
    lose_at_fork(gpu, "the GPU")
    return gpu
