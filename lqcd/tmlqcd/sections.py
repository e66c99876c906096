"""Taking checked values from one block of an input file, so that no key can be overlooked."""

import difflib
import math
import string
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from lqcd.errors import InputError
from lqcd.tmlqcd.syntax import Block, Entry, InputFile
from solvers import checks

T = TypeVar("T")

OVERRIDE_LINE = 0
"""The line of an entry that comes from the command line."""

_LONGEST_QUOTE = 60
_MISSPELT = 0.85  # the likeness from which on a key is taken for a misspelling of another


def nearest_key(typed: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The known key that is most like the typed one, whatever their case. A likeness of 1 is equality."""
    spellings = {key.lower(): key for key in known}
    close = difflib.get_close_matches(typed.lower(), spellings, 1, likeness)
    return spellings[close[0]] if close else None


class Section:
    """The keys of a block, or the global keys. Asking for one with a default of None makes it required."""

    def __init__(self, file: InputFile, entries: Mapping[str, Entry], title: str, line: int) -> None:
        self.title, self.line = title, line
        self.values: dict[str, Any] = {}
        """The value of each key that was asked for, defaults included, by lower-case key."""
        self.unused: list[Entry] = []
        self.notes: list[str] = []
        self.objections: list[str] = []
        """Why a run would compute something other than the input seems to ask for."""
        self._file, self._entries = file, entries
        self._asked: dict[str, str] = {}

    def has(self, key: str) -> bool:
        return key.lower() in self._entries

    def keys_from(self, prefix: str) -> list[str]:
        """The lower-case keys that begin like this."""
        return [key for key in self._entries if key.startswith(prefix)]

    def line_of(self, key: str) -> int:
        """The line of the key, or that of the block if the key is left out."""
        return self._entries[key.lower()].line if self.has(key) else self.line

    def error(self, key: str, complaint: str) -> InputError:
        return InputError(self._about(key, complaint))

    def note(self, key: str, remark: str) -> None:
        if (text := self._about(key, remark)) not in self.notes:
            self.notes.append(text)

    def object_to(self, key: str, complaint: str) -> None:
        """Note an objection. It is not raised here, because a stored chain must still be able to go on."""
        self.objections.append(self._about(key, complaint))

    def is_nonzero(self, key: str) -> bool:
        return self.has(key) and self._entries[key.lower()].value != 0

    def number(
        self, key: str, default: float | None = None, above: float = -math.inf, below: float = math.inf
    ) -> float:
        value = self._value(key, default)
        if isinstance(value, tuple):
            raise self.error(key, "must be one number, with a decimal point and no comma")
        return self.keep(key, self._checked(checks.number, key, value, above=above, below=below))

    def integer(self, key: str, default: int | None, least: int, most: int = checks.MAX_COUNT) -> int:
        value = self._value(key, default)
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            value = int(value)
        return self.keep(key, self._checked(checks.integer, key, value, least, most))

    def integers(self, key: str, least: int, most: int) -> list[int]:
        """A list with commas, which is empty if the key is left out."""
        value = self._value(key, ())
        whole = (int(n) if isinstance(n, float) and n.is_integer() else n for n in np.ravel(value).tolist())
        return self.keep(key, [self._checked(checks.integer, key, n, least, most) for n in whole])

    def flag(self, key: str, default: bool) -> bool:
        return self.keep(key, self.choice(key, {"yes": True, "no": False}, "yes" if default else "no"))

    def text(self, key: str, default: str) -> str:
        self._asked[key.lower()] = key
        return self.keep(key, self._entries[key.lower()].text if self.has(key) else default)

    def word(self, key: str, choices: Collection[str], default: str) -> str:
        typed = self.text(key, default)
        name = next((name for name in choices if name.lower() == typed.lower()), typed)
        self.keep(key, typed.lower())
        return self._checked(checks.choice, key, name, choices)

    def choice(self, key: str, choices: Mapping[str, T], default: str) -> T:
        return choices[self.word(key, choices, default)]

    def keep(self, key: str, value: T) -> T:
        """Record a key's resolved value, which a chain's checkpoint then stores."""
        self.values[key.lower()] = value
        return value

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
        """Leave unused all other keys that begin like this, and object to those that look misspelt."""
        others = [key for key in self._entries if key.startswith(prefixes) and key not in self._asked]
        for key in others:
            if meant := nearest_key(key, self._asked.values(), _MISSPELT):
                self.object_to(key, f"is not supported in {self.title}; did you mean {meant}?")
        self.leave_unused(*(self._entries[key].key for key in others))

    def finish(self) -> None:
        """Refuse whatever nobody asked for."""
        for key in self._entries:
            if key not in self._asked:
                meant = nearest_key(key, self._asked.values())
                hint = f"; did you mean {meant}?" if meant else ""
                raise self.error(key, f"is not supported in {self.title}{hint}")

    def _value(self, key: str, default: Any) -> Any:
        self._asked[key.lower()] = key
        if not self.has(key) and default is None:
            raise self._missing(key)
        return self._entries[key.lower()].value if self.has(key) else default

    def _missing(self, key: str) -> InputError:
        """A key that differs only in its final number, as kappa2 from kappa, is not a misspelling."""
        stem = key.lower().rstrip(string.digits)
        others = (each for each in self._entries.keys() - self._asked if each.rstrip(string.digits) != stem)
        if typed := nearest_key(key, others, _MISSPELT):
            return self.error(typed, f"is there, but {key} of {self.title} is missing; did you mean {key}?")
        return self._file.error(self.line, f"{key} of {self.title} is missing")

    def _checked(self, check: Callable[..., T], key: str, value: Any, *limits: Any, **named: Any) -> T:
        try:
            return check(key, value[:_LONGEST_QUOTE] if isinstance(value, str) else value, *limits, **named)
        except InputError as error:
            raise InputError(self._located(key, str(error))) from None

    def _about(self, key: str, predicate: str) -> str:
        if entry := self._entries.get(key.lower()):
            return self._located(key, f"{entry.key} = {entry.text[:_LONGEST_QUOTE]} {predicate}")
        return self._located(key, f"leaving {key} out of {self.title} {predicate}")

    def _located(self, key: str, message: str) -> str:
        line = self.line_of(key)
        return message if line == OVERRIDE_LINE else str(self._file.error(line, message))


class Sections:
    """Hands out the sections of a file, and keeps them, to account for every key in the end."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self.top = Section(file, file.globals, "the global settings", 1)
        self.taken, self.blocks_left = [self.top], list(file.blocks)
        self.quda = self.take(
            [each for each in self.blocks("externalinverter") if each.type == "QUDA"], "the QUDA block"
        )

    def blocks(self, kind: str) -> list[Block]:
        return [block for block in self.file.blocks if block.kind == kind]

    def take(self, blocks: Sequence[Block], title: str) -> Section:
        """Merge these blocks into one section, whose keys must then all be accounted for."""
        entries = {key: entry for block in blocks for key, entry in block.entries.items()}
        self.blocks_left = [block for block in self.blocks_left if block not in blocks]
        self.taken.append(Section(self.file, entries, title, blocks[0].line if blocks else 1))
        return self.taken[-1]
