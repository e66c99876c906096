"""What the tracker needs to know about the inputs of lqcd's records and the flags of lqcd-solve."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.problems.settings import GENERATED_SOURCES, OPTION_PREFIX, SOLVER_FLAGS

IMPLIED: dict[str, Any] = {
    "solver": "cg",
    "theta_x": 0.0,
    "theta_y": 0.0,
    "theta_z": 0.0,
    "source_site": [0, 0, 0, 0],
}
"""A stored record that lacks one of these inputs was solved with this value."""
MACHINE_INPUTS = ("backend", "grid", "transport")
"""These inputs say where a solve runs, so the tracker counts them as its environment."""
DERIVED_INPUTS = ("gauge_fingerprint", "source_fingerprint", "plugin_hash")

_SOLVER_INPUTS = (*SOLVER_FLAGS, "solver", "plugin_hash", "guess")
_DATA = ("gauge", "source", "guess", "solver.load")
_PLAIN_NAME = re.compile(r"[\w-]+")
_PLUGIN = re.compile(r"(?:.*/)?([^/]+?\.py)(:\w+)?")


def is_solver_input(name: str) -> bool:
    """Whether the input says how a system is solved, and not which system it is."""
    return name in _SOLVER_INPUTS or name.startswith(OPTION_PREFIX)


def explicit_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """A record's inputs without those that are unset or implied."""
    return {name: value for name, value in inputs.items() if value not in (None, IMPLIED.get(name))}


def names_a_file(name: str, value: Any) -> bool:
    if not isinstance(value, str) or (name == "source" and value in GENERATED_SOURCES):
        return False
    return name in _DATA or names_a_plugin(name, value)


def names_a_plugin(name: str, value: Any) -> bool:
    """A plug-in is named as FILE.py or FILE.py:NAME. In doubt the answer is yes, since it is code."""
    if name in ("solver", "recurrence") and value is not None:
        return not _PLAIN_NAME.fullmatch(str(value))
    return name not in _DATA and ".py" in str(value).lower()


def method_name(solver: Any) -> str:
    """The solver's name. For a plug-in it does not depend on the folder in which the file lies."""
    return Path(str(solver or IMPLIED["solver"])).name


def method_with_options(inputs: Mapping[str, Any]) -> str:
    """Iterations can be compared between two solves only if this is the same for both."""
    options = {
        name: value for name, value in inputs.items() if name.startswith(OPTION_PREFIX) and name not in _DATA
    }
    return method_name(inputs.get("solver")) + (json.dumps(options, sort_keys=True) if options else "")


def inputs_to_replay(record: Mapping[str, Any], path: Path, plugins: Collection[Path]) -> dict[str, Any]:
    """A record's inputs, with each plug-in replaced by the user's own file of the same name."""
    if record.get("logged") is not None:
        raise InputError(f"{path} is the record of a command, and a record never runs one: use --run")
    return {
        name: trusted_plugin(name, value, path, plugins)
        for name, value in explicit_inputs(record["inputs"]).items()
    }


def trusted_plugin(name: str, value: Any, path: Path, plugins: Collection[Path]) -> Any:
    """The value of a stored input. If it names a plug-in, that is one of `plugins` or else is refused."""
    if not names_a_plugin(name, value):
        return value
    if not (found := _PLUGIN.fullmatch(str(value))):
        raise InputError(f"{path} is damaged: its {name} is neither a name nor FILE.py:NAME")
    allowed = {plugin.name: plugin.absolute() for plugin in plugins}
    if found[1] not in allowed:
        raise InputError(
            f"{path} was solved with the plug-in {value}, and a record never runs one: "
            f"if you trust {found[1]}, name it with --plugin"
        )
    return f"{allowed[found[1]]}{found[2] or ''}"


def plugins_in(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if names_a_plugin(name, value)}


def command_line(flags: Mapping[str, Any]) -> list[str]:
    """The arguments that give these settings to lqcd-solve."""
    arguments = []
    for name, value in flags.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        text = json.dumps(text) if isinstance(text, bool) else text
        is_option = name.startswith(OPTION_PREFIX)
        flag = f"set={name.removeprefix(OPTION_PREFIX)}" if is_option else name.replace("_", "-")
        arguments.append(f"--{flag}={text}")
    return arguments
