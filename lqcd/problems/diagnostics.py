"""What this installation has to work with. A part that is missing is described, not an error."""

import os
import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

from lqcd.device import choose_backend
from lqcd.device.backend import cache_folder
from lqcd.device.transport.support import mpi_takes_device_memory
from lqcd.errors import InputError
from lqcd.geometry.world import World
from lqcd.problems import provenance

_PACKAGES = ("numpy", "scipy", "click", "mpi4py", "cupy")
_VARIABLES = ("LQCD_", "OMP_", "CUPY_", "CUDA_VISIBLE", "ROCR_VISIBLE", "HIP_VISIBLE", "CXX")


def diagnose(world: World) -> dict[str, Any]:
    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    return {
        "lqcd": provenance.code(),
        "python": platform.python_version(),
        "system": platform.platform(),
        "packages": {
            name: version for name, version in sorted(installed.items()) if name.startswith(_PACKAGES)
        },
        "cpu": _or_why_not(lambda: _backend("cpu", world)),
        "gpu": _or_why_not(lambda: _backend("gpu", world)),
        "mpi": _or_why_not(
            lambda: {
                "library": provenance.mpi_library(),
                "ranks": world.size,
                "cuda_aware": mpi_takes_device_memory(),
            }
        ),
        "cache": str(cache_folder()),
        "environment": {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)},
    }


def _backend(name: str, world: World) -> dict[str, Any]:
    backend = choose_backend(name, world)
    known = {key: value for key, value in backend.describe().items() if value is not None}
    return known | {"free_gigabytes": round(backend.free_bytes() / 1e9, 1)}


def _or_why_not(ask: Callable[[], Any]) -> Any:
    try:
        return ask()
    except (InputError, ImportError, RuntimeError) as error:
        return str(error).partition("\n")[0]
