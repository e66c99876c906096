"""A trajectory is written while the next one runs."""

import errno
import threading

import pytest
import support
from hmc.inputs import Heard, content_of, run_chain, settings_of, text, write

from lqcd.hmc.chain.folder import Folder
from lqcd.hmc.chain.markov import open_chain

CONTENT = text(["wilson", "det"], top={"NSave": 1, "InitialStoreCounter": 0})
PATIENCE = 60  # seconds; only a fault makes a test wait so long

FULL_DISK = """
import errno, mpi4py
mpi4py.rc.thread_level = "{level}"
from lqcd.cli.hmc import main
from lqcd.hmc.chain.folder import Folder

append = Folder.append

def failing(self, texts):
    if self._world.is_root and texts.get("output.data", "").startswith("{row}"):
        raise OSError(errno.ENOSPC, "No space left on device", "output.data")
    append(self, texts)

Folder.append = failing
main()
"""


def test_the_next_trajectory_solves_before_the_checkpoint_is_written(tmp_path, monkeypatch, backend):
    run_chain(CONTENT, tmp_path / "plain", 2, backend)
    has_gone_on, write_checkpoint, waits = threading.Event(), Folder.write_checkpoint, []

    class Signalling(Heard):
        is_past_the_first = False

        def finished(self, trajectory, times):
            self.is_past_the_first = True

        def solved(self, entry):
            if self.is_past_the_first:
                has_gone_on.set()

    def held_back(self, gauge, checkpoint, header):
        if checkpoint.next_trajectory == 1:
            waits.append(has_gone_on.wait(PATIENCE))
        write_checkpoint(self, gauge, checkpoint, header)

    monkeypatch.setattr(Folder, "write_checkpoint", held_back)
    with open_chain(settings_of(CONTENT), tmp_path / "held", Signalling(), backend) as chain:
        chain.extend(2)
        assert content_of(tmp_path / "held") == content_of(tmp_path / "plain")
    assert waits == [True]


@pytest.mark.parametrize("failing", [1, 3])
def test_a_failed_write_stops_the_run_and_the_chain_resumes_to_the_same_bits(tmp_path, monkeypatch, failing):
    write_checkpoint = Folder.write_checkpoint

    def full(self, gauge, checkpoint, header):
        if checkpoint.next_trajectory == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_checkpoint(self, gauge, checkpoint, header)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Folder, "write_checkpoint", full)
        run_chain(CONTENT, tmp_path / "stopped", 3)
    assert len(content_of(tmp_path / "stopped")["rows"]) == failing
    for name in ("stopped", "whole"):
        run_chain(CONTENT, tmp_path / name, 3)
    assert content_of(tmp_path / "stopped") == content_of(tmp_path / "whole")


def test_an_interrupted_run_keeps_the_trajectory_that_it_was_writing(tmp_path):
    class Interrupting(Heard):
        def finished(self, trajectory, times):
            raise KeyboardInterrupt

    with (
        pytest.raises(KeyboardInterrupt),
        open_chain(settings_of(CONTENT), tmp_path, Interrupting(), "cpu") as chain,
    ):
        chain.extend(3)
    assert run_chain(CONTENT, tmp_path, 0)["trajectories"] == 1


def test_a_failed_write_on_one_rank_ends_all_and_an_mpi_without_threads_goes_on_alike(tmp_path):
    def run(name, level, row):
        words = (path, "--out", tmp_path / name, "--backend", "cpu", "--trajectories", 3)
        return support.python("-c", FULL_DISK.format(level=level, row=row), *words, ranks=2, timeout=120)

    path = write(tmp_path, CONTENT.replace("T = 2", "T = 4"))
    stopped = run("stopped", "multiple", "00000001")
    assert stopped.returncode != 0
    assert "output.data: No space left" in stopped.stderr
    assert len(content_of(tmp_path / "stopped")["rows"]) == 1
    for name, level in (("stopped", "funneled"), ("whole", "multiple")):
        assert run(name, level, "none").returncode == 0
    assert content_of(tmp_path / "stopped") == content_of(tmp_path / "whole")
