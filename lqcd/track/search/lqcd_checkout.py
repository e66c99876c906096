"""Running the lqcd of another commit, in today's Python environment."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.track.read.record_inputs import command_line, is_solver_input
from lqcd.track.read.records import record_run
from lqcd.track.runs import Run
from lqcd.track.search.git import last_line, outside_git

# Runs under that commit's code. A commit that lacks the first module would find the installed lqcd's.
_WITHOUT_DEFAULTS = """
import json, os, sys
if os.path.exists("lqcd/problems/problem.py"):
    from lqcd.problems.problem import Problem
else:
    from lqcd.problem import Problem
flags, optional = json.loads(sys.argv[1])
problem = Problem.resolve(flags)
for name in optional:
    fewer = {key: value for key, value in flags.items() if key != name}
    try:
        if Problem.resolve(fewer) == problem:
            flags = fewer
    except ValueError:
        pass
print(json.dumps(flags))
"""


class DoesNotRun(Exception):
    """The commit gives no verdict."""


@dataclass(frozen=True)
class Checkout:
    root: Path
    timeout: float

    def solve(self, flags: Mapping[str, Any]) -> Run:
        """By this checkout's lqcd-solve, converged or not."""
        record = self._python("-m", "lqcd.cli.solve", *command_line(flags), "--json")
        try:
            return record_run(record, self.root)
        except InputError:
            raise DoesNotRun("it printed no record") from None

    def without_defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Leave out the solver settings that equal this checkout's defaults."""
        return self._python(
            "-c", _WITHOUT_DEFAULTS, json.dumps([flags, list(filter(is_solver_input, flags))])
        )

    def _python(self, *arguments: str) -> Any:
        """The JSON that a Python program prints."""
        for package in ("lqcd", "solvers"):
            if not (self.root / package / "__init__.py").exists():  # the installed one would stand in
                raise DoesNotRun(f"it has no package {package}")
        search_path = os.pathsep.join(filter(None, [str(self.root), os.environ.get("PYTHONPATH")]))
        try:
            result = subprocess.run(
                [sys.executable, "-B", *arguments],
                cwd=self.root,
                env=outside_git() | {"PYTHONPATH": search_path},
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
            raise DoesNotRun(last_line(result.stderr)) from None
