"""lqcd-solve"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from lqcd._version import __version__
from lqcd.cli.common import (
    BAD_ANSWER,
    SETTINGS,
    emit,
    force_option,
    json_option,
    printable,
    progress_bar,
    run_command,
    warn,
)
from lqcd.cli.operator_flags import list_of, machine_flags, operator_flags
from lqcd.cli.scan_flags import Case, scanned_cases
from lqcd.cli.solve_text import describe_record, describe_scan, describe_size, describe_sizes
from lqcd.errors import InputError
from lqcd.geometry.world import World
from lqcd.io.outputs import MULTIGRID_SETUP, Output, check_outputs, plot_output
from lqcd.multigrid.solver import Multigrid
from lqcd.problems.plot import plot_residuals
from lqcd.problems.problem import Problem
from lqcd.problems.run import run, solution_kind
from lqcd.problems.scan import scan
from lqcd.problems.settings import OPTION_PREFIX
from lqcd.problems.sizing import dry_run
from lqcd.records import add_record, make_history_folder, read_record
from lqcd.solving.even_odd import SYSTEMS
from lqcd.solving.preparing import METHODS
from solvers.cg.options import UPDATES
from solvers.cg.solver import CG
from solvers.result import advice_after
from solvers.solver import Progress, SetupProgress
from solvers.spaces import PRECISIONS

_MANY_CG_ITERATIONS = 3000

EXAMPLES = """\b
Examples:
  lqcd-solve --pipeline 0
  lqcd-solve --gauge conf.lime --kappa 0.1385 --csw 1.74 --mu 0.004 --output x.npy
  lqcd-solve --mubar 0.088 --epsbar 0.086 --shifts 1e-5,1e-4,1e-3 --json
  lqcd-solve --source point --output propagator.lime
  lqcd-solve --solver mg --system full --mu 0.0005,0.004 --set vectors=16
  lqcd-solve --solver gcr --set preconditioner=mr --set preconditioner.steps=4
  lqcd-solve --scan solver=cg,bicgstab,mg --scan mu=0.05,0.01 --plot scan.png
  lqcd-solve --replay old.json --pipeline 1 --record history
  mpiexec -n 4 lqcd-solve --gauge conf.lime --kappa 0.1385 --grid 1x1x2x2

