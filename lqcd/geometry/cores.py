"""A rank's share of its node's cores."""

import os
import platform

from lqcd.geometry.world import World


def usable_cores(world: World) -> int:
    """The cores that this rank may run on, divided by the number of ranks that share them. Collective."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    ranks = world.gather((platform.node(), allowed))
    sharers = sum(node == platform.node() and bool(cores & allowed) for node, cores in ranks)
    return max(1, len(allowed) // sharers)


def working_threads(world: World) -> int:
    """OMP_NUM_THREADS, or else this rank's share of the cores. Collective."""
    cores = usable_cores(world)
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(asked) if asked.isdecimal() and int(asked) else cores
