"""A git worktree of our own, so that the user's files, branch and index stay as they are."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lqcd.errors import InputError

# The user's hooks are meant for their own checkouts.
_GIT = ("git", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}")
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def outside_git() -> dict[str, str]:
    """The environment without the variables that would lead git back to the user's checkout."""
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def git(folder: Path, *arguments: str) -> str:
    result = subprocess.run(
        [*_GIT, "-C", str(folder), *arguments],
        capture_output=True,
        text=True,
        errors="surrogateescape",
        env=outside_git(),
    )
    if result.returncode:
        raise InputError(f"git {arguments[0]} failed in {folder}: {last_line(result.stderr)}")
    return result.stdout.strip()


def commit_state(folder: Path) -> dict[str, Any]:
    """The commit of a folder, and whether it has uncommitted changes. It is empty outside a repository."""
    try:
        changes = git(folder, "status", "--porcelain", "--untracked-files=no")
        return {"commit": git(folder, "rev-parse", "HEAD"), "dirty": bool(changes)}
    except (InputError, OSError):
        return {}


@contextmanager
def worktree(repository: Path, path: Path, commit: str) -> Iterator[Path]:
    """A temporary worktree at `path`. It replaces any that a killed search has left there."""
    shutil.rmtree(path, ignore_errors=True)
    git(repository, "worktree", "add", "--force", "--detach", "--no-checkout", str(path), commit)
    try:
        yield path
    finally:
        git(repository, "worktree", "remove", "--force", str(path))


def switch(root: Path, commit: str) -> None:
    """Check out a commit and delete the last build, whose program would otherwise run if this one fails."""
    git(root, "checkout", "--force", "--detach", commit)
    git(root, "clean", "-ffdxq")


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2] or "it gave no reason"
