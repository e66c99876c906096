"""lqcd-spectrum"""

from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from lqcd._version import __version__
from lqcd.cli.common import (
    BAD_ANSWER,
    SETTINGS,
    emit,
    force_option,
    json_option,
    progress_bar,
    run_command,
    warn,
)
from lqcd.cli.operator_flags import machine_flags, operator_flags
from lqcd.errors import InputError
from lqcd.geometry.world import World
from lqcd.io.outputs import SPINOR_ARRAY, Output, check_outputs
from lqcd.problems.problem import Problem
from lqcd.problems.spectrum import Spectrum

EXAMPLES = """\b
Examples:
  lqcd-spectrum --count 4
  lqcd-spectrum --gauge conf.lime --kappa 0.1385 --csw 1.74 --mu 0.004 --count 32 --output modes.npy

Exit codes: 0 converged, 1 not converged, 2 bad input or set-up."""


@click.command("lqcd-spectrum", context_settings=SETTINGS, epilog=EXAMPLES)
@operator_flags
@click.option(
    "--count", type=click.IntRange(1, 4096), default=8, show_default=True, help="Eigenpairs to find."
)
@click.option(
    "--tol", type=float, default=1e-10, show_default=True, help="The largest |A v - lambda v|, for unit v."
)
@machine_flags
@click.option(
    "--output", type=Path, metavar="FILE.npy", help="Write the eigenvectors, as a stack of spinors."
)
@force_option
@json_option
@click.version_option(__version__)
@click.pass_obj
def cli(world: World, /, count: int, output: Path | None, force: bool, as_json: bool, **given: Any) -> int:
    """Find the lowest eigenpairs of Q Q^dagger on the odd sites, and its largest eigenvalue."""
    problem = Problem.resolve(given)
    if output is not None and output.suffix.lower() != ".npy":
        raise InputError(f"--output must end in .npy, not {output.name!r}")
    check_outputs([Output("--output", output, SPINOR_ARRAY)], problem.input_files, force, world)
    with progress_bar(world, total=count, desc="eigenpairs") as bar:
        spectrum = Spectrum(problem, count, world, lambda _, done: bar.update(round(done * count) - bar.n))
    emit(spectrum.document(), as_json, _describe, world)
    if not spectrum.pairs.converged:
        unwritten = "" if output is None else f"; {output} was not written"
        warn(f"not converged: the residuals stopped falling; loosen --tol{unwritten}", world)
        return BAD_ANSWER
    if output is not None:
        spectrum.save_vectors(output)
    return 0


def _describe(document: dict[str, Any]) -> str:
    columns = {"eigenvalue": document["eigenvalues"], "residual": document["residuals"]}
    table = tabulate(columns, "keys", "plain", floatfmt=("", ".10e", ".1e"), showindex=True)
    return f"{table}\nlargest {document['largest']:.8g}, condition number {document['condition_number']:.6g}"


def main() -> None:
    run_command(cli)


if __name__ == "__main__":
    main()
