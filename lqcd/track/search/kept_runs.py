"""The logs of a search, kept in a folder so that the search can go on after an interruption."""

import hashlib
import json
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from msgspec import Struct

from lqcd.device.backend import cache_folder
from lqcd.errors import InputError
from lqcd.files import strict_json, write_text
from lqcd.records import read_document
from lqcd.tmlqcd.syntax import InputFile
from lqcd.track.read.hmc_folder import JUDGED_FILES, SOLVES, read_hmc_folder
from lqcd.track.read.versions import read_program_log
from lqcd.track.runs import Run
from lqcd.track.search.scratch_folder import ScratchFolder, scratch_folder
from lqcd.track.search.user_command import Command

FORMAT = 1
"""The format of the file beside a kept log, which says how the run ended."""

_STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
_STOPPED_FROM_OUTSIDE = {status for number in _STOPPING for status in (-number, 128 + number)}

Place = Callable[[], AbstractContextManager[Path]]
"""Prepares a folder for one run of the command."""
_Result = TypeVar("_Result")


class _Ending(Struct):
    status: int | None
    timeout: float | None


@dataclass(frozen=True)
class Job:
    """A command with all that it needs to run."""

    command: Command
    place: Place
    input_file: InputFile | None = None
    like: InputFile | None = None
    """The input file after whose blocks those of `input_file` are named."""


@dataclass
class Trial:
    """One run of a command. Its `run.error` also tells of a bad exit status, or of the lack of any solve."""

    run: Run
    log: Path
    timed_out: bool
    reused: bool

    def describe(self) -> dict[str, Any]:
        return {"error": self.run.error, "log": str(self.log), "reused": self.reused}


class KeptRuns:
    """A folder with a log for each run of one search, and beside it a file that says how the run ended."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notes: list[str] = []
        """A remark on each run that failed, and succeeded when it was repeated."""
        self._made_now: set[str] = set()
        self._has_reused = False

    def search(self, attempt: Callable[[], _Result], is_confirmed: Callable[[_Result], bool]) -> _Result:
        """Take up the runs of an interrupted search, but never let them decide.

        The program may have changed since they were made. So a search that has used them starts again
        from nothing, unless new runs have confirmed its result.
        """
        finished = self.folder / ".finished"
        if finished.exists():
            self.forget_all()
            finished.unlink()
        try:
            result = attempt()
            is_stale = self._has_reused and not is_confirmed(result)
        except InputError:
            if not (is_stale := self._has_reused):
                finished.touch()
                raise
        if is_stale:
            self.forget_all()
            return self.search(attempt, is_confirmed)
        finished.touch()
        return result

    def forget_all(self) -> None:
        """The logs stay until new runs replace them."""
        for ending in self.folder.glob("*.json"):
            ending.unlink()
        self._has_reused = False

    def scratch_folder(self, folder: Path, texts: list[str]) -> AbstractContextManager[ScratchFolder]:
        left_out = [self.folder, self.folder.parent, cache_folder()]
        left_out = [path for path in left_out if path.resolve() != folder.resolve()]
        return scratch_folder(folder, self.folder / "scratch", texts, left_out)

    def trial(self, name: str, job: Job, again: bool = False) -> Trial:
        """The kept run of this name, or else a new one. With `again` it is always new, and is kept apart.

        A run that fails is repeated once, since a node or the network may have been at fault.
        """
        name += ".again" * again
        if not again and (ending := self._ending(name, job.command)):
            reused = name not in self._made_now
            self._has_reused |= reused
            return replace(self._read(name, ending, job), reused=reused)
        first = self.run_once(name, job, keep_failure=False)
        if not first.run.error:
            return first
        failed_log = first.log.replace(first.log.with_suffix(".failed.log"))
        second = self.run_once(name, job)
        if not second.run.error:
            self.notes.append(
                f"a run failed once ({first.run.error}), but not when repeated; see {failed_log}"
            )
        return second

    def run_once(self, name: str, job: Job, keep_failure: bool = True) -> Trial:
        command, ending_path = job.command, self.folder / f"{name}.json"
        ending_path.unlink(missing_ok=True)
        with job.place() as folder, self._keeping_chain(name):
            input_path = job.input_file.path if job.input_file else None
            status = command.execute(folder, self.folder / f"{name}.log", input_path)
        ending = {"format": FORMAT, "command": command.text, "status": status, "timeout": command.timeout}
        trial = self._read(name, ending, job)
        # A run is stopped from outside when the batch job around it ends, which says nothing of the run.
        if status not in _STOPPED_FROM_OUTSIDE and (keep_failure or not trial.run.error):
            write_text(ending_path, strict_json(ending) + "\n")
        self._made_now.add(name)
        return trial

    @contextmanager
    def _keeping_chain(self, name: str) -> Iterator[None]:
        """lqcd-hmc prints no solves. If the command runs a chain, the files that list them are kept."""

        def stamps() -> dict[Path, int]:
            return {path.parent: path.lstat().st_mtime_ns for path in self.folder.rglob(SOLVES)}

        kept = self.folder / f"{name}.chain"
        shutil.rmtree(kept, ignore_errors=True)
        before = stamps()
        yield
        written = [chain for chain, stamp in stamps().items() if before.get(chain) != stamp]
        if written:
            kept.mkdir()
            chain = min(written)  # A chain comes before the try-K folders within it.
            for path in filter(Path.exists, (chain / file for file in JUDGED_FILES)):
                shutil.copyfile(path, kept / path.name)

    def _read(self, name: str, ending: dict[str, Any], job: Job) -> Trial:
        log, chain = self.folder / f"{name}.log", self.folder / f"{name}.chain"
        run = read_program_log(log, job.command.reading, job.input_file, job.like)
        if chain.exists():
            with suppress(InputError):  # If the chain failed before its first solve, the log says why.
                run, printed = read_hmc_folder(chain, job.command.reading), run
                run.inputs, run.error = printed.inputs or run.inputs, run.error or printed.error
        if ending["status"] is None:
            run.error = f"it took more than {ending['timeout']:g} s"
        elif ending["status"] and not run.error:
            run.error = f"exit status {ending['status']}{_last_line(log)}"
        elif run.is_empty and not run.error:
            run.error = "it printed no solve"
        return Trial(run, log, timed_out=ending["status"] is None, reused=False)

    def _ending(self, name: str, command: Command) -> dict[str, Any] | None:
        """How the kept run ended, unless there is none, or it ran out of time and would now have more."""
        path = self.folder / f"{name}.json"
        if not path.exists() or not path.with_suffix(".log").exists():
            return None
        ending = read_document(path, "kept run", FORMAT, _Ending)
        has_more_time = command.timeout is None or command.timeout > (ending["timeout"] or 0)
        return None if ending["status"] is None and has_more_time else ending


@contextmanager
def kept_runs(work: Path | None, kind: str, identity: Any, fresh: bool = False) -> Iterator[KeptRuns]:
    """The same `identity` gives the same folder in `work`, which one search holds at a time."""
    folder = (work or cache_folder() / "runs").absolute() / f"{kind}-{digest(json.dumps(identity))}"
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"the same {kind} is already running in {folder}") from None
    try:
        runs = KeptRuns(folder)
        if fresh:
            runs.forget_all()
        yield runs
    finally:
        lock.release()


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 300))
        lines = file.read(300).decode(errors="replace").strip().splitlines()
    return f" after: {lines[-1].strip()}" if lines else ""
