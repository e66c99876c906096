"""The keys of an input file's integrator block."""

from lqcd.hmc.integrators import DRIFT, TYPES, moves_of_a_step
from lqcd.hmc.settings import Integrator, Timescale
from lqcd.tmlqcd.sections import Section

MAX_TIMESCALES = 10
MAX_DRIFTS = 10**7

_TIMESCALE_KEYS = tuple(
    f"{key}{n}" for n in range(MAX_TIMESCALES) for key in ("Type", "IntegrationSteps", "Lambda")
)
INTEGRATOR_KEYS = ("Tau", "NumberOfTimescales", *_TIMESCALE_KEYS)

_LAMBDA = 0.1938


def read_integrator(section: Section) -> Integrator:
    tau = section.number("Tau", 1.0, above=0)
    count = section.integer("NumberOfTimescales", 1, 1, MAX_TIMESCALES)
    timescales, drifts = [], 1
    for n, kind in enumerate(_types(section, count)):
        steps = section.integer(f"IntegrationSteps{n}", None, 1)
        timescales.append(Timescale(kind, steps, _lambda(section, f"Lambda{n}", kind)))
        drifts *= steps * sum(move == DRIFT for move, _ in moves_of_a_step(timescales[-1]))
        if drifts > MAX_DRIFTS:
            raise section.error(f"IntegrationSteps{n}", f"makes over {MAX_DRIFTS} link updates a trajectory")
    section.leave_unused(*(key for key in _TIMESCALE_KEYS if key.lower() not in section.values))
    monitors_forces = section.flag("MonitorForces", False)
    del section.values["monitorforces"]  # it does not affect the chain
    return Integrator(tau, tuple(timescales), monitors_forces)


def _types(section: Section, count: int) -> list[str]:
    types = [section.word(f"Type{n}", TYPES, "2MN") for n in range(count)]
    if types[-1] != "2MNPOSITION":
        return types
    for n, kind in enumerate(types):
        if kind != types[-1] and section.has(f"Type{n}"):
            section.note(f"Type{n}", "gives way to the outermost timescale's 2MNPOSITION, as in tmLQCD")
        section.keep(f"Type{n}", types[-1].lower())
    return types[-1:] * count


def _lambda(section: Section, key: str, kind: str) -> float | None:
    if kind != "2MNFG":
        return section.number(key, _LAMBDA) if kind.startswith("2MN") else None
    value = section.number(key, 1 / 6)
    if not section.has(key):
        section.note(key, f"makes it 1/6, which 2MNFG needs for fourth order; tmLQCD would take {_LAMBDA}")
    elif abs(value - 1 / 6) > 1e-4:
        section.note(key, "leaves 2MNFG of second order, here as in tmLQCD: only 1/6 gives fourth order")
    return value
