"""Measurements along a chain, as the text of tmLQCD's files. They leave the chain as it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.measure.flow import gradient_flow
from lqcd.measure.mesons import Correlators, correlators
from lqcd.measure.sources import slice_noise
from lqcd.solving.solve import solve
from lqcd.tmlqcd.file_names import correlator_name, flow_name
from lqcd.tmlqcd.settings import (
    CorrelatorMeasurement,
    FlowMeasurement,
    Measurement,
    describe_failure,
    is_due,
    relative_tolerance,
)
from lqcd.wilson.dirac import Dirac, WilsonOperator
from solvers import NotConverged


@dataclass
class Measured:
    """The text of each file by its name, and a message for each file that could not be made."""

    files: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


def measure(
    measurements: Sequence[Measurement], fields: GaugeAlgebra, gauge: GaugeField, seed: int, number: int
) -> Measured:
    """Make the measurements that are due after the trajectory with this number. Collective."""
    measured = Measured()
    for each in (each for each in measurements if is_due(number, each.interval)):
        try:
            if isinstance(each, FlowMeasurement):
                measured.files[flow_name(number)] = "".join(_flow_lines(each, fields, gauge, number))
            else:
                _add_correlators(measured, each, each.quarks.operator(gauge, fields), seed, number)
        except InputError as error:  # such as a lack of memory, which must not cost the trajectory
            measured.failures.append(f"a measurement after trajectory {number} is left out: {error}")
    return measured


def _add_correlators(
    measured: Measured, measurement: CorrelatorMeasurement, dirac: WilsonOperator, seed: int, number: int
) -> None:
    assert isinstance(dirac, Dirac)
    extent = dirac.lattice.dims[3]
    tol = relative_tolerance(measurement.solver, (12 * dirac.lattice.volume / extent) ** 0.5)
    options = replace(measurement.solver.options, tol=tol)
    for sample in range(measurement.samples):
        draws = np.random.SeedSequence(seed, spawn_key=(number, sample)).generate_state(2, np.uint64).tolist()
        time = sample if measurement.every_slice else draws[0] % extent
        infix = f".t{sample:03}" if measurement.every_slice else f".s{sample:03}" * (measurement.samples > 1)
        name = correlator_name(number, infix)
        source = dirac.space.domain.backend.xp.asarray(slice_noise(dirac, time, seed=draws[1]))
        try:
            x = solve(dirac, source, system="full", solver=options).x
        except NotConverged as failure:
            reason = describe_failure(failure.solution, options, "SolverPrecision")
            measured.failures.append(f"{name} is not written, since the operator's solve has {reason}")
        else:
            measured.files[name] = "".join(_correlator_lines(correlators(dirac, x, time)))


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
