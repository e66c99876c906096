"""The measurement blocks of an input file, and the operator block that correlators solve with."""

from dataclasses import replace

from lqcd.measure.flow import MAX_STEP, MAX_STEPS
from lqcd.tmlqcd.operator_keys import read_operator_solver, read_quarks, read_twisted_mass
from lqcd.tmlqcd.sections import Sections
from lqcd.tmlqcd.settings import (
    CorrelatorMeasurement,
    FlowMeasurement,
    Measurement,
    PolyakovMeasurement,
    Quarks,
    Solver,
    Thetas,
)
from lqcd.tmlqcd.solver_keys import Defaults

_OPERATORS = ("WILSON", "TMWILSON", "CLOVER")
_NO_OPERATOR = f"writes no file: it needs a first operator with a kappa, of a type in {', '.join(_OPERATORS)}"
_MAX_SAMPLES = 1000  # their files have three digits


def read_measurements(
    sections: Sections, thetas: Thetas, defaults: Defaults, operator: tuple[Quarks, Solver] | None = None
) -> dict[int, Measurement]:
    """The measurements by their lines. Blocks of a type that lqcd does not have are left unused.

    `operator` is the first operator block, if the caller has read that already.
    """
    measurements: dict[int, Measurement] = {}
    for block in sections.blocks("measurement"):
        if block.type not in ("CORRELATORS", "GRADIENTFLOW", "POLYAKOVLOOP"):
            continue
        section = sections.take([block], f"the {block.type} measurement")
        interval = section.integer("Frequency", 10, 0)
        if block.type == "GRADIENTFLOW":
            step = section.number("StepSize", 0.01, above=0, below=MAX_STEP)
            time = section.number("MaxFlowTime", 9.99, above=0, below=step * MAX_STEPS)
            measurements[block.line] = FlowMeasurement(interval, step, time)
        elif block.type == "POLYAKOVLOOP":
            measurements[block.line] = PolyakovMeasurement(interval, section.integer("Direction", 0, 0, 3))
        elif operator := operator or _operator(sections, thetas, defaults):
            samples = section.integer("NoSamples", 1, 1, _MAX_SAMPLES)
            every_slice = section.flag("AllTimeSlices", False)
            count = defaults.lattice.dims[3] if every_slice else samples
            measurements[block.line] = CorrelatorMeasurement(interval, *operator, count, every_slice)
        else:
            section.notes.append(str(sections.file.error(block.line, f"{section.title} {_NO_OPERATOR}")))
        section.leave_unused_from("")
    return measurements


def _operator(sections: Sections, thetas: Thetas, defaults: Defaults) -> tuple[Quarks, Solver] | None:
    blocks = sections.blocks("operator")[:1]
    if not blocks or (kind := blocks[0].type) not in _OPERATORS or "kappa" not in blocks[0].entries:
        return None
    section = sections.take(blocks, f"the {kind} operator")
    quarks = read_quarks(section, kind, thetas)
    quarks = replace(
        quarks, two_kappa_mu=0.0 if kind == "WILSON" else read_twisted_mass(section, sections.top)
    )
    return quarks, read_operator_solver(section, defaults)
