"""Solvers by name, and a tree of them as flat options, such as `preconditioner.steps`."""

import difflib
import hashlib
import inspect
import sys
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from solvers import plugins
from solvers.bicgstab import BiCGstab
from solvers.block_cg import BlockCG
from solvers.cg.solver import CG
from solvers.checks import InputError
from solvers.deflation import DeflatedCG
from solvers.gcr import GCR
from solvers.mr import MR
from solvers.polynomial import Polynomial
from solvers.solver import Solver

_WORDS = {int: "an integer", float: "a number", bool: "true or false", type(None): "none"}


@dataclass(frozen=True)
class Registry:
    built_in: Mapping[str, type[Solver]]

    def plus(self, **more: type[Solver]) -> "Registry":
        return Registry({**self.built_in, **more})

    def find(self, name: object, option: str = "solver") -> type[Solver]:
        """The class for a built-in name, an installed plug-in's name, FILE.py:NAME, or a class itself."""
        if isinstance(name, str) and name in self.built_in:
            return self.built_in[name]
        if isinstance(name, type):
            found: Any = name
        elif file := plugins.file_of(name):
            if str(name).endswith(".py"):
                raise InputError(f"name the solver's class too, as in {name}:NAME")
            found = plugins.from_file(file, str(name).rpartition(":")[2])
        elif str(name) in (points := plugins.installed("solvers")):
            found = plugins.from_package(points[str(name)])
        else:
            known = ", ".join([*self.built_in, *points])
            raise InputError(f"{option} must be one of {known} or FILE.py:NAME, not {name!r}")
        if not (isinstance(found, type) and issubclass(found, Solver)):
            raise InputError(f"{name} is not a subclass of solvers.Solver")
        if inspect.isabstract(found):
            raise InputError(f"{name} must define {', '.join(sorted(found.__abstractmethods__))}")
        return found

    def name_of(self, solver: Solver) -> str:
        kind = type(solver)
        names = {value: name for name, value in self.built_in.items()}
        if kind not in names:
            target = f"{kind.__module__}:{kind.__qualname__}"
            for name, point in plugins.installed("solvers").items():
                if point.value == target:
                    return name
        return names.get(kind) or f"{_source_of(kind)}:{kind.__qualname__}"

    def build(
        self, solver: str | Solver, given: Mapping[str, Any], fallback: Mapping[str, Any] | None = None
    ) -> Solver:
        """Build a solver. Each given option must apply, and `fallback` supplies others where they apply.

        Values may be text, as from a command line.
        """
        kind = type(solver) if isinstance(solver, Solver) else self.find(solver)
        with plugins.blaming([_source_of(kind)] if kind not in self.built_in.values() else []):
            built = self._build(
                kind, vars(solver) if isinstance(solver, Solver) else {}, given, fallback or {}, ""
            )
        if getattr(built, "steps", None) is not None:
            raise InputError("steps is for a preconditioner: a solve must meet its tolerance")
        return built

    def _build(
        self,
        kind: type[Solver],
        start: Mapping[str, Any],
        given: Mapping[str, Any],
        fallback: Mapping[str, Any],
        path: str,
    ) -> Solver:
        types = _option_types(kind)
        if unknown := sorted(key for key in given if key.partition(".")[0] not in types):
            raise InputError(f"unknown setting {path + unknown[0]!r}: {_help_with(unknown[0], kind)}")
        options = _defaults(kind) | dict(start)
        implied = kind.implied(options | dict(fallback)) - given.keys()
        for name, hint in types.items():
            is_solver = any(
                isinstance(t, type) and issubclass(t, Solver) for t in (hint, *typing.get_args(hint))
            )
            if is_solver:
                options[name] = self._build_nested(name, options.get(name), given, fallback, f"{path}{name}.")
            elif deeper := _below(name, given):
                raise InputError(f"unknown setting '{path}{name}.{min(deeper)}': {name} is not a solver")
            elif name in given or name in fallback:
                options[name] = _converted(path + name, given.get(name, fallback.get(name)), hint)
        options |= dict.fromkeys(implied)
        for name in kind.inapplicable(options) | (kind.only_on_its_own if path else set()):
            if given.get(name) is None:
                options.pop(name, None)
            elif not issubclass(kind, CG):  # which says itself what to change
                causes = [key for key in given if name in kind.inapplicable({key: options.get(key)})]
                beside = path + causes[0] if causes else "the other settings"
                raise InputError(f"{path}{name} does not apply beside {beside}")
        return kind(**options)

    def _build_nested(
        self,
        name: str,
        default: Solver | None,
        given: Mapping[str, Any],
        fallback: Mapping[str, Any],
        path: str,
    ) -> Solver | None:
        usual = default and self.name_of(default)
        recorded = fallback.get(name, usual)
        chosen = given.get(name, recorded)
        own, inherited = _below(name, given), _below(name, fallback) if chosen == recorded else {}
        if chosen in (None, "none"):
            if own:
                raise InputError(f"{path}{min(own)} needs a {name}: name one")
            return None
        if chosen == usual:
            chosen = default
        if isinstance(chosen, Solver):
            return self._build(type(chosen), vars(chosen), own, inherited, path)
        return self._build(self.find(chosen, path.removesuffix(".")), {}, own, inherited, path)

    def options_of(self, solver: Solver, path: str = "", usual: Solver | None = None) -> dict[str, Any]:
        """All options by dotted names. One that does not apply is None, and one switched off is "none".

        `usual` is what a nested solver is by default.
        """
        flat: dict[str, Any] = {}
        defaults = vars(usual) if type(usual) is type(solver) else _defaults(type(solver))
        unused = solver.inapplicable(vars(solver)) | (solver.only_on_its_own if path else set())
        for name in _option_types(type(solver)):
            value, default = getattr(solver, name), defaults.get(name)
            if name in unused:
                flat[path + name] = None
            elif isinstance(value, Solver):
                flat[path + name] = self.name_of(value)
                flat |= self.options_of(value, f"{path}{name}.", default)
            elif isinstance(value, float):
                flat[path + name] = float(value)
            else:
                flat[path + name] = "none" if value is None and default is not None else value
        return flat

    def plugin_files(self, solver: Solver) -> list[Path]:
        """The files outside the project in which a solver and those within it are defined."""
        return sorted(set(self._plugin_files(solver)))

    def _plugin_files(self, solver: Solver) -> Iterator[Path]:
        if type(solver) not in self.built_in.values():
            yield _source_of(type(solver))
        for function in (solver.variant.step, solver.variant.resume) if isinstance(solver, CG) else ():
            if not function.__module__.startswith("solvers.cg."):
                yield _source_of(function)
        for inner in solver.nested.values():
            yield from self._plugin_files(inner)

    def plugin_hash(self, solver: Solver) -> str | None:
        contents = [path.read_bytes() for path in self.plugin_files(solver) if path.is_file()]
        return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16] if contents else None


