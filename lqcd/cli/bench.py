"""lqcd-bench"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from lqcd.bench.cases import BUILT_IN_CASE, HEADLINE, PHYSICAL_CASES, SWEEP, Case, variants
from lqcd.bench.measure import describe_run, run_cases
from lqcd.bench.physical import thermalised, time_multigrid
from lqcd.bench.results import compare_runs, plot_run, read_run
from lqcd.cli.common import (
    BAD_ANSWER,
    SETTINGS,
    emit,
    force_option,
    json_option,
    printable,
    progress_bar,
    run_command,
)
from lqcd.device import BACKENDS, choose_backend
from lqcd.device.backend import Backend
from lqcd.errors import InputError
from lqcd.files import strict_json, write_text
from lqcd.geometry.lattice import show
from lqcd.geometry.world import World
from lqcd.io import load_gauge
from lqcd.io.outputs import Output, check_outputs, json_with_keys, plot_output
from lqcd.problems.problem import BUILT_IN_GAUGE

EXAMPLES = """\b
Examples:
  lqcd-bench
  lqcd-bench --sweep --save before.json --plot before.png
  lqcd-bench --physical
  lqcd-bench --variants --only 'pipeline'
  lqcd-bench --compare before.json after.json"""

_SAVED_RUN = json_with_keys("a saved benchmark run", "format", "results")
_COLUMNS = {  # the key of a result, and its heading and format
    "name": ("problem", ""),
    "iterations": ("iterations", ""),
    "seconds": ("seconds", ".4f"),
    "microseconds_per_iteration": ("us/iter", ".1f"),
    "nanoseconds_per_site_iteration": ("ns/site", ".3f"),
    "gigabytes_per_second": ("GB/s", ".0f"),
    "remark": ("baseline", ""),
}


@click.command("lqcd-bench", context_settings=SETTINGS, epilog=EXAMPLES)
@click.option("--backend", type=click.Choice(BACKENDS), help="Where the kernels run.  [default: auto]")
@click.option("--sweep", is_flag=True, help="Add the light problem at each size, up to 48^3x96 on a GPU.")
@click.option(
    "--variants", "varied", is_flag=True, help="Add other precisions, recurrences, halos and 12 sources."
)
@click.option(
    "--physical",
    is_flag=True,
    help="Time multigrid instead: on a GPU, on the smooth, the rough and the large field, which it makes.",
)
@click.option("--gauge", type=Path, metavar="FILE", help="With --physical, another field at beta = 6.0.")
@click.option(
    "--seed", type=click.IntRange(0), help="With --physical, of the fields that it makes.  [default: 1]"
)
@click.option("--only", metavar="TEXT", help="Run only the problems whose name contains this.")
@click.option("--save", type=Path, metavar="FILE", help="Save the results as JSON.")
@click.option("--plot", type=Path, metavar="FILE", help="Draw the results as .png, .svg or .pdf.")
@force_option
@click.option(
    "--compare", nargs=2, type=Path, metavar="OLD NEW", help="Run nothing; print two saved runs as ratios."
)
@json_option
@click.pass_obj
def cli(world: World, /, compare: tuple[Path, Path] | None, as_json: bool, **options: Any) -> int:
    """Time the solver: beside QUDA's figures on a GPU, and beside SciPy in the same run on a CPU."""
    if world.size > 1:
        raise InputError("lqcd-bench runs on one rank; time several with lqcd-solve --tile")
    if compare is None:
        return _measure(as_json, **options)
    if any(options.values()):
        raise InputError("--compare runs nothing, so it takes no other option but --json")
    emit(compare_runs(*map(read_run, compare)), as_json, _describe_ratios)
    return 0


def _measure(
    as_json: bool,
    backend: str | None,
    sweep: bool,
    varied: bool,
    physical: bool,
    gauge: Path | None,
    seed: int | None,
    only: str | None,
    save: Path | None,
    plot: Path | None,
    force: bool,
) -> int:
    outputs = [Output("--save", save, _SAVED_RUN), plot_output(plot)]
    check_outputs(outputs, [gauge, BUILT_IN_GAUGE], force)
    chosen = choose_backend(backend or "auto")
    if physical:
        if sweep or varied:
            raise InputError("--sweep and --variants add problems of CG, and --physical has none")
        results = _multigrid(chosen, gauge, seed, only)
    elif gauge is not None or seed is not None:
        raise InputError("--gauge and --seed apply only to --physical")
    else:
        results = _cg(chosen, sweep, varied, only)
    run = describe_run(results, chosen)
    emit(run, as_json, _describe)
    if save is not None:
        write_text(save, strict_json(run))
    if plot is not None:
        plot_run(run, plot)
    # The variants are there to show where a recurrence fails, too.
    required = {case.name for case in HEADLINE[chosen.name] + SWEEP[chosen.name]}
    return (
        BAD_ANSWER
        if any(not r["converged"] and (physical or r["name"] in required) for r in run["results"])
        else 0
    )


