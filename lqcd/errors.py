"""The error that users can mend. The solvers raise it too, so it is theirs."""

from solvers.checks import InputError

__all__ = ["InputError"]
