"""However a command fails, on one rank or on several, it says so once and shows no traceback."""

import pytest
from support import SMALL, assert_refused, python

COMMAND = """
import os, signal, time, click
from lqcd.cli import common

common._GRACE_SECONDS = 1.0

@click.command()
@click.pass_obj
def cli(world):
    from mpi4py import MPI
    world.barrier()
{}

common.run_command(cli)
"""

INTERRUPTED_AGAIN = """
    sleep = time.sleep
    time.sleep = lambda seconds: (os.kill(os.getpid(), signal.SIGINT), sleep(seconds))
    world.comm.Irecv(bytearray(8), tag=1)
    time.sleep(60)
"""
OTHERS_LOSE_CONTACT = """
    if world.rank == 1:
        raise MemoryError("12 GB")
    raise MPI.Exception(MPI.ERR_OTHER)
"""
ABORT_RETURNS = """
    class Comm(MPI.Intracomm):
        def Abort(self, code):
            pass
    vars(world)["comm"] = Comm(world.comm)
    if world.rank == 1:
        raise MemoryError("12 GB")
    world.barrier()
"""


@pytest.mark.parametrize(
    ("body", "message", "code"),
    [
        (INTERRUPTED_AGAIN, "error: interrupted", 130),
        (OTHERS_LOSE_CONTACT, "error on rank 1: out of memory: 12 GB", 2),
        (ABORT_RETURNS, "error on rank 1: out of memory: 12 GB", None),
    ],
    ids=["Ctrl-C again and again", "the others lose contact", "MPI_Abort returns"],
)
def test_no_rank_shows_a_traceback(body, message, code):
    result = python("-c", COMMAND.format(body), ranks=2, timeout=120)
    assert [line for line in result.stderr.splitlines() if line.startswith("error")] == [message]
    assert "Traceback" not in result.stderr
    assert result.returncode == code if code else result.returncode != 0


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_write_that_fails_names_its_file(ranks, tmp_path):
    # The first half of the links fits, so of two ranks only the second fails.
    script = """
import resource, lqcd.cli.common, lqcd.cli.gauge
lqcd.cli.common._GRACE_SECONDS = 0.5
lqcd.cli.common.launched_world()
resource.setrlimit(resource.RLIMIT_FSIZE, (800_000, 800_000))
lqcd.cli.gauge.main()"""
    result = python("-c", script, "convert", SMALL, tmp_path / "conf", ranks=ranks, timeout=120)
    assert result.returncode == 2
    assert result.stderr.splitlines()[0].endswith(f": {tmp_path / 'conf'}: File too large")
    assert list(tmp_path.iterdir()) == []


def test_a_full_standard_output_is_named():
    script = "import os, lqcd.cli.gauge; os.dup2(os.open('/dev/full', os.O_WRONLY), 1); lqcd.cli.gauge.main()"
    assert_refused(
        python("-c", script, "info", SMALL, env={"PYTHONUNBUFFERED": ""}), "standard output: No space"
    )