def _cg(chosen: Backend, sweep: bool, varied: bool, only: str | None) -> list[dict[str, Any]]:
    wanted = (
        HEADLINE[chosen.name]
        + SWEEP[chosen.name] * sweep
        + variants(3 if chosen.name == "gpu" else 1) * varied
    )
    cases: dict[str, Case] = {}
    for case in sorted(wanted, key=lambda case: case.tile):
        if (only or "") in case.name:
            cases.setdefault(case.name, case)
    if not cases:
        raise InputError(f"no problem's name contains {only!r}")
    with progress_bar(total=len(cases), initial=-1) as bar:

        def starting(case: Case) -> None:
            bar.update()
            bar.set_description(case.name)

        return run_cases(list(cases.values()), chosen, starting)


def _multigrid(
    chosen: Backend, gauge: Path | None, seed: int | None, only: str | None
) -> list[dict[str, Any]]:
    if gauge is not None or chosen.name == "cpu":
        if only or seed is not None:
            raise InputError("--only and --seed apply to the fields that --physical makes on a GPU")
        case = BUILT_IN_CASE if gauge is None else replace(PHYSICAL_CASES[0], name="given", quda=None)
        return list(time_multigrid(case, load_gauge(gauge or BUILT_IN_GAUGE), chosen))
    if not (cases := [case for case in PHYSICAL_CASES if (only or "") in case.name]):
        raise InputError(f"no field's name contains {only!r}; they are smooth, rough and large")
    results: list[dict[str, Any]] = []
    for case in cases:
        with progress_bar(total=case.sweeps, desc=f"sweeps of the {case.name} field") as bar:
            field = thermalised(case, 1 if seed is None else seed, chosen, bar.update)
        results += time_multigrid(case, field, chosen)
    return results


def _describe(run: dict[str, Any]) -> str:
    rows = []
    for result in run["results"]:
        remark = "" if result["converged"] else f"NOT converged ({result['stop_reason']})"
        if speedup := result["speedup"]:
            remark = "{name} {iterations} in {seconds:.3g} s: {:.2f}x".format(speedup, **result["baseline"])
        rows.append(result | {"remark": remark})
        for number, level in enumerate(result.get("levels", ())):
            name = f"- level {number}, {show(level['lattice'])}"
            rows.append(level | {"name": name, "iterations": level["applications"]})
        if "setup_seconds" in result:
            memory = f", {size:.1f} GB on the device" if (size := result["device_gigabytes"]) else ""
            rows.append({"name": f"- set-up{memory}", "seconds": result["setup_seconds"]})
            rows.append({"name": "- new coarse operators", "seconds": result["refresh_seconds"]})
    headers, formats = zip(*_COLUMNS.values(), strict=True)
    table = tabulate([[*map(row.get, _COLUMNS)] for row in rows], headers, "plain", floatfmt=formats)
    lines = [run["environment"]["device"], table]
    if run["quda"]:
        lines += [
            f"A device copy runs at {run['copy_gigabytes_per_second']:.0f} GB/s.",
            f"Baseline: {run['quda']}.",
        ]
    return "\n".join(lines)


def _describe_ratios(comparison: dict[str, Any]) -> str:
    headers = {key: heading for key, (heading, _) in _COLUMNS.items()} | {"name": "new / old"}
    lines = [tabulate(comparison["ratios"], headers, "plain", floatfmt=".3f")]
    lines += [f"in one run only: {name}" for name in comparison["unmatched"]]
    if len(set(comparison["devices"])) > 1:
        lines.append("the devices differ: {} and {}".format(*comparison["devices"]))
    return printable("\n".join(lines))


def main() -> None:
    run_command(cli)


if __name__ == "__main__":
    main()
