"""Where a new chain starts: its counters and its gauge field."""

from dataclasses import dataclass
from pathlib import Path

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.hmc.settings import Settings
from lqcd.io import load_gauge
from lqcd.tmlqcd.store_counter import COUNTER_FILES, counter_files, read_counter


@dataclass(frozen=True)
class Origin:
    """Where a new chain starts."""

    start: str | Path
    store: int | None = None
    trajectory: int = 0
    note: str = ""


def find_origin(settings: Settings, folder: Path) -> Origin:
    """`readin` looks for a counter file in the chain's folder, the working folder and beside the input."""
    start, asked = settings.start, settings.store_counter
    if asked is None:
        return Origin(start)
    store, trajectory, reason = asked, 0, f"InitialStoreCounter = {asked}"
    if not isinstance(store, int):
        if paths := counter_files([folder, Path(), settings.input_path.parent]):
            counter, reason = read_counter(paths[0]), f"{reason} with {paths[0]}"
            store, trajectory = counter.store, counter.trajectory
            if not isinstance(start, Path):
                raise InputError(
                    f"{reason} would continue an ensemble at trajectory {trajectory}, but from a {start} "
                    f"field: set StartCondition = continue to go on from {counter.file}, or "
                    "InitialStoreCounter = 0 for a new chain"
                )
            start = paths[0].parent / counter.file
        else:
            store, reason = 0, f"{reason} finds no {COUNTER_FILES[0]}"
    field = start if isinstance(start, Path) else f"a {start} field"
    note = (
        f"{reason}: the chain starts from {field} at trajectory {trajectory}, "
        f"and first saves conf.{store:04}; Measurements counts the trajectories of each run"
    )
    return Origin(start, store, trajectory, note)


def read_gauge(path: Path, fields: GaugeAlgebra) -> GaugeField:
    lattice = fields.lattice
    return fields.gauge(load_gauge(path, lattice=lattice.dims, grid=lattice.grid, comm=lattice.world).links)


def first_gauge(start: str | Path, seed: int, fields: GaugeAlgebra) -> GaugeField:
    """`start` is hot, cold or a gauge file."""
    if not isinstance(start, Path):
        return fields.gauge(fields.random_links(seed) if start == "hot" else fields.unit_links())
    if not start.exists():
        raise InputError(f"the gauge file to start from, {start.absolute()}, does not exist")
    return fields.gauge(fields.require_su3(read_gauge(start, fields).links, str(start)))
