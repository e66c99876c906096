"""Which code is running, and on what."""

import json
import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from lqcd._version import __version__
from lqcd.device.backend import Backend
from lqcd.geometry.world import World
from lqcd.problems.checkout import checkout_state

_PACKAGE = Path(__file__).resolve().parents[1]


@cache
def code() -> dict[str, Any]:
    """The version, the commit, and whether the packages differ from it. None stands for unknown."""
    stamp = _PACKAGE / "_commit.json"  # written into wheels by hatch_build.py
    state = json.loads(stamp.read_text()) if stamp.exists() else checkout_state(_PACKAGE.parent)
    return {"version": __version__, **state}


def environment(backend: Backend, world: World, transport: str | None) -> dict[str, Any]:
    """The `environment` of a record."""
    return {
        "backend": backend.name,
        **backend.describe(),
        "ranks": world.size,
        "transport": transport,
        "python": platform.python_version(),
        "numpy": metadata.version("numpy"),
        "scipy": metadata.version("scipy"),
        "mpi": None if world.comm is None else mpi_library(),
    }


def mpi_library() -> str:
    from mpi4py import MPI

    return " ".join(MPI.Get_library_version().partition("\n")[0].partition(",")[0].split())
