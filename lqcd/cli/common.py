"""What every command shares: exit codes, one message for a failure, and JSON on standard output."""

import os
import signal
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn

import click
from tabulate import tabulate
from tqdm import tqdm

from lqcd.errors import InputError
from lqcd.files import naming, strict_json
from lqcd.geometry.lattice import parse_extents
from lqcd.geometry.world import ALONE, World, launched_world, rank_0_runs_the_same

BAD_ANSWER, BAD_INPUT, INTERRUPTED = 1, 2, 130
SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}

_FAILURE_TAG = 32000
_GRACE_SECONDS = 2.0

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document and nothing else."
)
force_option = click.option(
    "--force", is_flag=True, help="Let an output replace a gauge field, or a file of another kind."
)
lattice_option = click.option(
    "--lattice",
    "dims",
    metavar="XxYxZxT",
    callback=lambda _context, _option, text: None if text is None else parse_extents(text, "--lattice"),
    help="The extents of a file that has none. Those of any other file must agree.",
)


class _Interrupted(BaseException):
    """Ctrl-C under MPI. For a KeyboardInterrupt, click would print an empty line from every rank."""


def run_command(command: click.Command, parallel: bool = True) -> NoReturn:
    """Run a command and exit with the code that it returns. `click.pass_obj` gives it the ranks."""
    world = _join_ranks() if parallel else ALONE
    try:
        code = command.main(standalone_mode=False, obj=world)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = BAD_INPUT
    except (Exception, KeyboardInterrupt, _Interrupted) as error:
        signal.signal(signal.SIGINT, signal.SIG_DFL if world.size == 1 else signal.SIG_IGN)
        if world.size > 1:
            _fail_together(world, error)
        _fail(error)
    sys.exit(code or 0)


def emit(document: Any, as_json: bool, describe: Callable[[Any], str], world: World = ALONE) -> None:
    """Print a result from rank 0, as JSON or for a person."""
    if world.is_root:
        text = strict_json(document) if as_json else describe(document)
        try:
            with naming("standard output"):
                click.echo(text)
        except OSError:
            with suppress(OSError):
                sys.stdout.close()  # or Python tries again as it exits, and complains
            raise


def warn(message: str, world: World = ALONE) -> None:
    if world.is_root:
        tqdm.write(f"warning: {printable(message)}", file=sys.stderr)


def progress_bar(world: World = ALONE, **options: Any) -> "tqdm[Any]":
    """A bar on standard error that shows only on rank 0's terminal."""
    return tqdm(disable=None if world.is_root else True, leave=False, dynamic_ncols=True, **options)


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def labelled(rows: Iterable[tuple[str, str]]) -> str:
    """A table of labels and their values."""
    return printable(tabulate(rows, tablefmt="plain", disable_numparse=True))


def _join_ranks() -> World:
    try:
        world = launched_world()
    except (Exception, KeyboardInterrupt) as error:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if rank_0_runs_the_same():
            time.sleep(_GRACE_SECONDS)  # once a rank exits, its launcher may kill rank 0 before that speaks
            sys.exit(_diagnosis(error)[1])
        _fail(error)
    if world.size > 1:
        signal.signal(signal.SIGINT, _interrupt_once)
    return world


def _interrupt_once(*_: object) -> NoReturn:
    """A rank may get the signal from both the terminal and the launcher."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise _Interrupted


def _diagnosis(error: BaseException) -> tuple[str, int]:
    """The message for the user, and the exit code."""
    match error:
        case click.Abort() | KeyboardInterrupt() | _Interrupted():
            return "interrupted", INTERRUPTED
        case click.ClickException():
            return error.format_message(), BAD_INPUT
        case InputError():
            return str(error), BAD_INPUT
        case MemoryError():
            return f"out of memory: {error}", BAD_INPUT
        case OSError():
            return f"{error.filename}: {error.strerror}" if error.filename else str(error), BAD_INPUT
    details = "".join(traceback.format_exception(error))
    return f"a fault in lqcd; please report it with lqcd-info\n{details}", BAD_INPUT


def _fail(error: BaseException) -> NoReturn:
    message, code = _diagnosis(error)
    click.echo(f"error: {printable(message)}", err=True)
    sys.exit(code)


def _fail_together(world: World, error: BaseException) -> NoReturn:
    """End every rank with a single message, whether all of them failed or only some."""
    from mpi4py import MPI

    message, code = _diagnosis(error)
    if isinstance(error, MPI.Exception):
        # Most often another rank has ended. It has said why, and the launcher is about to end this one.
        time.sleep(2 * _GRACE_SECONDS)
        message = f"MPI failed: {str(error).splitlines()[0]}"
    try:
        failures, sends = _compare_failures(world, message)
    except MPI.Exception:
        time.sleep(2 * _GRACE_SECONDS)
        failures, sends = {world.rank: 0}, []
    everyone, speaks = len(failures) == world.size, world.rank == min(failures)
    if speaks:
        click.echo(f"error{'' if everyone else f' on rank {world.rank}'}: {printable(message)}", err=True)
    # Ranks that stopped at different places have messages under way, on which MPI cannot finish cleanly.
    if everyone and code != INTERRUPTED and len(set(failures.values())) == 1:
        MPI.Request.waitall(sends)
        sys.exit(code)
    # The launcher needs a moment to pass the message on before the abort tears its pipes down.
    time.sleep(0.3 if speaks else 2 * _GRACE_SECONDS)
    try:
        world.comm.Abort(code)
    finally:
        os._exit(code)  # MPICH's abort may return before the launcher has killed the ranks


def _compare_failures(world: World, message: str) -> tuple[dict[int, int], list[Any]]:
    """Tell the other ranks of this failure, and wait a moment to hear of theirs.

    Returns a hash of the message of each rank that has failed, and the requests of this rank's sends.
    """
    comm, own = world.comm, zlib.crc32(printable(message).encode())
    sends = [
        comm.isend((world.rank, own), rank, _FAILURE_TAG) for rank in range(world.size) if rank != world.rank
    ]
    failures = {world.rank: own}
    deadline = time.monotonic() + _GRACE_SECONDS
    while len(failures) < world.size and time.monotonic() < deadline:
        if comm.iprobe(tag=_FAILURE_TAG):
            failures.update([comm.recv(tag=_FAILURE_TAG)])
        else:
            time.sleep(0.005)
    return failures, sends
