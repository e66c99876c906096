"""What every command shares: exit codes, one message for a failure, and JSON on standard output."""

import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import click
from tqdm import tqdm

from lqcd.errors import InputError
from lqcd.files import strict_json
from lqcd.geometry.world import ALONE, World, launched_rank, launched_world

BAD_ANSWER, BAD_INPUT, INTERRUPTED = 1, 2, 130
SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}

_FAILURE_TAG = 32000
_GRACE_SECONDS = 2.0

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document and nothing else."
)


def run_command(command: click.Command, parallel: bool = True) -> NoReturn:
    """Run a command, which returns its exit code and finds the ranks in `click.pass_obj`."""
    world = ALONE
    try:
        if parallel:
            world = launched_world()
        code = command.main(standalone_mode=False, obj=world)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = BAD_INPUT
    except click.ClickException as error:
        _fail(world, error.format_message(), BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        _fail(world, "interrupted", INTERRUPTED)
    except InputError as error:
        _fail(world, str(error), BAD_INPUT)
    except MemoryError as error:
        _fail(world, f"out of memory: {error}", BAD_INPUT)
    except OSError as error:
        _fail(world, f"{error.filename}: {error.strerror}" if error.filename else str(error), BAD_INPUT)
    except Exception:
        _fail(world, f"a fault in lqcd; please report it with lqcd-info\n{traceback.format_exc()}", BAD_INPUT)
    sys.exit(code or 0)


def emit(document: Any, as_json: bool, describe: Callable[[Any], str], world: World = ALONE) -> None:
    """Print a result from rank 0, as JSON or for a person."""
    if world.is_root:
        click.echo(strict_json(document) if as_json else describe(document))


def warn(message: str, world: World = ALONE) -> None:
    if world.is_root:
        tqdm.write(f"warning: {printable(message)}", file=sys.stderr)


def progress_bar(world: World = ALONE, **options: Any) -> "tqdm[Any]":
    """A bar on standard error that shows only on rank 0's terminal."""
    return tqdm(disable=None if world.is_root else True, leave=False, dynamic_ncols=True, **options)


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _fail(world: World, message: str, code: int) -> NoReturn:
    """End every rank with one message, whether all of them failed or only some."""
    if world.size == 1:
        if launched_rank() == 0:
            click.echo(f"error: {printable(message)}", err=True)
        else:
            time.sleep(
                _GRACE_SECONDS
            )  # a launcher kills rank 0, perhaps before it speaks, once another exits
        sys.exit(code)
    comm = world.comm
    others = [rank for rank in range(world.size) if rank != world.rank]
    notes = [comm.isend(world.rank, rank, _FAILURE_TAG) for rank in others]
    failed = {world.rank}
    deadline = time.monotonic() + _GRACE_SECONDS
    while len(failed) < world.size and time.monotonic() < deadline:
        if comm.iprobe(tag=_FAILURE_TAG):
            failed.add(comm.recv(tag=_FAILURE_TAG))
        else:
            time.sleep(0.005)
    everyone = len(failed) == world.size
    if world.rank == min(failed):
        click.echo(f"error{'' if everyone else f' on rank {world.rank}'}: {printable(message)}", err=True)
    if everyone:
        for note in notes:
            note.wait()
        sys.exit(code)
    # The launcher needs a moment to pass the message on before the abort tears its pipes down.
    time.sleep(0.3 if world.rank == min(failed) else 2 * _GRACE_SECONDS)
    comm.Abort(code)
    raise AssertionError("MPI_Abort returned")
