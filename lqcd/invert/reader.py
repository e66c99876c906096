"""From an input file to a `Job`. Every key is used, listed as unused, or refused."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lqcd.errors import InputError
from lqcd.geometry.lattice import Extents, Lattice
from lqcd.invert.operator_blocks import read_operators
from lqcd.invert.settings import (
    GENERALISED_PION,
    PION,
    POINT,
    SOURCE_TYPES,
    TIME_SLICE,
    Job,
    OperatorBlock,
    SourceSettings,
)
from lqcd.tmlqcd import unused_keys
from lqcd.tmlqcd.measurement_keys import read_measurements
from lqcd.tmlqcd.measurements import measurement_files
from lqcd.tmlqcd.operator_keys import read_extents, read_thetas
from lqcd.tmlqcd.sections import Section, Sections
from lqcd.tmlqcd.settings import Measurement
from lqcd.tmlqcd.solver_keys import read_defaults
from lqcd.tmlqcd.syntax import InputFile

_MOST_FIELDS = 10**6
_MOST_SOURCES = 100_000  # for each field; a sample's number has five digits
_INDICES = re.compile(r"(\d{1,5})(?:\s*[-\N{EN DASH}\N{MINUS SIGN}]\s*(\d{1,5}))?", re.ASCII)
# An HMC's input often serves for measuring on its fields afterwards.
_HMC_GLOBALS = (
    "UseEvenOdd", "StartCondition", "ThermalisationSweeps", "ReversibilityCheck",
    "ReversibilityCheckIntervall", "WriteCheckpoints", "GaugeConfigWritePrecision",
)  # fmt: skip


def read_job(
    file: InputFile, measure_only: bool = False, split: Callable[[Extents], Lattice] = Lattice.split
) -> Job:
    """`split` shares the file's lattice among the ranks."""
    sections = Sections(file)
    unused_keys.require_known_blocks(sections)
    top = sections.top
    lattice, thetas = split(read_extents(top)), read_thetas(top)
    top.require(
        "UseStoutSmearing", False, "tmLQCD would not smear at all; use lqcd-gauge smear on the fields first"
    )
    top.leave_unused(*_HMC_GLOBALS)
    defaults = read_defaults(sections, lattice, thetas["theta_t"])
    operators = {} if measure_only else read_operators(sections, thetas, defaults)
    first = [(each.quarks[0], each.solver) for each in list(operators.values())[:1] if not each.doublet]
    measurements = read_measurements(sections, thetas, defaults, *first)
    start, step = top.integer("InitialStoreCounter", 0, 0), top.integer("NSave", 9, 0) or 1
    # Without an operator the keys of the sources are unused, and only their defaults are read.
    keys = top if operators else Section(file, {}, top.title, top.line)
    job = Job(
        input_path=file.path,
        lattice=lattice,
        seed=top.integer("Seed", 123456, 0, 2**64 - 1),
        gauge_stem=_file_stem(top, "GaugeConfigInputFile", "conf"),
        numbers=range(start, start + step * top.integer("Measurements", 1, 0, _MOST_FIELDS), step),
        operators=tuple(operators.values()),
        sources=_read_sources(keys, lattice.dims),
        propagator_stem=_file_stem(keys, "PropagatorFilename", "source"),
        split=keys.flag("SplittedPropagator", True),
        measurements=tuple(measurements.values()),
        notes=(),
    )
    if keys.text("PropagatorType", "DiracFermion_Sink").lower() != "diracfermion_sink":
        raise top.error("PropagatorType", "is not supported: to keep the sources, set ReadSource = nobutsave")
    notes = unused_keys.account_for_all_keys(sections)
    if objections := [text for section in sections.taken for text in section.objections]:
        raise InputError(objections[0])
    if not operators and not measurements:
        wanted = "measurement" if measure_only else "operator and no measurement"
        raise InputError("; ".join([f"{file.path} has no {wanted} that lqcd can run", *notes]))
    _refuse_colliding_measurements(file, measurements)
    _refuse_colliding_propagators(file, top, job, operators)
    return replace(job, notes=tuple(notes))


