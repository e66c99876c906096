"""lqcd-solve"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
from solvers.cg.options import CG, PRECISIONS, UPDATES, recurrences

from lqcd._version import __version__
from lqcd.cli.common import (
    BAD_ANSWER,
    SETTINGS,
    emit,
    json_option,
    printable,
    progress_bar,
    run_command,
    warn,
)
from lqcd.device import BACKENDS
from lqcd.device.transport import TRANSPORTS
from lqcd.errors import InputError
from lqcd.files import require_writable
from lqcd.geometry.lattice import show
from lqcd.geometry.world import World
from lqcd.problems.problem import Problem
from lqcd.problems.run import check_output, run
from lqcd.problems.sizing import dry_run
from lqcd.records import add_record, read_record
from lqcd.solving.solve import SYSTEMS
from solvers.cg.run import Progress
from solvers.result import ADVICE

EXAMPLES = """\b
Examples:
  lqcd-solve --pipeline 0
  lqcd-solve --gauge conf.lime --kappa 0.1385 --csw 1.74 --mu 0.004 --output x.npy
  lqcd-solve --mubar 0.088 --epsbar 0.086 --shifts 1e-5,1e-4,1e-3 --json
  lqcd-solve --source point --output propagator.lime
  lqcd-solve --replay old.json --pipeline 1 --record history
  mpiexec -n 4 lqcd-solve --gauge conf.lime --kappa 0.1385 --grid 1x1x2x2

