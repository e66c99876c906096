"""lqcd-cluster"""

from operator import itemgetter
from pathlib import Path
from typing import Any

import click
from tabulate import tabulate

from lqcd.bench.cluster import TILE, survey
from lqcd.cli.common import (
    BAD_ANSWER,
    SETTINGS,
    emit,
    force_option,
    json_option,
    labelled,
    progress_bar,
    run_command,
)
from lqcd.device import BACKENDS, choose_backend
from lqcd.errors import InputError
from lqcd.fields.domain import GAUGE_SITE_BYTES
from lqcd.files import strict_json, write_text
from lqcd.geometry.lattice import Lattice, parse_extents, show
from lqcd.geometry.world import World
from lqcd.io.outputs import Output, check_outputs, json_with_keys
from lqcd.wilson.room import require_memory

EXAMPLES = """\b
Examples:
  mpiexec -n 8 lqcd-cluster --save cluster.json
  srun lqcd-cluster --block 48x48x48x48"""

_SAVED_RESULT = json_with_keys("a result of lqcd-cluster", "format", "transports")
_TIMING = itemgetter("microseconds_per_iteration", "efficiency")
_BLOCKS = {"gpu": "32x32x32x32", "cpu": show(TILE)}
_SITE_BYTES = 6 * GAUGE_SITE_BYTES  # roughly what a field, an operator and a solve take


@click.command("lqcd-cluster", context_settings=SETTINGS, epilog=EXAMPLES)
@click.option("--backend", type=click.Choice(BACKENDS), default="auto", show_default=True)
@click.option(
    "--block",
    metavar="XxYxZxT",
    help="Each rank's lattice in weak scaling, and the whole in strong scaling. "
    "[default: {gpu} on GPUs, {cpu} on CPUs]".format_map(_BLOCKS),
)
@click.option("--save", type=Path, metavar="FILE", help="Save the results, which the scaling model can read.")
@force_option
@json_option
@click.pass_obj
def cli(
    world: World, /, backend: str, block: str | None, save: Path | None, force: bool, as_json: bool
) -> int:
    """Check every transport against one rank's solution, and measure the network and the scaling of CG."""
    if world.size == 1:
        raise InputError("lqcd-cluster needs several ranks: start it with mpiexec or srun")
    check_outputs([Output("--save", save, _SAVED_RESULT)], [], force, world)
    chosen = choose_backend(backend, world)
    extents = parse_extents(block or _BLOCKS[chosen.name], "--block")
    if any(extent % tile for extent, tile in zip(extents, TILE, strict=True)):
        raise InputError(f"--block must be a multiple of the built-in field, {show(TILE)}")
    require_memory(_SITE_BYTES * Lattice(extents).volume, Lattice(extents, world=world), chosen)
    with progress_bar(world, total=4, initial=-1) as bar:

        def starting(part: str) -> None:
            bar.update()
            bar.set_description(part)

        result = survey(world, chosen, extents, starting)
    emit(result, as_json, _describe, world)
    if save is not None and world.is_root:
        write_text(save, strict_json(result))
    return BAD_ANSWER if any(each["verdict"] == "wrong" for each in result["transports"]) else 0


def _describe(result: dict[str, Any]) -> str:
    findings = []
    for each in result["transports"]:
        detail = each.get("problem") or f"{each['distance']:.1e} from one rank's solution"
        findings.append((each["name"], f"{each['verdict']}: {detail}"))
    figures = "{latency_microseconds:.1f} us, {gigabytes_per_second:.1f} GB/s, by {transport}"
    links = [name for name in ("within_node", "between_nodes") if result[name]]
    findings += [(name.replace("_", " "), figures.format_map(result[name])) for name in links]
    scaling = [
        (kind, row["ranks"], show(row["lattice"]), show(row["grid"]), *_TIMING(row))
        for kind in ("weak", "strong")
        for row in result[kind]
    ]
    headers = ("scaling", "ranks", "lattice", "grid", "us/iter", "efficiency")
    table = tabulate(scaling, headers, "plain", floatfmt=("", "", "", "", ".1f", ".0%"))
    return "\n".join(
        ["{ranks} ranks on {device}".format_map(result["environment"]), labelled(findings), table]
    )


def main() -> None:
    run_command(cli)


if __name__ == "__main__":
    main()
