"""The measurements of an input file, as the text of tmLQCD's files. They leave the field as it is."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.files import naming, write_text
from lqcd.gauge.links import GaugeAlgebra
from lqcd.measure.flow import gradient_flow
from lqcd.measure.mesons import Correlators, correlators
from lqcd.measure.polyakov import polyakov_loop
from lqcd.measure.sources import slice_noise
from lqcd.tmlqcd.file_names import POLYAKOV_STEM, correlator_name, flow_name, polyakov_name
from lqcd.tmlqcd.quark_solver import QuarkSolver
from lqcd.tmlqcd.settings import (
    CorrelatorMeasurement,
    FlowMeasurement,
    Measurement,
    PolyakovMeasurement,
    is_due,
    relative_tolerance,
)


@dataclass
class Measured:
    """The text for each file by its name, and a message for each file that could not be made."""

    files: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


def measure(
    measurements: Sequence[Measurement], fields: GaugeAlgebra, gauge: GaugeField, seed: int, number: int
) -> Measured:
    """Make the measurements that are due after the trajectory with this number. Collective."""
    measured, solver = Measured(), QuarkSolver(gauge, fields)
    for each in (each for each in measurements if is_due(number, each.interval)):
        try:
            for sample in range(len(measurement_files(each, number))):
                one = measure_sample(each, sample, solver, seed, number)
                measured.files |= one.files
                measured.failures += one.failures
        except InputError as error:  # such as a lack of memory, which must not cost the trajectory
            measured.failures.append(f"a measurement after trajectory {number} is left out: {error}")
        solver.release()
    return measured


def measurement_files(measurement: Measurement, number: int) -> list[str]:
    """The name of the file for each of its samples. Only correlators have more than one."""
    if isinstance(measurement, FlowMeasurement):
        return [flow_name(number)]
    if isinstance(measurement, PolyakovMeasurement):
        return [polyakov_name(measurement.direction)]
    if measurement.samples == 1:
        return [correlator_name(number)]
    letter = "t" if measurement.every_slice else "s"
    return [correlator_name(number, f".{letter}{sample:03}") for sample in range(measurement.samples)]


def measure_sample(
    measurement: Measurement, sample: int, solver: QuarkSolver, seed: int, number: int
) -> Measured:
    """Make one of the measurement's files, on the solver's gauge field. Collective."""
    name = measurement_files(measurement, number)[sample]
    if isinstance(measurement, FlowMeasurement):
        return Measured({name: "".join(_flow_lines(measurement, solver.fields, solver.gauge, number))})
    if isinstance(measurement, PolyakovMeasurement):
        loop = polyakov_loop(solver.fields, solver.gauge, (measurement.direction - 1) % 4)
        return Measured(
            {name: f"{number:4}\t{measurement.direction:2}\t{loop.real:25.16e}\t{loop.imag:25.16e}\n"}
        )
    draws = np.random.SeedSequence(seed, spawn_key=(number, sample)).generate_state(2, np.uint64).tolist()
    time = sample if measurement.every_slice else draws[0] % solver.fields.lattice.dims[3]
    return _measure_correlators(measurement, name, solver, time, draws[1])


def stored_measurement(path: Path, number: int) -> str | None:
    """The text that the file has for this trajectory or field, if any. A Polyakov loop has one row in it."""
    if not path.is_file():
        return None
    text = path.read_text(encoding="utf-8", errors="replace")
    if not path.name.startswith(POLYAKOV_STEM):
        return text
    return next((row for row in text.splitlines(keepends=True) if row.split()[:1] == [str(number)]), None)


def store_measurement(path: Path, text: str) -> None:
    """Replace the file. A Polyakov loop is added to its file, or replaces the row with its number."""
    if not path.name.startswith(POLYAKOV_STEM):
        write_text(path, text)
        return
    rows = (
        path.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True) if path.exists() else []
    )
    others = [row.rstrip("\n") + "\n" for row in rows if row.split()[:1] != text.split()[:1]]
    if others != rows:
        write_text(path, "".join([*others, text]))
        return
    with naming(path), path.open("a", encoding="utf-8") as file:  # so that jobs on other fields can share it
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _measure_correlators(
    measurement: CorrelatorMeasurement, name: str, solver: QuarkSolver, time: int, seed: int
) -> Measured:
    dirac, lattice = solver.operator(measurement.quarks), solver.fields.lattice
    source = solver.fields.backend.xp.asarray(slice_noise(dirac, time, seed=seed))
    tol = relative_tolerance(measurement.solver, (12 * lattice.volume / lattice.dims[3]) ** 0.5)
    solved = solver.solve(measurement.quarks, measurement.solver, source, tol)
    if failure := solved.failures[0]:
        return Measured(failures=[f"{name} is not written, since the operator's solve has {failure}"])
    return Measured({name: "".join(_correlator_lines(correlators(dirac, solved.solution.x, time)))})


def _correlator_lines(found: Correlators) -> Iterator[str]:
    for code, values in ((1, found.pp), (2, found.pa), (6, found.pv)):
        half = len(values) // 2
        for t in range(half + 1):
            yield f"{code}  1  {t}  {values[t]:e}  {values[-t] if 0 < t < half else 0:e}\n"


def _flow_lines(
    measurement: FlowMeasurement, fields: GaugeAlgebra, gauge: GaugeField, number: int
) -> Iterator[str]:
    """As in tmLQCD, there is a row for every other step, with a derivative from its two neighbours."""
    step, last = measurement.step, 1
    reached = step  # a running sum, so that rounding ends the rows where it ends tmLQCD's
    while reached < measurement.time:
        reached, last = reached + step + step, last + 2
    flow = gradient_flow(
        gauge, (last + 1) * step, step=step, backend=fields.backend, transport=fields.wanted_transport
    )
    energies = (flow.energy_plaquette, flow.energy_clover)
    columns = (flow.plaquette, *energies, *(flow.t**2 * energy for energy in energies), flow.w, flow.charge)
    yield "traj t P Eplaq Esym tsqEplaq tsqEsym Wsym Qsym\n"
    for k in range(1, last + 1, 2):
        yield f"{number:06} {flow.t[k]:f} {' '.join(f'{column[k]:.12f}' for column in columns)}\n"
