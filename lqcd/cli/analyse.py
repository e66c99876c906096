"""lqcd-analyse"""

import math
from pathlib import Path

import click
from tabulate import tabulate

from lqcd._version import __version__
from lqcd.analysis import text
from lqcd.analysis.ensemble import analyse, deviation
from lqcd.cli.analysis_flags import fit_range_option, skip_option
from lqcd.cli.common import BAD_ANSWER, SETTINGS, emit, json_option, printable, run_command
from lqcd.errors import InputError

EXAMPLES = """\b
Examples:
  lqcd-analyse chain --skip 100
  lqcd-analyse seed-1 seed-2 seed-3 --fit-range 12 24 --json
  lqcd-analyse chain --reference 0.62450 0.00005

Exit codes: 0 done, 1 the plaquette disagrees with --reference, 2 bad input."""

_ALLOWED_DEVIATION = 3


@click.command("lqcd-analyse", context_settings=SETTINGS, epilog=EXAMPLES)
@click.argument(
    "folders",
    metavar="DIR...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@skip_option
@fit_range_option
@click.option(
    "--reference",
    nargs=2,
    type=float,
    metavar="MEAN ERROR",
    help=f"A plaquette from which the chain's may differ by {_ALLOWED_DEVIATION} combined errors.",
)
@json_option
@click.version_option(__version__)
def cli(
    folders: tuple[Path, ...],
    skip: int | None,
    fit_range: tuple[int, int] | None,
    reference: tuple[float, float] | None,
    as_json: bool,
) -> int:
    """Average the observables of an HMC chain, with errors that allow for autocorrelation.

    DIR holds a chain of lqcd-hmc or of tmLQCD. Several folders are independent chains of one action.
    """
    if reference and not (math.isfinite(sum(reference)) and reference[1] >= 0):
        raise InputError("--reference needs a finite mean and an error that is not negative")
    analysis = analyse(folders, skip, fit_range)
    table = tabulate([text.HEADINGS, *text.table_rows(analysis)], tablefmt="plain", disable_numparse=True)
    document, lines = analysis.document(), [table, "", *text.remarks(analysis)]
    if reference:
        if not (plaquette := analysis.estimates.get("plaquette")) or not plaquette.error:
            raise InputError("--reference needs a chain that is long enough to give its plaquette an error")
        document["deviation"] = found = deviation(plaquette, *reference)
        lines.append(f"The plaquette is {found:+.1f} combined errors from {text.with_error(*reference)}.")
    emit(document, as_json, lambda _: printable("\n".join(lines)))
    return BAD_ANSWER if abs(document.get("deviation", 0)) > _ALLOWED_DEVIATION else 0


def main() -> None:
    run_command(cli, parallel=False)


if __name__ == "__main__":
    main()
