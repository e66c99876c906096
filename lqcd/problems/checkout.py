"""The state of a git checkout. The build runs this file alone, so it imports nothing of lqcd."""

import subprocess
from pathlib import Path
from typing import Any


def checkout_state(root: Path) -> dict[str, Any]:
    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    unknown = {"commit": None, "dirty": None}
    if not (root / ".git").exists():  # an enclosing repository would be somebody else's
        return unknown
    try:
        changes = git("status", "--porcelain", "--", "lqcd", "solvers")
        return {"commit": git("rev-parse", "HEAD"), "dirty": bool(changes)}
    except (OSError, subprocess.CalledProcessError):
        return unknown