Exit codes: 0 converged, 1 not converged, 2 bad input or set-up."""


def _solver_options(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    pairs = [[part.strip() for part in text.split("=", 1)] for text in texts]
    for text, pair in zip(texts, pairs, strict=True):
        if len(pair) < 2 or not all(pair):
            raise click.BadParameter(f"{text!r} is not KEY=VALUE")
    return {OPTION_PREFIX + key: value for key, value in pairs}


@click.command("lqcd-solve", context_settings=SETTINGS, epilog=EXAMPLES)
@operator_flags
@click.option(
    "--system", type=click.Choice(SYSTEMS), help="The odd-site normal system, or M x = b.  [default: qpqm]"
)
@click.option(
    "--source",
    metavar="noise|point|z2|z4|FILE",
    help="point solves every component at one site, and z2 and z4 are noise on one time slice. "
    "A .npy or LIME file may hold a stack.  [default: noise]",
)
@click.option(
    "--source-site",
    metavar="X,Y,Z,T",
    callback=list_of(int),
    help="The site of a point source.  [default: 0,0,0,0]",
)
@click.option("--source-time", type=int, help="The time slice of z2 and z4 noise.  [default: 0]")
@click.option("--smear-steps", type=int, help="Steps of Gaussian smearing on the source.  [default: 0]")
@click.option("--smear-alpha", type=float, help="The weight of each neighbour in such a step.")
@click.option("--ape-steps", type=int, help="Steps of APE smearing on the links that it uses.  [default: 0]")
@click.option("--ape-alpha", type=float, help="The weight of each staple in such a step.")
@click.option("--seed", type=int, help="The seed of the noise.  [default: 0]")
@click.option(
    "--shifts",
    metavar="A,B,...",
    callback=list_of(float),
    help="Solve (A + shift) x = b for each, by multi-shift CG.",
)
@click.option("--guess", metavar="FILE", help="Start from this solution, .npy or .lime.")
@click.option(
    "--solver",
    metavar="NAME",
    help=f"{', '.join(METHODS.built_in)}, an installed plug-in, or FILE.py:NAME.  [default: cg]",
)
@click.option(
    "--set",
    "options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_solver_options,
    help="An option of the solver; --dry-run lists them. A nested solver's is NAME.KEY.",
)
@click.option(
    "--precision",
    type=click.Choice(list(PRECISIONS)),
    help=f"The precision of the iterations.  [default for cg: {CG.precision}]",
)
@click.option(
    "--pipeline",
    type=int,
    help=f"0 for classic CG; above 0, one reduction per iteration.  [default: {CG.pipeline}]",
)
@click.option(
    "--recurrence",
    metavar="NAME",
    help="The recurrence of pipelined CG: stable, meurant, overlap or FILE.py.  [default: stable]",
)
@click.option(
    "--updates",
    type=click.Choice(UPDATES),
    help=f"When to recompute the residual in double.  [default: {CG.updates}]",
)
@click.option("--delta", type=float, help="Recompute it once it has dropped by this factor.  [default: 0.1]")
@click.option(
    "--tol", type=float, help=f"The true relative residual to reach, not squared.  [default: {CG.tol}]"
)
@click.option(
    "--maxiter",
    type=int,
    help=f"The most iterations of a solve, a multi-shift pass or a refinement.  [default: {CG.maxiter}]",
)
@machine_flags
@click.option("--output", type=Path, metavar="FILE", help="Write a converged solution, as .npy or .lime.")
@click.option("--save-setup", type=Path, metavar="FILE", help="Write the set-up of mg, for --set load=FILE.")
@click.option(
    "--scan",
    "scanned",
    metavar="KEY=A,B,...",
    multiple=True,
    help="Solve for each value of a flag or of a solver's option. Repeat it for every combination.",
)
@click.option(
    "--plot", type=Path, metavar="FILE", help="Draw the residual against the work, as .png, .svg or .pdf."
)
@force_option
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
    options: dict[str, str],
    save_setup: Path | None,
    scanned: tuple[str, ...],
    plot: Path | None,
    force: bool,
    history: Path | None,
    replay: Path | None,
    sizing_only: bool,
    as_json: bool,
    **given: Any,
) -> int:
    """Solve a Wilson twisted-clover system, on a GPU if there is one."""
    recorded, given = None if replay is None else read_record(replay)["inputs"], given | options
    cases = scanned_cases(click.get_current_context(), scanned, given)
    problems = {case.label: _resolved(case, given, recorded) for case in cases}
    problem = problems[cases[0].label]
    if scanned and (output or save_setup):
        raise InputError(f"{'--output' if output else '--save-setup'} applies to one solve, not to a --scan")
    if save_setup is not None and problem.solver != "mg":
        raise InputError("--save-setup applies only to --solver mg")
    outputs = [] if output is None else [Output("--output", output, solution_kind(problem, output))]
    outputs += [Output("--save-setup", save_setup, MULTIGRID_SETUP), plot_output(plot)]
    if history is not None and not sizing_only:
        make_history_folder(history)
    reads = {file for each in problems.values() for file in each.input_files}
    check_outputs(outputs, [*sorted(reads), replay], force, world)
    if sizing_only:
        if scanned:
            sizes = [{"label": label} | dry_run(each, world.size) for label, each in problems.items()]
            emit({"cases": sizes}, as_json, describe_sizes, world)
        else:
            emit(dry_run(problem, world.size), as_json, describe_size, world)
        return 0
    if scanned:
        return _scan(problems, history, plot, as_json, world)
    return _solve(problem, output, save_setup, history, plot, as_json, world)


def _resolved(case: Case, given: dict[str, Any], recorded: dict[str, Any] | None) -> Problem:
    try:
        return Problem.resolve(given | case.settings, recorded)
    except InputError as error:
        raise InputError(f"with {case.label}: {error}" if case.label else str(error)) from None


def _scan(
    problems: dict[str, Problem], history: Path | None, plot: Path | None, as_json: bool, world: World
) -> int:
    records: dict[str, dict[str, Any]] = {label: {} for label in problems}
    with _progress(min(each.tol for each in problems.values()), world) as progress:
        for place, record in scan(list(problems.values()), world, *progress):
            label = list(problems)[place]
            records[label] = {"label": label} | record
            if history is not None and world.is_root and "error" not in record:
                add_record(history, records[label])
    if all("error" in record for record in records.values()):
        raise InputError("with {label}: {error}".format_map(next(iter(records.values()))))
    emit({"cases": list(records.values())}, as_json, describe_scan, world)
    for label, record in records.items():
        _print_notes([f"with {label}: {note}" for note in record["notes"]], world)
        if not record["converged"]:
            cause = record.get("error") or advice_after(record["stop_reason"], record["true_residual"])
            warn(f"with {label}: {cause}", world)
    if plot is not None and world.is_root:
        plot_residuals(records, plot)
    return 0 if all(record["converged"] for record in records.values()) else BAD_ANSWER


def _solve(
    problem: Problem,
    output: Path | None,
    save_setup: Path | None,
    history: Path | None,
    plot: Path | None,
    as_json: bool,
    world: World,
) -> int:
    with _progress(problem.tol, world) as progress:
        done = run(problem, world, *progress)
    emit(done.record, as_json, describe_record, world)
    if history is not None and world.is_root:
        click.echo(f"recorded in {printable(str(add_record(history, done.record)))}", err=True)
    if save_setup is not None and isinstance(done.method, Multigrid):
        done.method.save(save_setup)
    notes, longest = list(done.record["notes"]), max(solution.longest for solution in done.solutions)
    if problem.solver == "cg" and longest >= _MANY_CG_ITERATIONS:
        notes.append(f"CG took {longest} iterations; --solver mg is likely to be faster")
    _print_notes(notes, world)
    if not done.record["converged"]:
        unwritten = "" if output is None else f"; {output} was not written"
        advice = advice_after(done.record["stop_reason"], done.record["true_residual"])
        warn(f"not converged: {advice}{unwritten}", world)
    elif output is not None:
        done.save_solution(output)
    if plot is not None and world.is_root:
        plot_residuals({f"solver={Path(problem.solver).name}": done.record}, plot)
    return 0 if done.record["converged"] else BAD_ANSWER


def _print_notes(notes: list[str], world: World) -> None:
    for note in notes if world.is_root else ():
        click.echo(f"note: {printable(note)}", err=True)


@contextmanager
def _progress(tol: float, world: World) -> Iterator[tuple[Progress | None, SetupProgress]]:
    """The bar counts the decades that the residual has fallen."""
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    with progress_bar(world, total=-math.log10(tol), desc="preparing", bar_format=layout, miniters=0) as bar:

        def show_progress(iterations: int, residual: float) -> None:
            bar.set_description_str(f"iteration {iterations}, residual {residual:.1e}", refresh=False)
            bar.update(-math.log10(max(tol, min(1.0, residual))) - bar.n)

        def show_setup(activity: str, done: float) -> None:
            bar.set_description_str(activity, refresh=False)
            bar.update(-math.log10(tol) * done - bar.n)

        yield None if bar.disable else show_progress, show_setup


def main() -> None:
    run_command(cli)


if __name__ == "__main__":
    main()
