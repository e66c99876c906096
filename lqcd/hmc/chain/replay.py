"""Saving a failed solve as a record that `lqcd-solve --replay` runs."""

import itertools
import os
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from lqcd import records
from lqcd.fields.fingerprint import fingerprint
from lqcd.files import strict_json, write_text
from lqcd.gauge.links import GaugeAlgebra
from lqcd.hmc.actions.inverter import SolveFailed
from lqcd.io import save_gauge
from lqcd.io.npy import write_spinor
from lqcd.problems import provenance
from lqcd.problems.problem import Problem
from lqcd.problems.settings import OPTION_PREFIX
from lqcd.solving.preparing import METHODS

REPLAY_FILES = ("gauge.lime", "source.npy", "record.json")


def environment(fields: GaugeAlgebra) -> dict[str, Any]:
    transport = fields.transport
    return provenance.environment(fields.backend, fields.lattice.world, transport.name if transport else None)


def _new_folder(wanted: Path) -> Path:
    """An earlier failure of the same trajectory is kept, since a run may have been started from its field."""
    numbered = (wanted.with_name(f"{wanted.name}-{count}") for count in itertools.count(2))
    folder = next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path))
    folder.mkdir()
    return folder


def save_replay(failure: SolveFailed, folder: Path, fields: GaugeAlgebra) -> Path:
    """Returns the record. Collective."""
    lattice, backend = fields.lattice, fields.backend
    folder = lattice.world.on_root(lambda: _new_folder(folder))
    gauge_path, source_path, record_path = (folder / name for name in REPLAY_FILES)
    source = backend.to_host(failure.source)
    save_gauge(gauge_path, fields.with_plaquette(failure.gauge.links))
    write_spinor(source_path, source, lattice)
    files = {"gauge": gauge_path, "source": source_path, "shifts": failure.shifts}
    solver = {OPTION_PREFIX + name: value for name, value in METHODS.options_of(failure.options).items()}
    solver["solver"] = METHODS.name_of(failure.options)
    problem = replace(
        Problem.resolve(asdict(failure.quarks) | solver | files),
        gauge_fingerprint=failure.gauge.fingerprint,
        source_fingerprint=fingerprint(
            np.moveaxis(source, 0, 4) if failure.quarks.doublet else source, lattice
        ),
    )
    record = {
        "format": records.FORMAT,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
        **failure.entry,
        "lattice": list(lattice.dims),
        "inputs": problem.inputs(),
        "code": provenance.code(),
        "environment": environment(fields),
    }
    if lattice.world.is_root:
        write_text(record_path, strict_json(record) + "\n")
    lattice.world.barrier()
    return record_path
