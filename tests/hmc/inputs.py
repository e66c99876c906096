"""Small input files, and the objects that they stand for. Every multi-shift solve here has three shifts,
since each count costs a compilation."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from lqcd.device import choose_backend
from lqcd.gauge.links import GaugeAlgebra, Stream
from lqcd.geometry.lattice import Lattice
from lqcd.geometry.world import ALONE
from lqcd.hmc.chain.markov import Listener, open_chain
from lqcd.hmc.chain.migration import migrate_input
from lqcd.hmc.input import building
from lqcd.hmc.input.reader import read_settings
from lqcd.tmlqcd.syntax import read_input

TIGHT = {"ForcePrecision": 1e-24, "AcceptancePrecision": 1e-24, "Timescale": 1}
LIGHT = {"kappa": 0.125, "2KappaMu": -0.07, **TIGHT}
DOUBLET = {
    "kappa": 0.12,
    "2KappaMuBar": 0.13,
    "2KappaEpsBar": 0.09,
    "StildeMin": 0.01,
    "StildeMax": 4.5,
    **TIGHT,
}
SINGLE = {"kappa": 0.12, "StildeMin": 0.01, "StildeMax": 4.5, "Solver": "cgmms", **TIGHT}
TWISTED = {"ThetaX": 0.3, "ThetaY": -0.5, "ThetaZ": 1}
FACTORS = {"DegreeOfRational": 6, "Cmin": 2, "Cmax": 4}

MONOMIALS = {
    "wilson": ("GAUGE", {"Type": "Wilson", "beta": 5.6, "Timescale": 0}),
    "tlsym": ("GAUGE", {"Type": "tlsym", "beta": 3.9, "Timescale": 0}),
    "iwasaki": ("GAUGE", {"Type": "Iwasaki", "beta": 2.1, "Timescale": 0}),
    "det": ("DET", LIGHT),
    "detratio": ("DETRATIO", LIGHT | {"kappa2": 0.11, "2KappaMu2": 0.3}),
    "heavy": ("CLOVERDET", LIGHT | {"CSW": 1.3, "rho": 0.4}),
    "light": ("CLOVERDETRATIO", LIGHT | {"CSW": 1.3, "rho": 0.02, "rho2": 0.4}),
    "rat": ("NDRAT", DOUBLET | FACTORS),
    "cloverrat": ("NDCLOVERRAT", DOUBLET | FACTORS | {"CSW": 1.1, "AddTrLog": "yes"}),
    "cor": ("NDRATCOR", DOUBLET | {"DegreeOfRational": 3}),
    "doublet": ("NDCLOVERRAT", DOUBLET | {"CSW": 1.1, "DegreeOfRational": 3, "Cmax": 2, "AddTrLog": "yes"}),
    "clovercor": ("NDCLOVERRATCOR", DOUBLET | {"CSW": 1.1, "DegreeOfRational": 3}),
    "single": ("RAT", SINGLE | FACTORS),
    "singlecor": ("RATCOR", SINGLE | {"DegreeOfRational": 3}),
    "strange": ("CLOVERRAT", SINGLE | {"CSW": 1.1, "DegreeOfRational": 3, "Cmax": 2, "AddTrLog": "yes"}),
    "strangecor": ("CLOVERRATCOR", SINGLE | {"CSW": 1.1, "DegreeOfRational": 3}),
}
FOUR_FLAVOURS = ("iwasaki", "heavy", "light", "doublet", "clovercor")
TWO_FLAVOURS = ("wilson", "heavy", "light")


def lines(keys):
    return "".join(f"{key} = {value}\n" for key, value in keys.items() if value is not None)


def text(names=TWO_FLAVOURS, dims=(2, 2, 2, 2), top=(), integrator=(), **changes):
    """`changes` has further keys by monomial. None takes a key away."""
    extents = dict(zip(("LX", "LY", "LZ", "T"), dims, strict=True))
    parts = [lines(extents | {"ThetaT": 0.7, "StartCondition": "hot", "NSave": 0} | dict(top))]
    for name in names:
        kind, keys = MONOMIALS[name]
        parts.append(
            f"BeginMonomial {kind}\n{lines({'Name': name} | keys | changes.get(name, {}))}EndMonomial\n"
        )
    steps = {"NumberOfTimescales": 2, "Tau": 0.3, "IntegrationSteps0": 2, "IntegrationSteps1": 2}
    return "".join([*parts, f"BeginIntegrator\n{lines(steps | dict(integrator))}EndIntegrator\n"])


def write(folder, content, name="hmc.input"):
    path = Path(folder, name)
    path.write_bytes(content.encode())
    return path


def file_of(content):
    with tempfile.TemporaryDirectory() as folder:
        return read_input(write(folder, content))


def settings_of(content, **overrides):
    return read_settings(file_of(content), **overrides)


def fields_of(dims, backend="cpu", world=ALONE, grid=None):
    return GaugeAlgebra(Lattice.split(dims, world, grid), choose_backend(backend, world))


def dynamics_of(content, backend="cpu", **ranks):
    settings = settings_of(content)
    return building.dynamics_of(settings, fields_of(settings.lattice.dims, backend, **ranks))


def block(kind, name, **keys):
    return f"Begin{kind} {name}\n{lines(keys)}End{kind}\n"


def rough_gauge(fields):
    """With a plaquette of about a half."""
    return fields.gauge(fields.drifted(fields.unit_links(), fields.momenta(Stream(99, 0, 0)), 0.25))


@contextmanager
def photographs(folder):
    """Yields a list that gains a copy of the folder before each step that makes something durable."""
    states = []

    def photographing(function):
        def wrapper(*arguments):
            states.append(shutil.copytree(folder, folder.with_name(f"state-{len(states)}")))
            return function(*arguments)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", photographing(os.fsync))
        patch.setattr(Path, "replace", photographing(Path.replace))
        yield states


def solves(folder):
    return [json.loads(line) for line in (folder / "solves.jsonl").read_text().splitlines()]


def content_of(folder):
    """All but the times."""
    return {
        "rows": [row.split()[:-1] for row in (folder / "output.data").read_text().splitlines()],
        "solves": [entry | {"seconds": None} for entry in solves(folder)],
        "reversals": [path.read_text() for path in folder.glob("return_check.data")],
        "fields": {path.name: path.read_bytes() for path in folder.glob("[cf]*")},
        "files": sorted(path.name for path in folder.iterdir() if path.name != ".lock"),
    }


class Heard(Listener):
    def __init__(self):
        self.warnings = []

    def warn(self, message):
        self.warnings.append(message)


def run_chain(content, folder, length, backend="cpu", force=False, **overrides):
    """The summary, with the warnings. A length of None leaves it to the input."""
    file, kept = migrate_input(file_of(content), folder)
    heard, settings = Heard(), read_settings(file, **overrides)
    with open_chain(settings, folder, heard, backend=backend, force=force) as chain:
        return chain.extend(chain.length_asked_by_input if length is None else length) | {
            "warnings": kept + heard.warnings
        }
