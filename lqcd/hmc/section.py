"""Taking checked values from one block of an input file, so that no key can be overlooked."""

import difflib
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from lqcd.errors import InputError
from lqcd.io.tmlqcd_input import Entry, InputFile

T = TypeVar("T")

OVERRIDE_LINE = 0
"""The line of an entry that comes from the command line."""

_LARGEST_INTEGER = 10**9


class Section:
    """A default of None makes a key required."""

    def __init__(self, file: InputFile, entries: Mapping[str, Entry], title: str, line: int) -> None:
        self.title, self.line = title, line
        self.values: dict[str, Any] = {}
        """All that was asked for, defaults included, by lower-case key."""
        self.unused: list[Entry] = []
        self._file, self._entries = file, entries
        self._asked: dict[str, str] = {}

    def has(self, key: str) -> bool:
        return key.lower() in self._entries

    def error(self, key: str, complaint: str) -> InputError:
        entry = self._entries.get(key.lower())
        if entry is None:
            return self._file.error(self.line, f"{key} of {self.title} {complaint}")
        message = f"{entry.key} = {entry.text[:60]} {complaint}"
        return InputError(message) if entry.line == OVERRIDE_LINE else self._file.error(entry.line, message)

    def number(self, key: str, default: float | None = None, above: float = -math.inf) -> float:
        value = self._value(key, default)
        if isinstance(value, tuple):
            raise self.error(key, "must be one number, with a decimal point and no comma")
        if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
            raise self.error(key, "must be a finite number")
        if value <= above:
            raise self.error(key, f"must be above {above:g}")
        return self._kept(key, float(value))

    def integer(self, key: str, default: int | None, least: int, most: int = _LARGEST_INTEGER) -> int:
        value = self._value(key, default)
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            value = int(value)
        if type(value) is not int or not least <= value <= most:
            raise self.error(key, f"must be an integer from {least} to {most}")
        return self._kept(key, value)

    def flag(self, key: str, default: bool) -> bool:
        value = self._value(key, default)
        if not isinstance(value, bool):
            raise self.error(key, "must be yes or no")
        return self._kept(key, value)

    def text(self, key: str, default: str) -> str:
        self._asked[key.lower()] = key
        return self._kept(key, self._entries[key.lower()].text if self.has(key) else default)

    def choice(self, key: str, choices: Mapping[str, T], default: str) -> T:
        word = self._kept(key, self.text(key, default).lower())
        for name, meaning in choices.items():
            if name.lower() == word:
                return meaning
        raise self.error(key, f"is not supported: the choices are {', '.join(choices)}")

    def require(self, key: str, only: bool | float, reason: str) -> None:
        """Accept a key with the one value that changes nothing."""
        if (self.flag(key, only) if isinstance(only, bool) else self.number(key, only)) != only:
            raise self.error(key, f"is not supported: {reason}")
        del self.values[key.lower()]

    def leave_unused(self, *keys: str) -> None:
        for spelled in keys:
            key = spelled.lower()
            self._asked.setdefault(key, spelled)
            if key in self._entries and self._entries[key] not in self.unused:
                self.unused.append(self._entries[key])

    def leave_unused_from(self, *prefixes: str) -> None:
        self.leave_unused(
            *(key for key in self._entries if key.startswith(prefixes) and key not in self._asked)
        )

    def finish(self) -> None:
        """Refuse whatever nobody asked for."""
        for key, entry in self._entries.items():
            if key not in self._asked:
                close = difflib.get_close_matches(key, self._asked, 1, 0.8)
                hint = f"; did you mean {self._asked[close[0]]}?" if close else ""
                raise self.error(entry.key, f"is not supported in {self.title}{hint}")

    def _value(self, key: str, default: Any) -> Any:
        self._asked[key.lower()] = key
        if not self.has(key) and default is None:
            raise self.error(key, "is missing")
        return self._entries[key.lower()].value if self.has(key) else default

    def _kept(self, key: str, value: T) -> T:
        self.values[key.lower()] = value
        return value
