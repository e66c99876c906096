"""Assembling a kernel's text from the C++ sources, its constants and its arguments."""

import re
import struct
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

TILE = 32
"""Sites that are interleaved in memory and summed together, as in platform.h."""

STORAGE_TYPES = {"double": "double", "single": "float", "half": "short"}

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_C_TYPES = {"P": "char*", "i": "int", "d": "double", "Q": "unsigned long long"}

Signature = tuple[tuple[str, str], ...]
Constants = tuple[tuple[str, int | str], ...]


class Word64(int):
    """An argument that is an unsigned 64-bit integer."""


_CODES = ((Word64, "Q"), (int, "i"), (float, "d"))
_POINTER = struct.Struct("P")


def padded(sites: int) -> int:
    return -(-sites // TILE) * TILE


def site_bytes(storage: str, numbers: int = 24) -> int:
    """What a field of so many reals takes at a site. Half precision adds a float for the unit."""
    return {"double": 8 * numbers, "single": 4 * numbers, "half": 2 * numbers + 4}[storage]


@cache
def sources() -> dict[str, Path]:
    """Each package keeps its C++ in a folder `kernels`. They include each other by name alone."""
    return {path.name: path for path in Path(__file__).parents[1].glob("*/kernels/*")}


@cache
def read(name: str) -> str:
    return sources()[name].read_text(encoding="utf-8")


def address(array: Any) -> int:
    if array is None:
        return 0
    if not array.flags.c_contiguous:
        raise ValueError("a kernel's arrays must be contiguous")
    return array.data.ptr if hasattr(array.data, "ptr") else array.ctypes.data


class Address:
    """An argument that points at another array from one launch to the next."""

    def __init__(self) -> None:
        self.uses: list[tuple[bytearray, int]] = []
        self.target: Any = None

    def point_at(self, array: Any) -> None:
        self.target, pointer = array, address(array)
        for packed, offset in self.uses:
            _POINTER.pack_into(packed, offset, pointer)


def pack_arguments(arguments: Mapping[str, Any]) -> tuple[Signature, bytearray]:
    """The fields of `struct Args`, and its bytes. An array becomes a char*, and a tuple a C array."""
    kinds: list[Any] = []
    flat: list[Any] = []
    for value in arguments.values():
        if isinstance(value, tuple):
            kinds.append((type(value[0]), len(value)))
            flat += value
        else:
            kinds.append((type(value), None))
            flat.append(value)
    signature, packer, pointers = _struct_of(tuple(arguments), tuple(kinds))
    late = [(flat[place], offset) for place, offset in pointers if isinstance(flat[place], Address)]
    for place, _ in pointers:
        flat[place] = 0 if isinstance(flat[place], Address) else address(flat[place])
    packed = bytearray(packer.pack(*flat))
    for item, offset in late:
        item.uses.append((packed, offset))
    return signature, packed


@cache
def _struct_of(
    names: tuple[str, ...], kinds: tuple[tuple[type, int | None], ...]
) -> tuple[Signature, struct.Struct, list[tuple[int, int]]]:
    """Also gives each pointer's place among the values, and its offset in bytes."""
    signature, layout = [], ""
    for name, (kind, length) in zip(names, kinds, strict=True):
        code = next((code for base, code in _CODES if issubclass(kind, base)), "P")
        signature.append((name, f"{length or ''}{code}"))
        layout += code * (length or 1)
    pointers = [
        (place, struct.calcsize(layout[:place] + "0P")) for place, code in enumerate(layout) if code == "P"
    ]
    return tuple(signature), struct.Struct(layout + "0d"), pointers


@cache
def assemble(body: str, constants: Constants, signature: Signature, entry: str) -> str:
    """One self-contained text, so that a cache keyed on it notices any change.

    An integer constant becomes a macro, and a string names a type.
    """
    lines = [
        f"using {name} = {value};" if isinstance(value, str) else f"#define {name} {int(value)}"
        for name, value in constants
    ]
    fields = (
        f"  {_C_TYPES[code[-1]]} {name}{f'[{code[:-1]}]' if code[:-1] else ''};" for name, code in signature
    )
    included: set[str] = set()

    def inline(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _INCLUDE.sub(inline, read(match[1]))

    return _INCLUDE.sub(inline, "\n".join([*lines, "struct Args {", *fields, "};", body, entry, ""]))
