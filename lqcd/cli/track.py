"""lqcd-track. A subcommand imports the solver or Matplotlib only if it needs them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from lqcd.cli.common import BAD_ANSWER, SETTINGS, emit, json_option, printable, progress_bar, run_command
from lqcd.device import BACKENDS
from lqcd.errors import InputError
from lqcd.track import comparison, text
from lqcd.track.comparison import THRESHOLD, Comparison

_EXISTING = click.Path(exists=True, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_THRESHOLD_HELP = "The ratio of iterations above which a solve has regressed."

_threshold = click.option("--threshold", default=THRESHOLD, show_default=True, help=_THRESHOLD_HELP)
_old_input = click.option("--old-input", type=_FILE, help="The tmLQCD input file of the old log.")
_new_input = click.option("--new-input", type=_FILE, help="The tmLQCD input file of the new log.")
_only = click.option(
    "--only", multiple=True, metavar="NAME", help="Only this problem of the suite; repeatable."
)
_backend = click.option(
    "--backend", type=click.Choice(BACKENDS), help="Solve here, not on the recorded backend."
)


@click.group(context_settings=SETTINGS)
def cli() -> None:
    """Detect a convergence regression, and find its cause.

    The exit code is 0 without a regression, 1 with one, and 2 for bad input.

    \b
    Examples:
      lqcd-track compare old.log new.log --old-input old.input --new-input new.input
      lqcd-track explain old.json new.json
      lqcd-track check
      lqcd-track bisect old.json --good HEAD~20
      lqcd-track report history/ --output report.html
    """


@cli.command()
@click.argument("old", type=_EXISTING)
@click.argument("new", type=_EXISTING)
@_old_input
@_new_input
@_threshold
@json_option
def compare(
    old: Path, new: Path, old_input: Path | None, new_input: Path | None, threshold: float, as_json: bool
) -> int:
    """Say which solves regressed, and what changed.

    OLD and NEW are records, folders of records, lqcd-hmc output folders, or QUDA or tmLQCD logs.

    \b
    Examples:
      lqcd-track compare old.json new.json
      lqcd-track compare old.log new.log --old-input old.input --new-input new.input
      lqcd-track compare last-week/ today/ --threshold 1.1 --json
    """
    with _reading([old, new]) as bar:
        result = comparison.compare(old, new, old_input, new_input, threshold, bar.update)
    return _show_comparison(result, as_json)


@cli.command()
@click.argument("old", type=_EXISTING)
@click.argument("new", type=_EXISTING)
@_threshold
@_backend
@json_option
def explain(old: Path, new: Path, threshold: float, backend: str | None, as_json: bool) -> int:
    """Find the inputs behind a regression, by experiment.

    Replays the records OLD and NEW, and swaps their inputs until the culprits are found.

    \b
    Example:
      lqcd-solve --mu 0.004 --updates delta --json > old.json
      lqcd-solve --mu 0.004 --updates delta --pipeline 1 --recurrence meurant --json > new.json
      lqcd-track explain old.json new.json
    """
    from lqcd.track import explanation

    with progress_bar(desc="experiments", unit=" solves") as bar:
        document = explanation.explain(old, new, threshold, backend, lambda _: bar.update())
    return _show(document, as_json, text.describe_explanation)


@cli.command()
@click.argument("path", metavar="[SUITE]", type=_FILE, required=False)
@click.option("--update", is_flag=True, help="Accept today's counts as the baseline.")
@_only
@json_option
def check(path: Path | None, update: bool, only: tuple[str, ...], as_json: bool) -> int:
    """Run a suite of problems against its baseline.

    SUITE is runs/suite.toml by default. The baseline lies beside it, as suite.baseline.json.

    \b
    Examples:
      lqcd-track check
      lqcd-track check --only hard-pipelined
      lqcd-track check my-suite.toml --update
    """
    from lqcd.track import suite

    path = path or suite.default_suite()
    with progress_bar(total=len(suite.read_suite(path, only)), unit=" problems") as bar:
        result = (suite.update_baseline if update else suite.check)(path, only, lambda _: bar.update())
    if isinstance(result, Comparison):
        return _show_comparison(result, as_json)
    return _show(result, as_json, text.describe_update)


@cli.command()
@click.argument("target", metavar="RECORD_OR_SUITE", type=_FILE)
@click.option("--good", required=True, metavar="COMMIT", help="A commit without the regression.")
@click.option("--bad", default="HEAD", show_default=True, metavar="COMMIT", help="A later commit with it.")
@click.option("--repo", "repository", type=_EXISTING, default=".", help="The lqcd checkout.  [default: .]")
@_only
@click.option("--threshold", type=float, help=f"{_THRESHOLD_HELP}  [default: the suite's, or {THRESHOLD}]")
@_backend
@click.option("--timeout", default=600.0, show_default=True, help="Skip a commit after this many seconds.")
@json_option
def bisect(as_json: bool, **options: Any) -> int:
    """Find the first commit at which a problem regresses.

    Works in a temporary worktree and skips commits that do not run. A changed default counts.

    \b
    Examples:
      lqcd-track bisect old.json --good HEAD~20
      lqcd-track bisect runs/suite.toml --only hard-pipelined --good main --bad my-branch
    """
    from lqcd.track import bisection

    with progress_bar(desc="commits tried", unit=" commits") as bar:
        document = bisection.bisect(**options, progress=lambda _: bar.update())
    return _show(document, as_json, text.describe_bisection)


@cli.command()
@click.argument("paths", metavar="VERSION...", nargs=-1, required=True, type=_EXISTING)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="report.html",
    show_default=True,
    help="The page.",
)
@_old_input
@_new_input
@_threshold
@json_option
def report(
    paths: tuple[Path, ...],
    output: Path,
    old_input: Path | None,
    new_input: Path | None,
    threshold: float,
    as_json: bool,
) -> int:
    """Draw iterations and residuals in one HTML page.

    Each VERSION is anything that compare takes, oldest first. A folder of records on its own is read as a
    history. The exit code is 0 once the page is written, whatever it shows.

    \b
    Examples:
      lqcd-track report history/
      lqcd-track report old.log new.log --old-input old.input --new-input new.input -o page.html
    """
    from lqcd.track.report import write_report

    inputs = comparison.input_pair(old_input, new_input)
    if old_input and len(paths) != 2:
        raise InputError("--old-input and --new-input go with exactly two logs")
    with _reading(paths) as bar:
        document = write_report(paths, output, inputs if old_input else (), threshold, bar.update)
    emit(document, as_json, lambda _: printable(f"Wrote {output}."))
    return 0


def _reading(paths: Iterable[Path]) -> "tqdm[Any]":
    size = sum(path.stat().st_size for path in paths if path.is_file())
    return progress_bar(total=size or None, desc="reading", unit="B", unit_scale=True, delay=1)


def _show(document: dict[str, Any], as_json: bool, describe: Callable[[Any], str]) -> int:
    emit(document, as_json, lambda _: printable(describe(document)))
    return BAD_ANSWER if document.get("regressed") else 0


def _show_comparison(result: Comparison, as_json: bool) -> int:
    for piece in result.json_pieces() if as_json else [printable(text.describe_comparison(result)), "\n"]:
        click.echo(piece, nl=False)
    return BAD_ANSWER if result.regressed else 0


def main() -> None:
    run_command(cli, parallel=False)


if __name__ == "__main__":
    main()
