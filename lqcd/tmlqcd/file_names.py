"""The names that tmLQCD gives to its logs, its saved gauge fields and its measurements."""

import re

OUTPUT, REVERSALS = "output.data", "return_check.data"
POLYAKOV_STEM = "polyakovloop_dir"
_MEASUREMENT = re.compile(r"(?:onlinemeas(?:\.[st]\d+)?|gradflow)\.(\d{6,15})")


def configuration_name(number: int) -> str:
    return f"conf.{number:04}"


def flow_name(trajectory: int) -> str:
    return f"gradflow.{trajectory:06}"


def polyakov_name(direction: int) -> str:
    return f"{POLYAKOV_STEM}{direction}"


def correlator_name(trajectory: int, infix: str = "") -> str:
    """The infix tells the files of one trajectory apart: .s003 is a sample, and .t003 a time slice."""
    return f"onlinemeas{infix}.{trajectory:06}"


def measured_trajectory(name: str) -> int | None:
    """The trajectory in the name of a measurement's file, or None for any other name."""
    found = _MEASUREMENT.fullmatch(name)
    return int(found[1]) if found else None
