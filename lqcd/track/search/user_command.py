"""Running the user's own command, and keeping its logs so that a search can resume."""

import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout
from msgspec import Struct

from lqcd.device.backend import cache_folder
from lqcd.errors import InputError
from lqcd.files import strict_json, write_text
from lqcd.records import read_document
from lqcd.tmlqcd.syntax import InputFile
from lqcd.track.read.logs import Reading
from lqcd.track.read.versions import read_program_log
from lqcd.track.runs import Run
from lqcd.track.search.git import outside_git
from solvers import checks

FORMAT = 1
"""Of the file that says how a kept run ended."""
INPUT = "{input}"

_QUOTED_INPUT = re.compile(r"""(["']?)\{input\}\1""")
_GRACE_SECONDS = 5.0
_STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
_STOPPED_FROM_OUTSIDE = {status for number in _STOPPING for status in (-number, 128 + number)}
_SCRIPTS = (".py", ".sh")


class _Ending(Struct):
    status: int | None
    timeout: float | None


@dataclass(frozen=True)
class Command:
    """A line for the shell. It comes from the command line or a suite, and never from a record or a log."""

    text: str
    timeout: float | None = None
    reading: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        if not self.text.strip() or "\0" in self.text:
            raise InputError("the command to run is empty, or has a NUL in it")
        if self.timeout is not None:
            checks.number("timeout", self.timeout, above=0)

    def identity(self, programs: bool) -> list[Any]:
        """What a kept run depends on: with the scripts that it names, and perhaps the programs."""
        stamps = []
        with suppress(ValueError):  # quotes that only a shell can follow
            for word in shlex.split(self.text):
                word = word.rstrip(";")
                is_script = word.endswith(_SCRIPTS) and (programs or os.path.isabs(word))
                path = word if is_script else shutil.which(word) if programs else None
                if path and os.path.isfile(path):
                    stamps.append(os.stat(path).st_mtime_ns)
        names = sorted(name for name in os.environ if name.startswith(("QUDA_", "LD_LIBRARY_PATH")))
        return [self.text, stamps, {name: os.environ[name] for name in names}]


@dataclass
class Trial:
    """One run of a command. Its `run.error` also tells of a bad exit status, or the lack of any solve."""

    run: Run
    timed_out: bool
    reused: bool

    def describe(self) -> dict[str, Any]:
        return {"error": self.run.error, "log": str(self.run.path), "reused": self.reused}


class KeptRuns:
    """A folder with a log for each run of one search, and beside it a file that says how the run ended."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def trial(
        self,
        name: str,
        command: Command,
        place: Callable[[], AbstractContextManager[Path]],
        input_file: InputFile | None = None,
        like: InputFile | None = None,
    ) -> Trial:
        """Run in the folder that `place` provides, unless a run of this name has ended before."""
        log, ending = self.folder / f"{name}.log", self._ending(name, command)
        reused = ending is not None
        if ending is None:
            quoted = shlex.quote(str(input_file.path.absolute())) if input_file else INPUT
            self.forget(name)
            with place() as folder:
                status = _execute(
                    _QUOTED_INPUT.sub(lambda _: quoted, command.text), folder, log, command.timeout
                )
            ending = {"format": FORMAT, "command": command.text, "status": status, "timeout": command.timeout}
            if status not in _STOPPED_FROM_OUTSIDE:  # as when the batch job around us ends
                write_text(log.with_suffix(".json"), strict_json(ending) + "\n")
        run = read_program_log(log, command.reading, input_file, like)
        if ending["status"] is None:
            run.error = f"it took more than {ending['timeout']:g} s"
        elif ending["status"] and not run.error:
            run.error = f"exit status {ending['status']}{_last_words(log)}"
        elif run.is_empty and not run.error:
            run.error = "it printed no solve"
        return Trial(run, ending["status"] is None, reused)

    def forget(self, name: str) -> None:
        """Keep the log, but run again next time."""
        (self.folder / f"{name}.json").unlink(missing_ok=True)

    def _ending(self, name: str, command: Command) -> dict[str, Any] | None:
        path = self.folder / f"{name}.json"
        if not path.exists() or not path.with_suffix(".log").exists():
            return None
        ending = read_document(path, "kept run", FORMAT, _Ending)
        has_more_time = command.timeout is None or command.timeout > (ending["timeout"] or 0)
        return None if ending["status"] is None and has_more_time else ending


@contextmanager
def kept_runs(work: Path | None, kind: str, identity: Any, fresh: bool) -> Iterator[KeptRuns]:
    """The same `identity` gives the same folder in `work`, which one search holds at a time."""
    folder = (work or cache_folder() / "runs").absolute() / f"{kind}-{digest(json.dumps(identity))}"
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"the same {kind} is already running in {folder}") from None
    try:
        for ending in folder.glob("*.json") if fresh else ():
            ending.unlink()
        yield KeptRuns(folder)
    finally:
        lock.release()


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _execute(text: str, folder: Path, log: Path, timeout: float | None) -> int | None:
    """The exit status, or None after the time limit. Nothing that the command started stays behind."""
    log.unlink(missing_ok=True)  # the orphan of a search that was killed may still write to it
    with log.open("ab") as output:
        process = subprocess.Popen(
            text.encode(errors="surrogateescape"),  # a suite is UTF-8 in any locale
            shell=True,
            cwd=folder,
            env=outside_git(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            _end(process)


def _end(process: "subprocess.Popen[bytes]") -> None:
    """Politely first, so that mpirun or srun can end its ranks on other nodes."""
    family = []  # some may have left the process group
    if process.poll() is None:
        with suppress(psutil.Error):
            family = psutil.Process(process.pid).children(recursive=True)
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        for member in family:
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(member.pid) != process.pid:
                    member.send_signal(number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while (process.poll() is None or any(map(_is_alive, family))) and time.monotonic() < deadline:
            time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _last_words(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 300))
        lines = file.read(300).decode(errors="replace").strip().splitlines()
    return f" after: {lines[-1].strip()}" if lines else ""