Exit codes: 0 converged, 1 not converged, 2 bad input or set-up."""


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")] if text.strip() else []
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers with commas between them") from None


@click.command("lqcd-solve", context_settings=SETTINGS, epilog=EXAMPLES)
@click.option(
    "--gauge", metavar="FILE", help="Gauge field. Without it, a built-in 8x8x8x16 problem is solved."
)
@click.option("--tile", type=int, help="Repeat the field this many times in each direction.")
@click.option("--kappa", type=float, help="Hopping parameter; required with --gauge.")
@click.option("--csw", type=float, help="Clover coefficient.")
@click.option("--mu", type=float, help="Twisted mass a mu.")
@click.option("--two-kappa-mu", type=float, help="Twisted mass as 2 kappa a mu.")
@click.option("--rho", type=float, help="Added to 2 kappa a mu on the odd sites of Qp and Qm.")
@click.option("--theta-t", type=float, help="Boundary phase in time, over pi.  [default: 1, antiperiodic]")
@click.option("--mubar", type=float, help="Select the doublet, with this a mubar.")
@click.option("--two-kappa-mubar", type=float, help="The same as 2 kappa a mubar.")
@click.option("--epsbar", type=float, help="Select the doublet, with this a epsbar.")
@click.option("--two-kappa-epsbar", type=float, help="The same as 2 kappa a epsbar.")
@click.option("--stilde-max", type=float, help="The doublet's Q Q^dagger is divided by this.  [default: 1]")
@click.option(
    "--system", type=click.Choice(SYSTEMS), help="The odd-site normal system, or M x = b.  [default: qpqm]"
)
@click.option(
    "--source",
    metavar="noise|point|FILE.npy",
    help="point solves every component at the origin.  [default: noise]",
)
@click.option("--seed", type=int, help="Of the noise.  [default: 0]")
@click.option(
    "--shifts",
    metavar="A,B,...",
    callback=_numbers,
    help="Solve (A + shift) x = b for each, by multi-shift CG.",
)
@click.option("--precision", type=click.Choice(list(PRECISIONS)), help=f"[default: {CG.precision}]")
@click.option(
    "--pipeline",
    type=int,
    help=f"0 for classic CG; above 0, one reduction per iteration.  [default: {CG.pipeline}]",
)
@click.option(
    "--recurrence", type=click.Choice(list(recurrences())), help="Of pipelined CG.  [default: stable]"
)
@click.option(
    "--updates",
    type=click.Choice(UPDATES),
    help=f"When to recompute the residual in double.  [default: {CG.updates}]",
)
@click.option("--delta", type=float, help="Recompute it once it has dropped by this factor.  [default: 0.1]")
@click.option("--tol", type=float, help=f"On the true relative residual, not squared.  [default: {CG.tol}]")
@click.option(
    "--maxiter", type=int, help=f"For a solve, a multi-shift pass or a refinement.  [default: {CG.maxiter}]"
)
@click.option("--backend", type=click.Choice(BACKENDS), help="[default: auto]")
@click.option("--grid", metavar="XxYxZxT", help="MPI ranks along each direction.  [default: least surface]")
@click.option(
    "--transport", type=click.Choice(TRANSPORTS), help="How halos travel between GPUs.  [default: auto]"
)
@click.option("--output", type=Path, metavar="FILE", help="Write a converged solution, as .npy or .lime.")
@click.option("--record", "history", type=Path, metavar="DIR", help="Add the record to this folder.")
@click.option(
    "--replay", type=Path, metavar="RECORD", help="Run a record's inputs again; other flags override them."
)
@click.option(
    "--dry-run", "sizing_only", is_flag=True, help="Print the resolved inputs and the memory per rank."
)
@json_option
@click.version_option(__version__)
@click.pass_obj
def cli(
    world: World,
    /,
    output: Path | None,
    history: Path | None,
    replay: Path | None,
    sizing_only: bool,
    as_json: bool,
    **given: Any,
) -> int:
    """Solve a Wilson twisted-clover system by conjugate gradients, on a GPU if there is one."""
    problem = Problem.resolve(given, None if replay is None else read_record(replay)["inputs"])
    if output is not None:
        check_output(problem, output)
    if sizing_only:
        emit(dry_run(problem, world.size), as_json, _describe_size, world)
        return 0
    if history is not None:
        _require_folder(history)
    with _progress(problem.tol, world) as progress:
        done = run(problem, world, progress)
    emit(done.record, as_json, _describe, world)
    if history is not None and world.is_root:
        click.echo(f"recorded in {printable(str(add_record(history, done.record)))}", err=True)
    if not done.solution.converged:
        unwritten = "" if output is None else f"; {output} was not written"
        warn(f"not converged: {ADVICE[done.solution.stop_reason]}{unwritten}", world)
        return BAD_ANSWER
    if output is not None:
        done.save_solution(output)
    return 0


def _require_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--record needs a folder, and {folder} is a file")
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder / "record.json")


@contextmanager
def _progress(tol: float, world: World) -> Iterator[Progress | None]:
    """The bar counts the decades that the residual has fallen."""
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    with progress_bar(world, total=-math.log10(tol), desc="preparing", bar_format=layout, miniters=0) as bar:

        def show_progress(iterations: int, residual: float) -> None:
            bar.set_description_str(f"iteration {iterations}, residual {residual:.1e}", refresh=False)
            bar.update(-math.log10(max(tol, min(1.0, residual))) - bar.n)

        yield None if bar.disable else show_progress


def _settings(inputs: dict[str, Any], *names: str) -> str:
    return ", ".join(f"{name} {inputs[name]}" for name in names if inputs[name] is not None)


def _describe_inputs(inputs: dict[str, Any], dims: list[int]) -> list[str]:
    masses = ("two_kappa_mu", "rho", "two_kappa_mubar", "two_kappa_epsbar", "stilde_max")
    rounded = {name: f"{value:.10g}" if isinstance(value, float) else value for name, value in inputs.items()}
    return [
        f"lattice    {show(dims)}, from {inputs['gauge'] or 'the built-in field'}",
        f"operator   {_settings(rounded, 'kappa', 'csw', *masses, 'theta_t')}",
        f"problem    {_settings(inputs, 'system', 'source', 'seed', 'shifts')}",
        f"solver     {_settings(inputs, *(option.name for option in fields(CG)))}",
        f"machine    {_settings(inputs, 'backend', 'grid', 'transport')}",
    ]


def _describe_size(size: dict[str, Any]) -> str:
    lines = _describe_inputs(size["inputs"], size["lattice"])
    lines += [
        f"ranks      {size['ranks']}, each with {show(size['local_lattice'])} sites",
        f"memory     {size['device_bytes_per_rank'] / 1e9:.3f} GB per rank for the solver on its "
        f"{size['inputs']['backend'].upper()}",
        f"           {size['host_bytes_per_rank'] / 1e9:.3f} GB per rank for the arrays on the host",
    ]
    return printable("\n".join(lines))


def _describe(record: dict[str, Any]) -> str:
    lines = _describe_inputs(record["inputs"], record["lattice"])
    lines[-1] += f" ({record['environment']['device']})"
    for shift in record["shifts"] or ():
        lines.append(
            f"shift {shift['shift']:<10g} {shift['stop_reason']}: "
            f"{shift['iterations']} + {shift['refinement_iterations']} iterations "
            f"({', then '.join(shift['precisions'])}), true residual {shift['true_residual']:.2e}"
        )
    lines += [
        f"C({t})".ljust(11) + f"{value:.10e}" for t, value in enumerate(record["pion_correlator"] or ())
    ]
    verdict = "converged" if record["converged"] else f"NOT converged ({record['stop_reason']})"
    lines += [
        f"{verdict} after {record['iterations']} iterations, true residual {record['true_residual']:.2e}",
        f"{record['seconds']:.3f} s to solve, and {record['setup_seconds']:.1f} s to set up",
    ]
    return printable("\n".join(lines))


def main() -> None:
    run_command(cli)


if __name__ == "__main__":
    main()
