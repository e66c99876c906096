"""What a program or a batch script can rely on, as plain values. As a script it prints them for a release."""

import dataclasses
import importlib
import inspect
import json
import pkgutil

import click

_MODULES = ("lqcd", "lqcd.track", "solvers")
_BESIDES = ("lqcd.reference.Reference", "lqcd.records.read_record", "lqcd.records.add_record")


def _parameters(function):
    """The place of each that may be given by position, and the default of each that has one."""
    listed = inspect.signature(function).parameters.values()
    return {
        each.name: [
            place if each.kind < each.VAR_POSITIONAL else None,
            None if each.default is each.empty else repr(each.default).partition(" at 0x")[0],
        ]
        for place, each in enumerate(listed)
    }


def python_names():
    names = [f"{module}.{name}" for module in _MODULES for name in importlib.import_module(module).__all__]
    found = {}
    for name in (*names, *_BESIDES):
        thing = pkgutil.resolve_name(name)
        is_error = inspect.isclass(thing) and issubclass(thing, Exception)
        found[name] = _parameters(thing) if callable(thing) and not is_error else {}
        if inspect.isclass(thing) and not is_error:
            fields = (
                [each.name for each in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
            )
            for member in sorted(each for each in {*dir(thing), *fields} if not each.startswith("_")):
                value = getattr(thing, member, None)
                found[f"{name}.{member}"] = _parameters(value) if inspect.isfunction(value) else {}
    return found


def flags():
    found = {}
    for name in ("solve", "track", "gauge", "hmc", "bench", "info"):
        top = importlib.import_module(f"lqcd.cli.{name}").cli
        for part, command in getattr(top, "commands", {"": top}).items():
            options = [each for each in command.params if isinstance(each, click.Option)]
            found[f"lqcd-{name} {part}".strip()] = sorted(flag for each in options for flag in each.opts)
    return found


if __name__ == "__main__":
    print(json.dumps({"python": python_names(), "flags": flags()}))
