"""The error that users can mend."""


class InputError(ValueError):
    """Bad input or set-up. The message names the cause; the commands print it and exit with 2."""
