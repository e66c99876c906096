"""lqcd-gauge flow"""

from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from lqcd.cli.common import emit, json_option, lattice_option, progress_bar
from lqcd.device import BACKENDS
from lqcd.geometry.lattice import Extents, parse_extents
from lqcd.geometry.world import World
from lqcd.io import load_gauge
from lqcd.measure.flow import gradient_flow, step_count

_COLUMNS = ("t", "plaquette", "energy_plaquette", "energy_clover", "charge")

backend_option = click.option("--backend", type=click.Choice(BACKENDS), default="auto", show_default=True)
grid_option = click.option(
    "--grid",
    metavar="XxYxZxT",
    callback=lambda _context, _option, text: None if text is None else parse_extents(text, "--grid"),
    help="MPI ranks along each direction.  [default: least surface]",
)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--time", type=float, required=True, metavar="T", help="The flow time to reach, in units of a^2."
)
@click.option("--step", type=float, default=0.01, show_default=True, help="The Runge-Kutta step.")
@backend_option
@grid_option
@lattice_option
@json_option
@click.pass_obj
def flow(
    world: World,
    file: Path,
    time: float,
    step: float,
    backend: str,
    grid: Extents | None,
    dims: Extents | None,
    as_json: bool,
) -> None:
    """Measure t0, w0 and the charge by the Wilson flow.

    \b
    Examples:
      lqcd-gauge flow conf.1000 --time 4
      mpiexec -n 4 lqcd-gauge flow conf.1000 --step 0.02 --time 10 --json
    """
    steps = step_count(time, step)
    gauge = load_gauge(file, lattice=dims, grid=grid, comm=world)
    with progress_bar(world, total=steps, unit="step") as bar:
        found = gradient_flow(gauge, time, step=step, backend=backend, progress=bar.update)
    columns = (getattr(found, name).tolist() for name in _COLUMNS)
    rows = [dict(zip(_COLUMNS, row, strict=True)) for row in zip(*columns, strict=True)]
    emit({"file": str(file), "rows": rows, "t0": found.t0, "w0": found.w0}, as_json, _describe, world)


def _describe(document: dict[str, Any]) -> str:
    """A table that plotting programs read, with the header, t0 and w0 as comments."""
    header, *lines = tabulate(document["rows"], "keys", "plain", floatfmt=".12f").splitlines()
    lines.insert(0, "#" + header[1:])
    for name in ("t0", "w0"):
        lines.append(
            f"# {name} is not reached" if document[name] is None else f"# {name} = {document[name]:.6f}"
        )
    return "\n".join(lines)
