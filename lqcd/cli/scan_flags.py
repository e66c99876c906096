"""The flag --scan of lqcd-solve: from KEY=A,B,C to the settings of each case."""

import csv
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import click

from lqcd.errors import InputError
from lqcd.problems.settings import OPTION_PREFIX

MOST_CASES = 1000


class Case(NamedTuple):
    label: str
    """The scanned settings as the user wrote them, such as "solver=cg, mu=0.004"."""
    settings: dict[str, Any]
    """The same as keys and values for `Problem.resolve`."""


class _Choice(NamedTuple):
    text: str
    name: str
    value: Any


def scanned_cases(context: click.Context, texts: Sequence[str], given: Mapping[str, Any]) -> list[Case]:
    """Every combination, with the last key varying fastest. `given` has all the flags that can be scanned."""
    axes = [_choices(context, text, given) for text in texts]
    names = [axis[0].name for axis in axes]
    for text, name in zip(texts, names, strict=True):
        if names.count(name) > 1 or given.get(name) is not None:
            raise InputError(f"--scan {text}: that setting is given twice")
    if (count := math.prod(map(len, axes))) > MOST_CASES:
        raise InputError(f"the scan has {count} cases, and may have at most {MOST_CASES}")
    return [
        Case(", ".join(each.text for each in chosen), {each.name: each.value for each in chosen})
        for chosen in itertools.product(*axes)
    ]


def _choices(context: click.Context, text: str, given: Mapping[str, Any]) -> list[_Choice]:
    key, _, listed = (part.strip() for part in text.partition("="))
    # A value with commas of its own stands in double quotes.
    values = [
        value.strip() for value in next(csv.reader([" ".join(listed.splitlines())], skipinitialspace=True))
    ]
    if not (key and values and all(values)):
        raise InputError(f"--scan {text!r} is not KEY=A,B,C")
    if len(set(values)) < len(values):
        raise InputError(f"--scan {text} has a value twice")
    key = key.removeprefix("--")
    flag = next((each for each in context.command.params if f"--{key.replace('_', '-')}" in each.opts), None)
    if flag is None:
        name = OPTION_PREFIX + key.removeprefix(OPTION_PREFIX)
        return [_Choice(f"{key}={value}", name, value) for value in values]
    if flag.name not in given:
        raise InputError(f"--{key} is not a setting of a solve, so it cannot be scanned")
    return [_Choice(f"{key}={value}", str(flag.name), flag.process_value(context, value)) for value in values]
