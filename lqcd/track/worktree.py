"""A temporary git worktree, and running the lqcd that is checked out in it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lqcd.errors import InputError

# The user's hooks are meant for their own checkouts.
GIT = ("git", "-c", f"core.hooksPath={os.devnull}")

_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class DoesNotRun(Exception):
    """The commit gives no verdict."""


def environment(code: Path) -> dict[str, str]:
    """For a process that must import lqcd from `code`, whichever one is installed."""
    kept = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    search_path = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
    # Bytecode is keyed by size and whole seconds, which two commits checked out in a row can share.
    return kept | {"PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": "1"}


def git(folder: Path, *arguments: str) -> str:
    result = subprocess.run(
        [*GIT, "-C", str(folder), *arguments],
        capture_output=True,
        text=True,
        errors="replace",
        env=environment(folder),
    )
    if result.returncode:
        raise InputError(f"git {arguments[0]} failed in {folder}: {_last_line(result.stderr)}")
    return result.stdout.strip()


@contextmanager
def temporary_worktree(repository: Path, commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="lqcd-bisect-") as scratch:
        path = Path(scratch) / "tree"
        git(repository, "worktree", "add", "--detach", str(path), commit)
        try:
            yield path
        finally:
            git(repository, "worktree", "remove", "--force", str(path))


@dataclass(frozen=True)
class Checkout:
    root: Path
    timeout: float

    def solve(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """The record of this checkout's lqcd-solve, converged or not."""
        arguments = [
            f"--{name.replace('_', '-')}={','.join(map(str, value)) if isinstance(value, list) else value}"
            for name, value in flags.items()
        ]
        return self.python("-m", "lqcd.cli.solve", *arguments, "--json")

    def python(self, *arguments: str) -> Any:
        """The JSON that a Python program prints."""
        for package in ("lqcd", "solvers"):
            if not (self.root / package / "__init__.py").exists():  # the installed one would stand in
                raise DoesNotRun(f"it has no package {package}")
        try:
            result = subprocess.run(
                [sys.executable, *arguments],
                cwd=self.root,
                env=environment(self.root),
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self.timeout,
            )
        except subprocess.TimeoutExpired:
            raise DoesNotRun(f"it took more than {self.timeout:g} s") from None
        try:
            return json.loads(result.stdout)
        except ValueError:
            raise DoesNotRun(_last_line(result.stderr)) from None


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2] or "it gave no reason"
