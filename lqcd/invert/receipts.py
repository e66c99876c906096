"""How a job knows its own finished results: by a hash of their recipe, which lists all that they depend on.

A spinor file has that hash in its text. The files of measurements have no room for one, so each leaves an
empty file in a hidden folder, named by the hash of its recipe and its content.

Stored files hold these hashes, so a recipe must never change within a VERSION.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from lqcd.tmlqcd.settings import FlowMeasurement, Measurement, PolyakovMeasurement, Quarks, Solver

VERSION = 1
_FOLDER = ".lqcd-invert"


def digest(recipe: list[Any]) -> str:
    return hashlib.sha256(json.dumps([VERSION, recipe]).encode()).hexdigest()[:16]


def solve_recipe(quarks: Quarks, solver: Solver) -> list[Any]:
    masses = quarks.two_kappa_mu, quarks.two_kappa_mubar, quarks.two_kappa_epsbar
    return [quarks.kappa, quarks.csw, quarks.thetas, masses, solver.squared_residual, solver.relative]


def measurement_recipe(measurement: Measurement, seed: int) -> list[Any]:
    if isinstance(measurement, FlowMeasurement):
        return [measurement.step, measurement.time]
    if isinstance(measurement, PolyakovMeasurement):
        return [measurement.direction]
    return [seed, *solve_recipe(measurement.quarks, measurement.solver)]


def has_receipt(path: Path, recipe: list[Any], text: str) -> bool:
    return _receipt(path, recipe, text).exists()


def leave_receipt(path: Path, recipe: list[Any], text: str) -> None:
    """Do this before the text is stored, or a job that is killed in between would not know its own file."""
    receipt = _receipt(path, recipe, text)
    receipt.parent.mkdir(exist_ok=True)
    receipt.touch()


def _receipt(path: Path, recipe: list[Any], text: str) -> Path:
    return path.parent / _FOLDER / digest([path.name, recipe, text])
