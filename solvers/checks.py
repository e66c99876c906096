"""The one place where a setting's value is checked, whether it came from Python, a flag or a file."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

MAX_COUNT = 10**9


class InputError(ValueError):
    """Bad input or set-up. The message names the cause; the commands print it and exit with 2."""


def number(name: str, value: Any, *, above: float = -math.inf, below: float = math.inf) -> float:
    if not (_is_real(value) and above < value < below):
        limits = [
            f"{word} {limit:g}"
            for word, limit in (("above", above), ("below", below))
            if math.isfinite(limit)
        ]
        kind = f"number {' and '.join(limits)}" if limits else "finite number"
        raise InputError(f"{name} must be a {kind}, not {value!r}")
    return float(value)


def fraction(name: str, value: Any) -> float:
    return number(name, value, above=0, below=1)


def numbers(name: str, values: Any, most: int) -> tuple[float, ...]:
    listed = tuple(values) if isinstance(values, Iterable) else ()
    if not 1 <= len(listed) <= most:
        raise InputError(f"{name} must be a list of 1 to {most} numbers, not of {len(listed)}")
    return tuple(number(f"each of {name}", value) for value in listed)


def integer(name: str, value: Any, least: int = 1, most: int = MAX_COUNT) -> int:
    if not (_is_real(value) and isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"{name} must be an integer from {least} to {most}, not {value!r}")
    return int(value)


def choice(name: str, value: Any, choices: Iterable[str]) -> str:
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return str(value)


def _is_real(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
