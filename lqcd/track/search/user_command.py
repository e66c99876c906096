"""Running the user's own command, so that nothing that it starts stays behind."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import psutil
from msgspec import Meta

from lqcd.errors import InputError
from lqcd.records import checked
from lqcd.track.read.logs import Reading
from lqcd.track.search.git import outside_git

INPUT = "{input}"
Timeout: Any = Annotated[float, Meta(gt=0, le=1e6)] | None

_QUOTED_INPUT = re.compile(r"""(["']?)\{input\}\1""")
_WORD_BREAKS = re.compile(r"""[\s;&|<>()'"=]+""")
_GRACE_SECONDS = 5.0
_SCRIPTS = (".py", ".sh")
_LONGEST_SCRIPT = 2**20


@dataclass(frozen=True)
class Command:
    """A line for the shell. It comes from the command line or a suite, and never from a record or a log."""

    text: str
    timeout: float | None = None
    reading: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        if not self.text.strip() or "\0" in self.text:
            raise InputError("the command to run is empty, or has a NUL in it")
        checked(self.timeout, Timeout, "the timeout is wrong")

    def words(self) -> list[str]:
        """The words that may be the names of files, with ~ and variables expanded."""
        words = []
        with suppress(ValueError):  # Only a shell can follow some quotes.
            words = [word.rstrip(";") for word in shlex.split(self.text)]
        # Names also stand next to the shell's operators, and within the quotes of `sh -c '...'`.
        words += [word for word in _WORD_BREAKS.split(self.text) if word not in words]
        return [os.path.expandvars(os.path.expanduser(word)) for word in words]

    def files(self, folder: Path) -> list[Path]:
        """The files that the command names, if it runs in `folder`."""
        return [folder / word for word in self.words() if os.path.isfile(folder / word)]

    def with_scripts(self, folder: Path) -> list[str]:
        """The command's own text, and that of each small file that it names."""
        small = [path for path in self.files(folder) if path.stat().st_size <= _LONGEST_SCRIPT]
        return [self.text, *(path.read_text(errors="replace") for path in small if os.access(path, os.R_OK))]

    def identity(self, programs: bool) -> list[Any]:
        """What a kept run depends on: the text, its scripts and perhaps programs, and some variables."""
        stamps = []
        for word in self.words():
            is_script = word.endswith(_SCRIPTS) and (programs or os.path.isabs(word))
            path = word if is_script else shutil.which(word) if programs else None
            if path and os.path.isfile(path):
                stamps.append(os.stat(path).st_mtime_ns)
        names = sorted(name for name in os.environ if name.startswith(("QUDA_", "LD_LIBRARY_PATH")))
        return [self.text, stamps, {name: os.environ[name] for name in names}]

    def execute(self, folder: Path, log: Path, input_path: Path | None) -> int | None:
        """Returns the exit status, or None if the time limit was reached."""
        quoted = shlex.quote(str(input_path.absolute())) if input_path else INPUT
        text = _QUOTED_INPUT.sub(lambda _: quoted, self.text)
        log.unlink(missing_ok=True)  # A process left over from a killed search may still write to it.
        with log.open("ab") as output:
            process = subprocess.Popen(
                text.encode(errors="surrogateescape"),  # A suite is UTF-8 in any locale.
                shell=True,
                cwd=folder,
                env=outside_git() | {"PWD": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                return process.wait(self.timeout)
            except subprocess.TimeoutExpired:
                return None
            finally:
                _end(process)


def _end(process: "subprocess.Popen[bytes]") -> None:
    """End a process and its children. SIGTERM comes first, so that mpirun or srun can end remote ranks."""
    family = []  # Some children may have left the process group.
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
