"""The syntax of tmLQCD input files. What the keys mean is left to the caller."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from lqcd.errors import InputError

Scalar = bool | int | float | str
Value = Scalar | tuple[Scalar, ...]

_LARGEST_BYTES = 2**20
_LONGEST_MESSAGE = 1000  # messages quote the file, whose lines may be of any length
_BEGIN = re.compile(r"begin(\w+)(?:\s+(\w+))?", re.IGNORECASE)
_END = re.compile(r"end(\w+)", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"([\w.]+)\s*=([^=]*)")
_INTEGER = re.compile(r"[-+]?\d{1,30}")
_REAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([ed][-+]?\d+)?")
_SPELLINGS = {"externalinverter": "ExternalInverter", "ddalphaamg": "DDalphaAMG"}
_KEYS_THAT_KEEP_CASE = ("name", "file", "path")


@dataclass(frozen=True)
class Entry:
    """One `Key = value` line. `key` and `text` are its two sides as typed, without the comment."""

    key: str
    text: str
    value: Value
    """A number, a bool for yes and no, a keyword in lower case, a name as typed, or a tuple for a list."""
    line: int


@dataclass(frozen=True)
class Block:
    """The lines from `BeginKind TYPE` to `EndKind`. `kind` is kept in lower case, and `type` in capitals."""

    kind: str
    type: str | None
    line: int
    entries: dict[str, Entry] = field(default_factory=dict)
    """The entries by lower-case key. The last of several with one key counts, as in tmLQCD."""

    @property
    def name(self) -> str:
        """The `Name`, or else the type, or else the kind. It need not be unique."""
        return self.entries["name"].text if "name" in self.entries else self.type or self.kind

    def with_keys(self, values: Mapping[str, object]) -> "Block":
        return replace(self, entries=with_keys(self.entries, values))


@dataclass(frozen=True)
class InputFile:
    path: Path
    globals: dict[str, Entry]
    """The entries outside all blocks, by lower-case key."""
    blocks: list[Block]

    def error(self, line: int, message: str) -> InputError:
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
        return InputError(f"{self.path}, line {line}: {message}")


def read_input(path: Path) -> InputFile:
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_LARGEST_BYTES + 1)
    if len(text) > _LARGEST_BYTES:
        raise InputError(f"{path} is not a tmLQCD input file: it is larger than 1 MiB")
    return parse_input(text, path)


def parse_input(text: str, path: Path) -> InputFile:
    result = InputFile(Path(path), {}, [])
    block = None
    for number, typed in enumerate(text.split("\n"), 1):
        line = typed.partition("#")[0].strip()
        if assignment := _ASSIGNMENT.fullmatch(line):
            key, value = assignment[1], assignment[2].strip()
            if not value:
                raise result.error(number, f"{key} has no value")
            entries = block.entries if block else result.globals
            entries[key.lower()] = Entry(key, value, parse_value(key, value), number)
        elif begin := _BEGIN.fullmatch(line):
            if block:
                raise result.error(number, f"the {block.kind} block of line {block.line} has not ended")
            block = Block(begin[1].lower(), begin[2] and begin[2].upper(), number)
            if block.kind == "monomial" and block.type is None:
                raise result.error(number, f"{line} needs a type, such as DET")
            result.blocks.append(block)
        elif end := _END.fullmatch(line):
            if block is None or block.kind != end[1].lower():
                raise result.error(number, f"{line} has no Begin{end[1]} before it")
            block = None
        elif line:
            raise result.error(number, f"expected one 'Key = value', Begin... or End..., not {line[:60]!r}")
    if block:
        raise result.error(block.line, f"this {block.kind} block never ends")
    if not result.globals and not result.blocks:
        raise InputError(f"{path} is not a tmLQCD input file: it has no settings")
    return result


def with_keys(entries: Mapping[str, Entry], values: Mapping[str, object]) -> dict[str, Entry]:
    """The entries in the order of their lines, with these values. A new key comes last."""
    changed = dict(sorted(entries.items(), key=lambda item: item[1].line))
    for key, value in values.items():
        line = entries[key.lower()].line if key.lower() in entries else _LARGEST_BYTES
        changed[key.lower()] = Entry(key, str(value), parse_value(key, str(value)), line)
    return changed


def input_text(file: InputFile) -> str:
    """The text of a file, with its entries in their present order and without its comments."""
    lines = [f"{entry.key} = {entry.text}" for entry in file.globals.values()]
    for block in file.blocks:
        kind = _SPELLINGS.get(block.kind, block.kind.capitalize())
        inside = (f"  {entry.key} = {entry.text}" for entry in block.entries.values())
        lines += ["", f"Begin{kind} {block.type or ''}".rstrip(), *inside, f"End{kind}"]
    return "\n".join(lines) + "\n"


def parse_value(key: str, text: str) -> Value:
    if key.lower().endswith(_KEYS_THAT_KEEP_CASE):
        return text
    if "," in text:
        return tuple(_scalar(item.strip()) for item in text.split(",") if item.strip())
    return _scalar(text)


def _scalar(text: str) -> Scalar:
    word = text.lower().replace("\N{MINUS SIGN}", "-")
    if _INTEGER.fullmatch(word):
        return int(word)
    if _REAL.fullmatch(word):
        return float(word.replace("d", "e"))
    return {"yes": True, "no": False}.get(word, word)
