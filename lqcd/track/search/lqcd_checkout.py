"""Running the lqcd of another commit, in today's Python environment."""

import json
import os
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.track.read.record_inputs import command_line, is_solver_input
from lqcd.track.read.records import record_run
from lqcd.track.runs import Run
from lqcd.track.search.git import last_line, outside_git

_CALL_ENTRY_POINT = (sys.executable, "-Bc", "import pkgutil, sys; pkgutil.resolve_name(sys.argv.pop(1))()")


class DoesNotRun(Exception):
    """The commit gives no verdict."""


@dataclass(frozen=True)
class Checkout:
    root: Path
    timeout: float

    def solve(self, flags: Mapping[str, Any]) -> Run:
        """Solve with this commit's lqcd-solve. A solve that does not converge is a result too."""
        try:
            return record_run(self._lqcd_solve(flags), self.root)
        except InputError:
            raise DoesNotRun("it printed no record") from None

    def without_defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Leave out the solver's settings that equal this commit's defaults. One may depend on another."""
        kept = {name: value for name, value in flags.items() if not is_solver_input(name)}
        while left_out := [name for name in flags if name not in kept]:
            with suppress(DoesNotRun):  # The defaults alone may not suit this problem.
                defaults = self._lqcd_solve(kept, "--dry-run")["inputs"]
                if not (left_out := [name for name in left_out if defaults.get(name) != flags[name]]):
                    break
            kept[left_out[0]] = flags[left_out[0]]
        return kept

    def _lqcd_solve(self, flags: Mapping[str, Any], *more: str) -> Any:
        """Run the entry point that the commit's pyproject.toml names, and return the JSON that it prints."""
        try:
            project = tomllib.loads((self.root / "pyproject.toml").read_text("utf-8"))
            entry_point = project["project"]["scripts"]["lqcd-solve"]
            packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        except (OSError, ValueError, KeyError):
            raise DoesNotRun("it has no pyproject.toml that names lqcd-solve and its packages") from None
        for package in packages:
            if not (self.root / package / "__init__.py").exists():  # Python would take the installed one.
                raise DoesNotRun(f"it has no package {package}")
        search_path = os.pathsep.join(filter(None, [str(self.root), os.environ.get("PYTHONPATH")]))
        try:
            result = subprocess.run(
                [*_CALL_ENTRY_POINT, entry_point, *command_line(flags), *more, "--json"],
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
