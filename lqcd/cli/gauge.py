"""lqcd-gauge: inspect, convert, generate and smear gauge files."""

from pathlib import Path
from typing import Any

import click

from lqcd.cli.common import (
    SETTINGS,
    emit,
    force_option,
    json_option,
    labelled,
    lattice_option,
    progress_bar,
    run_command,
)
from lqcd.cli.flow import backend_option, flow, grid_option
from lqcd.device import choose_backend
from lqcd.errors import InputError
from lqcd.gauge import heatbath, smearing
from lqcd.geometry.lattice import Extents, Lattice, parse_extents, show
from lqcd.geometry.world import World
from lqcd.io import load_gauge, open_gauge, save_gauge
from lqcd.io.outputs import GAUGE_FIELD, Output, check_outputs

_UNWRITABLE_SUFFIXES = (".milc", ".oqcd", ".openqcd", ".npy")

file_type = click.Path(path_type=Path)
format_option = click.option(
    "--format",
    "format_name",
    type=click.Choice(["ildg", "nersc"], case_sensitive=False),
    help="The format of OUT.  [default: nersc if OUT ends in .nersc, otherwise ildg]",
)
bits_option = click.option(
    "--bits", type=click.Choice([32, 64]), default=64, show_default=True, help="Bits per number."
)


@click.group(context_settings=SETTINGS)
def cli() -> None:
    """Work with gauge files in the ILDG, SciDAC, NERSC, MILC, openQCD and DDalphaAMG formats.

    \b
    Examples:
      lqcd-gauge info conf.1000
      lqcd-gauge convert lat.sample.l4448 conf.lime
      lqcd-gauge generate conf.lime --lattice 8x8x8x16 --beta 5.8
    """


@cli.command()
@click.argument("file", type=file_type)
@lattice_option
@json_option
@click.pass_obj
def info(world: World, file: Path, dims: Extents | None, as_json: bool) -> None:
    """Verify a gauge file and describe it.

    A wrong checksum, size or plaquette ends with exit code 2.

    \b
    Examples:
      lqcd-gauge info conf.1000
      mpiexec -n 8 lqcd-gauge info conf.1000 --json
      lqcd-gauge info links-only.ildg --lattice 24x24x24x48
    """
    emit(_summary(file, world, dims), as_json, _describe, world)


@cli.command()
@click.argument("source", metavar="IN", type=file_type)
@click.argument("target", metavar="OUT", type=file_type)
@lattice_option
@format_option
@bits_option
@force_option
@json_option
@click.pass_obj
def convert(
    world: World,
    source: Path,
    target: Path,
    dims: Extents | None,
    format_name: str | None,
    bits: int,
    force: bool,
    as_json: bool,
) -> None:
    """Write a gauge file in the ILDG or NERSC format.

    OUT is then read back, verified and described.

    \b
    Examples:
      lqcd-gauge convert run1n100 conf.lime
      lqcd-gauge convert conf.lime ckpoint_lat.100 --format nersc --bits 32
    """
    format_name = format_name or _format_for(target)
    check_outputs([Output("OUT", target, GAUGE_FIELD)], [source], force, world)
    text = open_gauge(source, lattice=dims).info
    save_gauge(target, load_gauge(source, lattice=dims, comm=world), format=format_name, bits=bits, info=text)
    emit(_summary(target, world), as_json, _describe, world)


@cli.command()
@click.argument("target", metavar="OUT", type=file_type)
@click.option("--lattice", "extents", required=True, metavar="XxYxZxT", help="Even extents, time last.")
@click.option("--beta", type=float, required=True, help="The coupling of the Wilson action.")
@click.option("--sweeps", type=click.IntRange(0, 10**9), default=100, show_default=True, metavar="N")
@click.option("--seed", type=click.IntRange(0, 2**64 - 1), default=0, show_default=True, metavar="N")
@click.option("--start", type=click.Choice(["cold", "hot"]), default="cold", show_default=True)
@click.option(
    "--overrelaxations",
    type=click.IntRange(0, 1000),
    default=heatbath.OVERRELAXATIONS,
    show_default=True,
    metavar="N",
    help="Passes after the heatbath pass of each sweep.",
)
@backend_option
@grid_option
@format_option
@bits_option
@force_option
@json_option
@click.pass_obj
def generate(
    world: World,
    /,
    target: Path,
    extents: str,
    start: str,
    backend: str,
    grid: Extents | None,
    format_name: str | None,
    bits: int,
    force: bool,
    as_json: bool,
    **chain: Any,
) -> None:
    """Make a quenched field by heatbath and overrelaxation.

    The same options give the same field on any number of ranks.

    \b
    Examples:
      lqcd-gauge generate conf.lime --lattice 8x8x8x16 --beta 5.8 --sweeps 200 --seed 1
      mpiexec -n 4 lqcd-gauge generate conf.nersc --lattice 24x24x24x48 --beta 6.0 --start hot
    """
    format_name = format_name or _format_for(target)
    check_outputs([Output("OUT", target, GAUGE_FIELD)], [], force, world)
    lattice = Lattice.split(parse_extents(extents, "--lattice"), world, grid)
    chosen = choose_backend(backend, world)
    with progress_bar(world, total=chain["sweeps"], unit="sweep") as bar:
        gauge = heatbath.generate(lattice, chosen, hot=start == "hot", progress=bar.update, **chain)
    settings = ", ".join(f"{name} = {value}" for name, value in sorted(chain.items()))
    text = f"quenched Wilson action from a {start} start: {settings}"
    save_gauge(target, gauge, format=format_name, bits=bits, info=text)
    emit(_summary(target, world), as_json, _describe, world)


