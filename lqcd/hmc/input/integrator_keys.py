"""The keys of an input file's integrator block."""

from lqcd.hmc.integrators import (
    MINIMUM_NORM_LAMBDA,
    OMF4,
    Integrator,
    Leapfrog,
    Timescale,
    TwoMN,
    TwoMNFG,
    TwoMNPosition,
)
from lqcd.tmlqcd.sections import Section

MAX_TIMESCALES = 10
MAX_DRIFTS = 10**7

_TIMESCALE_KEYS = tuple(
    f"{key}{n}" for n in range(MAX_TIMESCALES) for key in ("Type", "IntegrationSteps", "Lambda")
)
INTEGRATOR_KEYS = ("Tau", "NumberOfTimescales", *_TIMESCALE_KEYS)

TYPES: dict[str, type[Timescale]] = {
    "LEAPFROG": Leapfrog,
    "2MN": TwoMN,
    "2MNFG": TwoMNFG,
    "2MNPOSITION": TwoMNPosition,
    "OMF4": OMF4,
}


def read_integrator(section: Section) -> Integrator:
    tau = section.number("Tau", 1.0, above=0)
    count = section.integer("NumberOfTimescales", 1, 1, MAX_TIMESCALES)
    timescales, drifts = [], 1
    for n, kind in enumerate(_types(section, count)):
        steps = section.integer(f"IntegrationSteps{n}", None, 1)
        parameters = [_lambda(section, f"Lambda{n}", kind)] if kind.startswith("2MN") else []
        timescales.append(TYPES[kind](steps, *parameters))
        drifts *= steps * timescales[-1].drifts
        if drifts > MAX_DRIFTS:
            raise section.error(f"IntegrationSteps{n}", f"makes over {MAX_DRIFTS} link updates a trajectory")
    section.leave_unused(*(key for key in _TIMESCALE_KEYS if key.lower() not in section.values))
    return Integrator(timescales, tau)


def _types(section: Section, count: int) -> list[str]:
    types = [section.word(f"Type{n}", tuple(TYPES), "2MN") for n in range(count)]
    if types[-1] != "2MNPOSITION":
        return types
    for n, kind in enumerate(types):
        if kind != types[-1] and section.has(f"Type{n}"):
            section.note(f"Type{n}", "gives way to the outermost timescale's 2MNPOSITION, as in tmLQCD")
        section.keep(f"Type{n}", types[-1].lower())
    return types[-1:] * count


def _lambda(section: Section, key: str, kind: str) -> float:
    if kind != "2MNFG":
        return section.number(key, MINIMUM_NORM_LAMBDA)
    value = section.number(key, 1 / 6)
    if not section.has(key):
        remark = f"makes it 1/6, which 2MNFG needs for fourth order; tmLQCD would take {MINIMUM_NORM_LAMBDA}"
        section.note(key, remark)
    elif abs(value - 1 / 6) > 1e-4:
        section.note(key, "leaves 2MNFG of second order, here as in tmLQCD: only 1/6 gives fourth order")
    return value
