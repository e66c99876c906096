"""The flags that lqcd-analyse shares with the tracker's report."""

import click

skip_option = click.option(
    "--skip",
    type=click.IntRange(0),
    metavar="N",
    help="Leave out a chain's first N trajectories.  [default: those in which its plaquette thermalises]",
)
fit_range_option = click.option(
    "--fit-range",
    nargs=2,
    type=int,
    metavar="FIRST LAST",
    help="The time slices from which the masses are taken.  [default: from T/4 or later to T/2]",
)
