"""What differs between two runs, and what may be blamed for a regression."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lqcd.problems.settings import GENERATED_SOURCES
from lqcd.track.read.record_inputs import method_name, plugins_in
from lqcd.track.runs import Run

GROUPS = ("inputs", "code", "environment")

_Differences = dict[str, list[Any]]
_SOURCE_ORIGINS = {
    "gauge",
    "gauge_fingerprint",
    "tile",
    "source",
    "source_site",
    "source_time",
    "seed",
    "system",
    "two_kappa_mubar",
}


@dataclass
class Changes:
    """`{name: [old, new]}` for each group, and the groups that may hide further changes."""

    inputs: _Differences = field(default_factory=dict)
    code: _Differences = field(default_factory=dict)
    environment: _Differences = field(default_factory=dict)
    unknown: set[str] = field(default_factory=set)

    @property
    def cause(self) -> str:
        changed = [group for group in GROUPS if getattr(self, group)]
        if len(changed) > 1:
            return "confounded"
        if not changed or (changed == ["code"] and self.unknown - {"code"}):
            return "unknown"
        return changed[0]

    def document(self) -> dict[str, Any]:
        unknown = [group for group in GROUPS if group in self.unknown]
        return {f"changed_{group}": getattr(self, group) for group in GROUPS} | {"unknown": unknown}


def changes_between(old: Run, new: Run) -> Changes:
    changes = Changes()
    if old.inputs is None or new.inputs is None or old.kind != new.kind:
        changes.unknown.add("inputs")
    else:
        changes.inputs = _input_differences(old.inputs, new.inputs)
    changes.inputs = changes.inputs or _printed_differences(old.printed, new.printed)

    for name, values in _differences(old.code, new.code).items():
        if None not in values and not (name.endswith("commit") and _same_commit(*values)):
            changes.code[name] = values
    if not (
        _is_known_exactly(old.code) and _is_known_exactly(new.code) and old.code.keys() == new.code.keys()
    ):
        changes.unknown.add("code")

    shared = old.environment.keys() & new.environment.keys()
    differences = _differences(old.environment, new.environment)
    changes.environment = {name: values for name, values in differences.items() if name in shared}
    if not shared or differences.keys() - shared:
        changes.unknown.add("environment")
    return changes


def merged(labelled: Iterable[tuple[str, Changes]]) -> Changes:
    """The changes of several pairs of runs. A name that changed in different ways gets the pair's label."""
    total = Changes()
    for label, changes in labelled:
        total.unknown |= changes.unknown
        for group in GROUPS:
            listed = getattr(total, group)
            for name, values in getattr(changes, group).items():
                listed[name if listed.get(name, values) == values else f"{label.lower()}: {name}"] = values
    return total


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> _Differences:
    return {name: [old.get(name), new.get(name)] for name in {**old, **new} if old.get(name) != new.get(name)}


def _input_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> _Differences:
    differences = _differences(old, new)
    for name in ("shifts", "two_kappa_mu"):
        if name in differences and _same_items(*differences[name]):
            del differences[name]
    if old.get("plugin_hash") and "plugin_hash" not in differences:
        for name in plugins_in(old).keys() & differences.keys():
            if method_name(old[name]) == method_name(new.get(name)):
                del differences[name]
    for name in ("gauge", "source"):
        fingerprint = f"{name}_fingerprint"
        named = name in differences and any(value in GENERATED_SOURCES for value in differences[name])
        if old.get(fingerprint) and fingerprint not in differences and not named:
            differences.pop(name, None)  # This is the same content under another path.
    # A fingerprint is worth listing only when nothing else accounts for it.
    if differences.keys() & _SOURCE_ORIGINS:
        differences.pop("source_fingerprint", None)
    if "gauge" in differences:
        differences.pop("gauge_fingerprint", None)
    return differences


def _printed_differences(old: Mapping[str, set[Any]], new: Mapping[str, set[Any]]) -> _Differences:
    def shown(values: set[Any]) -> Any:
        return min(values) if len(values) == 1 else sorted(values)

    # A log that ends early shows only some of the values, which is no change.
    return {
        name: [shown(old[name]), shown(new[name])]
        for name in old
        if name in new and old[name] - new[name] and new[name] - old[name]
    }


def _same_items(old: Any, new: Any) -> bool:
    return isinstance(old, list) and isinstance(new, list) and sorted(old, key=repr) == sorted(new, key=repr)


def _same_commit(old: Any, new: Any) -> bool:
    """Git abbreviates a hash to different lengths in different clones."""
    shorter, longer = sorted((str(old), str(new)), key=len)
    return len(shorter) >= 7 and longer.startswith(shorter)


def _is_known_exactly(code: Mapping[str, Any]) -> bool:
    edited = any(value for name, value in code.items() if name.endswith("dirty"))
    return bool(code) and None not in code.values() and not edited