def _help_with(unknown: str, kind: type[Solver]) -> str:
    name, options = unknown.partition(".")[0], _option_types(kind)
    if isinstance(vars(kind).get(name), int | float | str) and not hasattr(Solver, name):
        return f"give {name} a type, and {kind.__name__} the decorator @dataclass(frozen=True, kw_only=True)"
    nearest = "".join(f"did you mean {each}? " for each in difflib.get_close_matches(name, options, 1, 0.8))
    return f"{nearest}{kind.__name__} has {', '.join(options)}"


def _source_of(definition: Any) -> Path:
    return Path(getattr(sys.modules.get(definition.__module__), "__file__", None) or "<interactive>")


@cache
def _option_types(kind: type[Solver]) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {option.name: hints[option.name] for option in fields(kind) if not option.name.startswith("_")}


def _defaults(kind: type[Solver]) -> dict[str, Any]:
    plain = {each.name: each.default for each in fields(kind) if each.default is not MISSING}
    return plain | {
        each.name: make() for each in fields(kind) if (make := each.default_factory) is not MISSING
    }


def _below(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key.removeprefix(f"{name}."): value for key, value in options.items() if key.startswith(f"{name}.")
    }


def _converted(name: str, value: Any, hint: Any) -> Any:
    if not isinstance(value, str):
        return value
    text, kinds = value.strip().lower(), (hint, *typing.get_args(hint))
    if text == "none" and type(None) in kinds:
        return None
    if str in kinds:
        return value
    with suppress(ValueError):  # Python reads numbers that JSON does not, such as .5 and +8
        if float in kinds or int in kinds:
            return float(text) if float in kinds else int(text)
    try:
        return msgspec.convert(text, hint, strict=False)
    except msgspec.ValidationError as error:
        wanted = [word for kind, word in _WORDS.items() if kind in kinds]
        raise InputError(
            f"{name} must be {' or '.join(wanted)}, not {value!r}" if wanted else f"{name}: {error}"
        ) from None


METHODS = Registry(
    {
        "cg": CG,
        "bicgstab": BiCGstab,
        "gcr": GCR,
        "mr": MR,
        "polynomial": Polynomial,
        "deflated-cg": DeflatedCG,
        "block-cg": BlockCG,
    }
)