def _file_stem(top: Section, key: str, default: str) -> str:
    stem = top.text(key, default).strip('"')
    if not stem.isprintable() or len(Path(stem).name.encode()) > 150:
        raise top.error(key, "cannot begin the name of a file")
    return stem


def _read_sources(top: Section, dims: Sequence[int]) -> SourceSettings:
    kind, reading = (
        top.word("SourceType", SOURCE_TYPES, POINT),
        top.word("ReadSource", ("yes", "no", "nobutsave"), "no"),
    )
    read = kind == GENERALISED_PION or (reading == "yes" and kind != PION)
    if kind == TIME_SLICE and not read:
        raise top.error("SourceType", "needs ReadSource = yes, or tmLQCD makes it a point source")
    if kind == PION and reading == "yes":
        top.note("ReadSource", "has no effect: the noise of PionTimeSlice is never read, as in tmLQCD")
    if read:
        top.require("SplittedSource", True, "each source must have a file of its own")
    lx, ly, lz, lt = dims
    is_point = kind == POINT and not read
    location = top.integer("SourceLocation", 0, 0, lx * ly * lz * lt - 1) if is_point else 0
    t, x, y, z = map(int, np.unravel_index(location, (lt, lx, ly, lz)))
    detects = top.text("SourceTimeSlice", "").lower() == "detect"
    time = None if detects else top.integer("SourceTimeSlice", 0, 0, lt - 1)
    if is_point and time and time != t:
        remark = f"only names the files, and the point lies at t = {t}"
        if not top.has("SourceLocation"):
            raise top.error(
                "SourceTimeSlice", f"{remark}: to move it, set SourceLocation = {time * lx * ly * lz}"
            )
        top.note("SourceTimeSlice", remark)
    samples = top.integer("NoSamples", 1, 1, _MOST_SOURCES)
    indices = _read_indices(top, samples, read) if kind in (POINT, TIME_SLICE) else range(1)
    stem = _file_stem(top, "SourceFilename", "source")
    return SourceSettings(
        kind, read, reading == "nobutsave" and not read, stem, (x, y, z, t), time, indices, samples
    )


def _read_indices(top: Section, samples: int, read: bool) -> range:
    found = _INDICES.fullmatch(top.text("Indices", "0-11"))
    indices = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
    if not indices:
        raise top.error("Indices", "must be one number, or a rising range such as 0-11")
    if indices[-1] > 11 and not read:
        raise top.error("Indices", "goes beyond 11, the last spin and colour of a point source")
    if samples * len(indices) > _MOST_SOURCES:
        raise top.error("NoSamples", f"gives more than {_MOST_SOURCES} sources for each field")
    return indices


def _refuse_colliding_measurements(file: InputFile, measurements: Mapping[int, Measurement]) -> None:
    lines: dict[str, int] = {}
    for line, measurement in measurements.items():
        for name in measurement_files(measurement, 0):
            if (earlier := lines.setdefault(name, line)) != line:
                raise file.error(
                    line, f"this measurement would overwrite the files of the one in line {earlier}"
                )


def _refuse_colliding_propagators(
    file: InputFile, top: Section, job: Job, operators: Mapping[int, OperatorBlock]
) -> None:
    """The names of CGMMS have the operator's number, and a doublet's have their own ending."""
    if not job.split or job.appends_to_sources:
        return
    writing = {line: each for line, each in operators.items() if each.writes}
    if writing and job.sources.is_indexed and job.sources.samples > 1:
        raise top.error(
            "NoSamples",
            f"makes the samples overwrite each other: names for {job.sources.kind} have no sample",
        )
    for doublet in (False, True):
        lines = [line for line, each in writing.items() if each.doublet == doublet and not each.squared]
        if len(lines) > 1:
            raise file.error(
                lines[1],
                f"this operator would overwrite the files of the one in line {lines[0]}: "
                "give each an input with its own PropagatorFilename, or set SplittedPropagator = no",
            )
