"""lqcd-invert"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from lqcd._version import __version__
from lqcd.cli.common import BAD_ANSWER, SETTINGS, emit, json_option, labelled, printable, run_command, warn
from lqcd.cli.operator_flags import machine_flags
from lqcd.geometry.lattice import Lattice, parse_extents
from lqcd.geometry.world import World
from lqcd.invert.reader import read_job
from lqcd.invert.run import Options, run_job
from lqcd.tmlqcd.syntax import read_input

EXAMPLES = """\b
Examples:
  lqcd-invert invert.input
  lqcd-invert invert.input --out propagators      (after a kill, the same command goes on)
  lqcd-invert offline_measurement.input --measure-only
  mpiexec -n 4 lqcd-invert invert.input --grid 1x1x2x2

Exit codes: 0 done, 1 a solve failed, 2 bad input or set-up."""


@click.command("lqcd-invert", context_settings=SETTINGS, epilog=EXAMPLES)
@click.argument("input_path", metavar="INPUT", type=Path)
@click.option(
    "--out",
    type=Path,
    default=Path(),
    metavar="DIR",
    help="The folder to write into.  [default: the working one]",
)
@click.option(
    "--measure-only",
    is_flag=True,
    help="Make the measurements and no propagator, as offline_measurement does.",
)
@click.option(
    "--keep-solver", is_flag=True, help="Use the input's Solver, even where multigrid would be faster."
)
@machine_flags
@click.option(
    "--force", is_flag=True, help="Replace files that come from another program, input or gauge field."
)
@json_option
@click.version_option(__version__)
@click.pass_obj
def cli(
    world: World,
    input_path: Path,
    out: Path,
    measure_only: bool,
    keep_solver: bool,
    backend: str | None,
    grid: str | None,
    transport: str | None,
    force: bool,
    as_json: bool,
) -> int:
    """Compute propagators and measurements from a tmLQCD input file, on a GPU if there is one."""
    extents = None if grid is None else parse_extents(grid, "--grid")
    job = read_job(read_input(input_path), measure_only, lambda dims: Lattice.split(dims, world, extents))

    def tell(line: str) -> None:
        if world.is_root:
            click.echo(printable(line), err=True)

    options = Options(
        out, force, keep_solver, backend or "auto", transport or "auto", tell, lambda text: warn(text, world)
    )
    reports = run_job(job, options)
    failures = [message for report in reports for message in report.failures]
    emit({"fields": [*map(asdict, reports)], "failures": failures}, as_json, _describe, world)
    for message in failures:
        tell(f"error: {message}")
    return BAD_ANSWER if failures else 0


def _describe(summary: dict[str, Any]) -> str:
    def count(key: str) -> int:
        return sum(len(field[key]) for field in summary["fields"])

    written, kept = (
        {path for field in summary["fields"] for path in field[key]} for key in ("written", "kept")
    )
    rows = {
        "gauge fields": len(summary["fields"]),
        "solves": count("solves"),
        "files written": len(written),
        "files finished before": len(kept - written),
        "failures": count("failures"),
        "seconds": f"{sum(field['seconds'] for field in summary['fields']):.1f}",
    }
    return labelled((name, str(value)) for name, value in rows.items())


def main() -> None:
    run_command(cli)


if __name__ == "__main__":
    main()
