"""lqcd-track. A subcommand imports the solver or Matplotlib only if it needs them."""

import signal
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from lqcd.cli.analysis_flags import fit_range_option, skip_option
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
from lqcd.device import BACKENDS
from lqcd.errors import InputError
from lqcd.files import write_text
from lqcd.io.outputs import JUNIT_XML, Output, check_outputs
from lqcd.track.judge import comparison
from lqcd.track.judge.comparison import Comparison
from lqcd.track.judge.run_verdict import PAIRINGS, THRESHOLD, Criteria
from lqcd.track.present import text
from lqcd.track.read.logs import Reading

_EXISTING = click.Path(exists=True, path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_THRESHOLD_HELP = "The ratio of iterations above which a solve has regressed."
_Texts = tuple[str, ...]

_threshold = click.option("--threshold", default=THRESHOLD, show_default=True, help=_THRESHOLD_HELP)
_time_threshold = click.option(
    "--time-threshold", type=float, help="Also judge time, by this ratio, where the device is the same."
)
_pairing = click.option(
    "--pairing",
    type=click.Choice(PAIRINGS),
    default=PAIRINGS[0],
    help="Judge two HMC chains solve by solve, or by their means.  [default: by whether they have drifted]",
)
_old_input = click.option("--old-input", type=_FILE, help="The old tmLQCD input file.")
_new_input = click.option("--new-input", type=_FILE, help="The new tmLQCD input file.")
_pattern = click.option(
    "--pattern",
    "patterns",
    multiple=True,
    metavar="REGEX",
    help=r"A line of your own program, such as 'took (?P<iterations>\d+) steps'; repeatable.",
)
_ignore = click.option(
    "--ignore", multiple=True, metavar="REGEX", help="Lines of a log to pass over; repeatable."
)
_only = click.option(
    "--only", multiple=True, metavar="NAME", help="Only this problem of the suite; repeatable."
)
_backend = click.option(
    "--backend", type=click.Choice(BACKENDS), help="Solve here, not on the recorded backend."
)
_plugin = click.option(
    "--plugin", "plugins", multiple=True, type=_FILE, help="A record's plug-in file that may run; repeatable."
)
_run = click.option("--run", metavar="COMMAND", help="Your own program, as a line for the shell.")
_work = click.option(
    "--work", type=_FOLDER, help="Where a command runs and its logs are kept.  [default: ~/.cache/lqcd/runs]"
)
_fresh = click.option("--fresh", is_flag=True, help="Start anew, instead of resuming an interrupted search.")


@click.group(context_settings=SETTINGS)
def cli() -> None:
    """Detect a convergence regression, and find its cause.

    The exit code is 0 without a regression, 1 with one or with a run that ends in an error, and 2 for bad
    input.

    \b
    Examples:
      lqcd-track compare old.log new.log --old-input old.input --new-input new.input
      lqcd-track explain --old-input old.input --new-input new.input --run 'hmc_tm -f {input}'
      lqcd-track bisect --repo quda --good v1.1.0 --run 'sh ~/build-and-solve.sh'
      lqcd-track explain old.json new.json
      lqcd-track check
      lqcd-track report history/ --output report.html
    """


@cli.command()
@click.argument("old", type=_EXISTING)
@click.argument("new", type=_EXISTING)
@_old_input
@_new_input
@_threshold
@_time_threshold
@_pairing
@click.option("--require-all", is_flag=True, help="Exit with 1 if NEW lacks solves that OLD has.")
@_pattern
@_ignore
@json_option
def compare(old: Path, new: Path, as_json: bool, **options: Any) -> int:
    """Say which solves regressed, and what changed.

    OLD and NEW are records, folders of records, lqcd-hmc output folders, or logs of QUDA, tmLQCD,
    DDalphaAMG, Chroma, Grid, MILC, openQCD or gpt. A log may be compressed.

    \b
    Examples:
      lqcd-track compare old.json new.json
      lqcd-track compare old.log new.log.gz --old-input old.input --new-input new.input
      lqcd-track compare last-week/ today/ --threshold 1.1 --time-threshold 1.2 --json
    """
    with _reading([old, new]) as bar:
        result = comparison.compare(old, new, progress=bar.update, **options)
    return _show_comparison(result, as_json)


@cli.command()
@click.argument("records", metavar="[OLD NEW]", nargs=-1, type=_EXISTING)
@_old_input
@_new_input
@_run
@_threshold
@_time_threshold
@_pairing
@click.option(
    "--trajectories",
    type=click.IntRange(1, 10**6),
    default=1,
    metavar="N",
    help="The trajectories that lqcd-hmc runs for each experiment.  [default: 1]",
)
@click.option("--timeout", type=float, help="End an experiment after this many seconds.")
@_work
@_fresh
@_pattern
@_ignore
@_backend
@_plugin
@json_option
def explain(records: tuple[Path, ...], run: str | None, as_json: bool, **options: Any) -> int:
    """Find the inputs behind a regression, by experiment.

    Swaps old inputs for new ones until the culprits are found. OLD and NEW are two records of lqcd-solve or
    two folders of lqcd-hmc. Two input files are run by lqcd-hmc, or with --run by your own program. A search
    that was interrupted resumes.

    \b
    Examples:
      lqcd-track explain --old-input old.input --new-input new.input --run 'srun hmc_tm -f {input}'
      lqcd-track explain --old-input old.input --new-input new.input
      lqcd-track explain old-chain/ new-chain/
      lqcd-track explain old.json new.json
    """
    criteria = Criteria(options["threshold"], options["time_threshold"], options["pairing"])
    inputs = options["old_input"], options["new_input"]
    has_inputs, has_records = all(inputs) and not records, len(records) == 2 and not any(inputs)
    if not (has_inputs or (has_records and run is None)):
        raise InputError("explain takes two records, two chain folders, or --old-input and --new-input")
    with progress_bar(desc="experiments", unit=" runs") as bar:
        if run is not None:
            from lqcd.track.search.explain_input_files import explain_inputs
            from lqcd.track.search.user_command import Command

            _refuse("with --run", "backend", "plugins", "trajectories")
            command = Command(run, options["timeout"], Reading(options["patterns"], options["ignore"]))
            document = explain_inputs(
                *inputs, command, criteria, options["work"], options["fresh"], _counting(bar)
            )
        elif has_inputs or any(path.is_dir() for path in records):
            from lqcd.track.search.explain_hmc import HmcSearch

            _refuse("without --run", "patterns", "ignore")
            chosen = {name: options[name] for name in ("trajectories", "backend", "timeout", "work", "fresh")}
            search = HmcSearch(criteria, progress=_counting(bar), **chosen)
            if has_inputs:
                _refuse("to input files, which name their own plug-ins", "plugins")
                document = search.explain_inputs(*inputs)
            else:
                document = search.explain_chains(records[0], records[1], options["plugins"])
        else:
            from lqcd.track.search.explain_records import explain as explain_records

            _refuse("to records", "pairing", "timeout", "work", "fresh", "patterns", "ignore", "trajectories")
            old, new = records
            document = explain_records(
                old, new, criteria, options["backend"], options["plugins"], _counting(bar)
            )
    return _show(document, as_json, text.describe_explanation)


@cli.command()
@click.argument("path", metavar="[SUITE]", type=_FILE, required=False)
@click.option("--update", is_flag=True, help="Accept today's counts as the baseline.")
@_only
@_time_threshold
@click.option("--record", "history", type=_FOLDER, help="Add each problem's record to this history folder.")
@click.option("--junit", type=_OUTPUT, help="Write the verdicts to this file, as JUnit XML.")
@click.option("--markdown", type=_OUTPUT, help="Write a summary to this file, in Markdown.")
@_work
@force_option
@json_option
def check(
    path: Path | None,
    update: bool,
    only: _Texts,
    time_threshold: float | None,
    history: Path | None,
    junit: Path | None,
    markdown: Path | None,
    work: Path | None,
    force: bool,
    as_json: bool,
) -> int:
    """Run a suite of problems against its baseline.

    SUITE is runs/suite.toml by default. The baseline lies beside it, as suite.baseline.json. A problem with
    run = "COMMAND" holds any program to its baseline.

    \b
    Examples:
      lqcd-track check
      lqcd-track check --only hard-pipelined
      lqcd-track check my-suite.toml --update
      lqcd-track check my-suite.toml --record history/ --junit junit.xml --markdown summary.md
    """
    from lqcd.track.present import ci_pages
    from lqcd.track.search import suite
    from lqcd.track.search.check import BASELINE, Checker, baseline_path

    if update:
        _refuse("with --update", "time_threshold", "junit", "markdown")
    path = path or suite.default_suite()
    cases = [case.judged_by(None, time_threshold) for case in suite.read_suite(path, only)]
    reads = [path, *(file for case in cases for file in case.files())]
    if update:
        check_outputs([Output("--update", baseline_path(path), BASELINE)], reads, force)
    else:
        pages = [Output("--junit", junit, JUNIT_XML), Output("--markdown", markdown, ci_pages.SUMMARY)]
        check_outputs(pages, [*reads, baseline_path(path), history], force)
    with progress_bar(total=len(cases), unit=" problems") as bar:
        checker = Checker(path, cases, history, work, _counting(bar))
        result = checker.update(bool(only), force) if update else checker.check()
    if not isinstance(result, Comparison):
        return _show(result, as_json, text.describe_update)
    for file, page in ((junit, ci_pages.junit_xml), (markdown, ci_pages.markdown_summary)):
        if file:
            write_text(file, page(result, path.stem))
    return _show_comparison(result, as_json)


@cli.command()
@click.argument("target", metavar="[RECORD_OR_SUITE]", type=_FILE, required=False)
@_run
@click.option("--good", required=True, metavar="COMMIT", help="A commit without the regression.")
@click.option("--bad", default="HEAD", show_default=True, metavar="COMMIT", help="A later commit with it.")
@click.option("--repo", "repository", type=_EXISTING, default=".", help="The git repository.  [default: .]")
@_only
@click.option("--threshold", type=float, help=f"{_THRESHOLD_HELP}  [default: the suite's, or {THRESHOLD}]")
@_time_threshold
@click.option(
    "--timeout", type=float, help="Skip a commit after this many seconds.  [default: 600; none for a command]"
)
@_work
@_fresh
@_pattern
@_ignore
@_backend
@_plugin
@json_option
def bisect(
    target: Path | None, run: str | None, patterns: _Texts, ignore: _Texts, as_json: bool, **options: Any
) -> int:
    """Find the first commit at which a problem regresses.

    Works in a worktree of its own and skips commits that do not run. A changed default counts. With --run,
    the repository may be any program's, and an interrupted search resumes.

    \b
    Examples:
      lqcd-track bisect --repo quda --good v1.1.0 --bad develop --run 'sh ~/build-and-solve.sh'
      lqcd-track bisect old.json --good HEAD~20
      lqcd-track bisect runs/suite.toml --only hard-pipelined --good main --bad my-branch
    """
    from lqcd.track.search.bisect import bisect as find_commit
    from lqcd.track.search.user_command import Command

    if run is not None and target is None:
        _refuse("with --run", "backend", "plugins")
        tried: Path | Command = Command(run, reading=Reading(patterns, ignore))
    elif run is None and target is not None:
        _refuse("without --run", "patterns", "ignore")
        tried = target
    else:
        raise InputError("bisect takes either a record, a suite or --run")
    with progress_bar(desc="commits tried", unit=" commits") as bar:
        document = find_commit(tried, **options, progress=_counting(bar))
    return _show(document, as_json, text.describe_bisection)


@cli.command()
@click.argument("paths", metavar="VERSION...", nargs=-1, required=True, type=_EXISTING)
@click.option("-o", "--output", type=_OUTPUT, default="report.html", show_default=True, help="The page.")
@_old_input
@_new_input
@_threshold
@_time_threshold
@_pairing
@_pattern
@_ignore
@skip_option
@fit_range_option
@force_option
@json_option
def report(
    paths: tuple[Path, ...],
    output: Path,
    old_input: Path | None,
    new_input: Path | None,
    patterns: _Texts,
    ignore: _Texts,
    skip: int | None,
    fit_range: tuple[int, int] | None,
    force: bool,
    as_json: bool,
    **criteria: Any,
) -> int:
    """Draw iterations and residuals in one HTML page.

    Each VERSION is anything that compare takes, oldest first. A folder of records on its own is read as a
    history. The folder of a chain also gets the means of lqcd-analyse. The exit code is 0 once the page is
    written, whatever it shows.

    \b
    Examples:
      lqcd-track report history/
      lqcd-track report chain/ -o chain.html
      lqcd-track report old.log new.log --old-input old.input --new-input new.input -o page.html
    """
    from lqcd.track.present.report import write_report

    inputs = comparison.input_pair(old_input, new_input)
    if old_input and len(paths) != 2:
        raise InputError("--old-input and --new-input go with exactly two logs")
    with _reading(paths) as bar:
        reading = Reading(patterns, ignore, histories=True, progress=bar.update)
        document = write_report(
            paths, output, inputs if old_input else (), Criteria(**criteria), reading, force, skip, fit_range
        )
    emit(document, as_json, lambda _: printable(f"Wrote {output}."))
    return 0


def _refuse(circumstance: str, *names: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if (
            option.name in names
            and context.get_parameter_source(option.name) != click.core.ParameterSource.DEFAULT
        ):
            raise InputError(f"{option.opts[0]} does not apply {circumstance}")


def _reading(paths: Iterable[Path]) -> "tqdm[Any]":
    size = sum(path.stat().st_size for path in paths if path.is_file())
    return progress_bar(total=size or None, desc="reading", unit="B", unit_scale=True, delay=1)


def _counting(bar: "tqdm[Any]") -> Callable[[Any], object]:
    return lambda _: bar.update()


def _show(document: dict[str, Any], as_json: bool, describe: Callable[[Any], str]) -> int:
    emit(document, as_json, lambda _: printable(describe(document)))
    return BAD_ANSWER if document.get("regressed") else 0


def _show_comparison(result: Comparison, as_json: bool) -> int:
    for piece in result.json_pieces() if as_json else [printable(text.describe_comparison(result)), "\n"]:
        click.echo(piece, nl=False)
    return BAD_ANSWER if result.regressed else 0


def main() -> None:
    # A batch system or a closed terminal must end a search as Ctrl-C does: with its command and its worktree.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # and not under nohup
            signal.signal(number, signal.default_int_handler)
    run_command(cli, parallel=False)


if __name__ == "__main__":
    main()
