"""The error that users can mend."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Bad input or set-up. The message names the cause; the commands print it and exit with 2."""


def as_input_error(build: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """Call something that checks its arguments but knows nothing of this package."""
    try:
        return build(*arguments, **options)
    except ValueError as error:
        raise InputError(str(error)) from None