@cli.command()
@click.argument("source", metavar="IN", type=file_type)
@click.argument("target", metavar="OUT", type=file_type)
@click.option("--stout", "rho", type=float, metavar="RHO", help="Stout smearing, with this weight.")
@click.option("--ape", "alpha", type=float, metavar="ALPHA", help="APE smearing, with this weight.")
@click.option("--steps", type=int, required=True, metavar="N", help="The number of smearing steps.")
@click.option(
    "--directions",
    metavar="LETTERS",
    help="The directions of the links and their staples.  [default: xyzt for stout, xyz for APE]",
)
@backend_option
@grid_option
@lattice_option
@format_option
@bits_option
@force_option
@json_option
@click.pass_obj
def smear(
    world: World,
    source: Path,
    target: Path,
    rho: float | None,
    alpha: float | None,
    steps: int,
    directions: str | None,
    backend: str,
    grid: Extents | None,
    dims: Extents | None,
    format_name: str | None,
    bits: int,
    force: bool,
    as_json: bool,
) -> None:
    """Write a stout or APE smeared field.

    \b
    Examples:
      lqcd-gauge smear conf.1000 stout.1000 --stout 0.125 --steps 3
      lqcd-gauge smear conf.1000 ape.1000 --ape 0.5 --steps 50 --bits 32
    """
    if (rho is None) == (alpha is None):
        raise InputError("give either --stout RHO or --ape ALPHA")
    name, method = ("stout", smearing.stout_smear) if alpha is None else ("APE", smearing.ape_smear)
    settings: dict[str, Any] = {"rho": rho} if alpha is None else {"alpha": alpha}
    settings |= {"steps": steps} | ({} if directions is None else {"directions": directions})
    format_name = format_name or _format_for(target)
    check_outputs([Output("OUT", target, GAUGE_FIELD)], [source], force, world)
    gauge = method(load_gauge(source, lattice=dims, grid=grid, comm=world), backend=backend, **settings)
    text = f"{name} smeared: {', '.join(f'{key} = {value}' for key, value in settings.items())}"
    text += f"\n {open_gauge(source, lattice=dims).info}"
    save_gauge(target, gauge, format=format_name, bits=bits, info=text.rstrip())
    emit(_summary(target, world), as_json, _describe, world)


cli.add_command(flow)


def _format_for(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in _UNWRITABLE_SUFFIXES:
        raise InputError(f"{suffix} files cannot be written; choose --format ildg or --format nersc")
    return "nersc" if suffix == ".nersc" else "ildg"


def _summary(path: Path, world: World, dims: Extents | None = None) -> dict[str, Any]:
    header, gauge = open_gauge(path, lattice=dims), load_gauge(path, lattice=dims, comm=world)
    return {
        "file": str(path),
        "format": header.format,
        "bits": header.bits,
        "dims": list(header.dims),
        "plaquette": gauge.plaquette,
        "link_trace": gauge.link_trace,
        "checksum": "absent" if header.checksum is None else "ok",
        "fingerprint": gauge.fingerprint,
    }


def _describe(summary: dict[str, Any]) -> str:
    rows = {
        "file": summary["file"],
        "format": f"{summary['format']}, {summary['bits']} bits",
        "lattice": f"{show(summary['dims'])} (x, y, z, t)",
        "plaquette": f"{summary['plaquette']:.12f}",
        "link trace": f"{summary['link_trace']:.12f}",
        "checksum": summary["checksum"],
        "fingerprint": summary["fingerprint"],
    }
    return labelled(rows.items())


def main() -> None:
    run_command(cli)


if __name__ == "__main__":
    main()
