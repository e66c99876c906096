"""Lines that look like a solver's, in whatever words. If no dialect knows one, the user is told of it."""

import re

_FAILURE = r"(?:\b(?:not|no|non|un)|n't)[- ]?converge|fail\w* to converge|\bdiverged|\bsolver? failed"
_OUTCOME = (
    r"\bconverge(?:d|nce) (?:in|at|after|on)\b\D{0,20}\d|\d iter(?:s|ations)?\b|\biter(?:s|ations) ?[=:] *\d"
)
_SOLVER_LINE = re.compile(f"{_FAILURE}|{_OUTCOME}", re.IGNORECASE)
_FAILURE_LINE = re.compile(_FAILURE, re.IGNORECASE)
# Eigensolvers and gauge fixing iterate too, and programs echo their limits.
_OTHER_MATTERS = re.compile(
    r"eigen(?:val|vec|sol|mode|pair)|lanczos|arnoldi|\britz|\bjdher|\bIRL\b|gauge ?fix|smear"
    r"|\bmax\w*\W+(?:\w+\W+){0,2}iter\w* ?[=:]",
    re.IGNORECASE,
)


def looks_like_a_solve(line: str) -> bool:
    return bool(_SOLVER_LINE.search(line)) and not _OTHER_MATTERS.search(line)


def tells_of_a_failure(line: str) -> bool:
    return bool(_FAILURE_LINE.search(line))
