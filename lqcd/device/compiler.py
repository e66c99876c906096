"""Building kernels with the system's C++ compiler, into a cache that processes and machines can share."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lqcd.device.backend import cache_folder
from lqcd.errors import InputError
from lqcd.files import replacing

_FLAGS = ("-std=c++17", "-O2", "-fopenmp", "-fPIC", "-ffp-contract=fast", "-fno-math-errno", "-Wno-psabi")
# GCC 12 lets live temporaries of inlined functions share a stack slot, which ruins the clover term.
_GCC_STACK_FLAG = "-fstack-reuse=none"
_INSTALL = "install g++ (apt install g++, dnf install gcc-c++ or conda install cxx-compiler), or set CXX"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str
    target: str
    """The macros that it predefines. They spell out what -march=native means on this processor."""

    def build(self, text: str) -> Path:
        """A shared library of this text. Two processes may both build it: the file appears whole."""
        key = hashlib.sha256("\0".join([*self.command, self.target, text]).encode()).hexdigest()[:32]
        library = cache_folder() / "cpu" / f"{key}.so"
        try:
            if library.exists() and _is_whole(library.read_bytes()):
                return library
            library.parent.mkdir(parents=True, exist_ok=True)
            with replacing(library) as scratch:
                result = _run([*self.command, "-shared", "-x", "c++", "-", "-o", str(scratch)], text)
                if result.returncode:
                    raise RuntimeError(f"{self.version} failed on a kernel:\n{result.stderr[:2000]}")
                scratch.write_bytes(_sealed(scratch.read_bytes()))
        except (OSError, InputError) as error:
            raise InputError(
                f"cannot use the kernel cache ({error}); set LQCD_CACHE to another folder"
            ) from None
        return library


def _sealed(library: bytes) -> bytes:
    """With its hash at the end, which the loader ignores. Loading a damaged library kills the process."""
    return library + hashlib.sha256(library).digest()


def _is_whole(content: bytes) -> bool:
    return content == _sealed(content[: -hashlib.sha256().digest_size])


def find_compiler() -> Compiler:
    """CXX names the compiler, and LQCD_CXXFLAGS replaces the choice of this processor as the target."""
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    found = next(filter(None, map(shutil.which, ("g++", "c++", "clang++"))), "")
    return _probe(os.environ.get("CXX") or shlex.quote(found), os.environ.get("LQCD_CXXFLAGS", native))


@cache
def _probe(compiler: str, target_flags: str) -> Compiler:
    program = shlex.split(compiler)
    if not program or not shutil.which(program[0]):
        missing = f"{compiler} was not found" if any(program) else "none was found"
        raise InputError(f"the CPU backend needs a C++ compiler with OpenMP, and {missing}: {_INSTALL}")
    command = (*program, *_FLAGS, *shlex.split(target_flags))
    macros = _run([*command, "-dM", "-E", "-x", "c++", "-"], "")
    if macros.returncode or "_OPENMP" not in macros.stdout:
        cause = macros.stderr.strip().partition("\n")[0] or "no OpenMP"
        raise InputError(f"the C++ compiler {compiler} cannot build the CPU kernels ({cause}): {_INSTALL}")
    if "__clang__" not in macros.stdout:
        command += (_GCC_STACK_FLAG,)
    version = _run([*program, "--version"], "").stdout.partition("\n")[0]
    return Compiler(command, version, "\n".join(sorted(macros.stdout.splitlines())))


def _run(command: list[str], text: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)
