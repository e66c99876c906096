"""The flags that lqcd-solve and lqcd-spectrum share."""

from collections.abc import Callable
from dataclasses import fields
from functools import reduce
from typing import Any

import click

from lqcd.device import BACKENDS
from lqcd.device.transport import TRANSPORTS
from lqcd.wilson.couplings import FieldCouplings

Decorator = Callable[[Any], Any]


def list_of(kind: type) -> Callable[[click.Context, click.Parameter, str | None], list[Any] | None]:
    def parse(context: click.Context, parameter: click.Parameter, text: str | None) -> list[Any] | None:
        try:
            return None if text is None else [kind(part) for part in text.split(",")] if text.strip() else []
        except ValueError:
            what = "integers" if kind is int else "numbers"
            raise click.BadParameter(f"{text!r} is not a list of {what} with commas between them") from None

    return parse


def _together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


operator_flags = _together(
    click.option(
        "--gauge", metavar="FILE", help="Gauge field. Without it, a built-in 8x8x8x16 problem is solved."
    ),
    click.option("--lattice", metavar="XxYxZxT", help="The extents of a gauge file that has none."),
    click.option("--tile", type=int, help="Repeat the field this many times in each direction."),
    click.option("--kappa", type=float, help="Hopping parameter; required with --gauge."),
    click.option("--csw", type=float, help="Clover coefficient."),
    click.option("--mu", metavar="A[,B,...]", callback=list_of(float), help="Twisted mass a mu, or several."),
    click.option(
        "--two-kappa-mu", metavar="A[,B,...]", callback=list_of(float), help="Twisted mass as 2 kappa a mu."
    ),
    click.option("--rho", type=float, help="Added to 2 kappa a mu on the odd sites of Qp and Qm."),
    *(
        click.option(
            "--" + each.name.replace("_", "-"),
            type=float,
            help=f"Boundary phase along {each.name[-1]}, in units of pi.  [default: {each.default}]",
        )
        for each in fields(FieldCouplings)
        if each.name.startswith("theta")
    ),
    click.option("--mubar", type=float, help="Select the doublet, with this a mubar."),
    click.option("--two-kappa-mubar", type=float, help="The same as 2 kappa a mubar."),
    click.option("--epsbar", type=float, help="Select the doublet, with this a epsbar."),
    click.option("--two-kappa-epsbar", type=float, help="The same as 2 kappa a epsbar."),
    click.option(
        "--stilde-max", type=float, help="The doublet's Q Q^dagger is divided by this.  [default: 1]"
    ),
)

machine_flags = _together(
    click.option("--backend", type=click.Choice(BACKENDS), help="Where the kernels run.  [default: auto]"),
    click.option(
        "--grid", metavar="XxYxZxT", help="MPI ranks along each direction.  [default: least surface]"
    ),
    click.option(
        "--transport", type=click.Choice(TRANSPORTS), help="How halos travel between GPUs.  [default: auto]"
    ),
)
