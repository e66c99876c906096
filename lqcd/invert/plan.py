"""The solves, files and measurements that a job has for one gauge field, and which of them are still to do.

It reads only the headers of files, on one rank.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.files import require_writable
from lqcd.invert import receipts
from lqcd.invert.settings import GENERALISED_PION, VOLUME, Job
from lqcd.invert.sources import Source, find_file, list_sources
from lqcd.invert.spinor_files import Entry, Slot, SpinorFile, Text
from lqcd.io import lime, lime_spinors, open_gauge
from lqcd.io.sites import reading
from lqcd.tmlqcd.measurements import measurement_files, stored_measurement
from lqcd.tmlqcd.settings import Quarks

_GAUGE_COPIES = {
    "xlf-info": ("xlf-info", lime.BEGIN),
    "scidac-checksum": ("gauge-scidac-checksum-copy", lime.END),
    "ildg-data-lfn": ("gauge-ildg-data-lfn-copy", lime.BEGIN | lime.END),
}
"""The records of a gauge file that go into a propagator, with their names and flags there."""
_SAMPLED_BYTES = 2**16


@dataclass(frozen=True)
class Task:
    """One solve, or with no operator the saving of a source."""

    source: Source
    operator: int | None = None
    """Its place among the job's."""
    quarks: Quarks | None = None
    flavour: int | None = None
    """The flavour of a doublet that gets the source, unless the source has two itself."""


@dataclass(frozen=True)
class MeasurementTask:
    measurement: int
    """Its place among the job's."""
    sample: int
    path: Path
    recipe: list[Any]


@dataclass
class Plan:
    gauge_path: Path
    tasks: list[tuple[Task, Slot | None]] = field(default_factory=list)
    """Each with the place of its result, which is None if it is not written."""
    measurements: list[MeasurementTask] = field(default_factory=list)
    complete: list[SpinorFile] = field(default_factory=list)
    """The files that have all their solves, and lack only their name."""
    kept: list[Path] = field(default_factory=list)
    """The files that an earlier run of this job has finished."""

    @property
    def needs_field(self) -> bool:
        return bool(self.tasks or self.measurements)


def plan_field(job: Job, number: int, out: Path, force: bool) -> Plan:
    """It changes no file. It refuses an input that is missing, and an output that is not this job's."""
    folders = [Path(), job.input_path.parent]
    plan = Plan(find_file([f"{job.gauge_stem}.{number:04}"], folders)[1])
    identity, copies = _describe_gauge(plan.gauge_path, job)
    # The source of GenPionTimeSlice is the output of an earlier job.
    folders.insert(0 if job.sources.kind == GENERALISED_PION else len(folders), out)
    by_name: dict[str | None, list[Task]] = defaultdict(list)
    for name, task in _named_tasks(job, number, folders):
        by_name[name].append(task)
    plan.tasks += [(task, None) for task in by_name.pop(None, [])]
    for name, tasks in by_name.items():
        appended_to = (
            tasks[0].source.path if job.appends_to_sources and f"{name}".endswith(".inverted") else None
        )
        appended_to = None if _is_squared(job, tasks[0]) else appended_to
        has_copies = job.split and appended_to is None
        entries = [_entry(job, task, copies if has_copies and not k else []) for k, task in enumerate(tasks)]
        recipe = [identity, [_recipe(job, task) for task in tasks], job.split]
        file = SpinorFile.planned(out / f"{name}", recipe, entries, appended_to)
        if file.is_finished():
            plan.kept.append(file.path)
            continue
        is_own_source = appended_to is not None and file.path.exists() and file.path.samefile(appended_to)
        _require_free(file.path, file.path.exists() and not (force or is_own_source))
        missing = file.missing()
        plan.tasks += [(tasks[slot.place], slot) for slot in missing]
        plan.complete += [file] * (not missing)
    _plan_measurements(plan, job, number, identity, out, force)
    return plan


def _describe_gauge(path: Path, job: Job) -> tuple[list[Any], list[Text]]:
    """What tells the field from others without reading all of it, and the records that propagators copy."""
    header = open_gauge(path, lattice=job.lattice.dims)
    with reading(path) as file:
        is_lime = file.read(4) == lime.MAGIC
        records = {record.type: record for record in lime.list_records(file)} if is_lime else {}
        copies = [
            Text(name, records[kind].text(file), flags)
            for kind, (name, flags) in _GAUGE_COPIES.items()
            if kind in records
        ]
        file.seek(header.offset)
        return [header.dims, header.checksum, zlib.crc32(file.read(_SAMPLED_BYTES))], copies


def _named_tasks(job: Job, number: int, folders: list[Path]) -> Iterator[tuple[str | None, Task]]:
    """In tmLQCD's order, each with the name of its file."""
    kinds = {operator.doublet for operator in job.operators}
    sources = {doublet: list(list_sources(job, number, doublet, folders)) for doublet in kinds}
    if job.sources.save:  # a doublet's Volume noise begins with that of one flavour
        for source in dict.fromkeys(sources[max(kinds)]):
            yield f"{job.sources.stem}.{number:04}.{source.label}", Task(source)
    for place, operator in enumerate(job.operators):
        for source in sources[operator.doublet]:
            label = (
                source.label.partition(".")[0] if job.sources.is_indexed and not job.split else source.label
            )
            for mass, quarks in enumerate(operator.quarks):
                if operator.squared:
                    ending = "0" if job.sources.kind == VOLUME else "inverted"
                    name = f"{job.propagator_stem}.{place:02}.{number:04}.{label}.cgmms.{mass:02}.{ending}"
                else:
                    name = f"{job.propagator_stem}.{number:04}.{label}.{'h' * operator.doublet}inverted"
                for flavour in (0, 1) if operator.doublet and source.flavours == 1 else (None,):
                    yield name if operator.writes else None, Task(source, place, quarks, flavour)


def _is_squared(job: Job, task: Task) -> bool:
    return task.operator is not None and job.operators[task.operator].squared


def _entry(job: Job, task: Task, gauge_copies: list[Text]) -> Entry:
    """The records of one task, as tmLQCD lays them out."""
    whole, lattice = lime.BEGIN | lime.END, job.lattice
    if task.operator is None:
        layout = lime_spinors.layout_xml(lattice, task.source.flavours, spin=4, colour=3)
        texts = [Text("source-type", "DiracFermion_Source", whole), Text("source-info", None, whole)]
        return Entry(
            (*texts, Text(lime_spinors.SOURCE, layout, whole)), task.source.flavours, 64, lattice.volume
        )
    operator = job.operators[task.operator]
    flavours, is_described = 1 + operator.doublet, job.split or task.source.index == job.sources.indices[0]
    layout = lime_spinors.layout_xml(lattice, flavours, operator.bits)
    texts = [
        *[Text("propagator-type", "DiracFermion_Sink", whole)] * (is_described and not operator.squared),
        *gauge_copies,
        *[Text("inverter-info", None, lime.BEGIN)] * is_described,
        *[Text(lime_spinors.PROPAGATOR, layout, lime.END)] * (is_described or not operator.squared),
    ]
    return Entry(tuple(texts), flavours, operator.bits, lattice.volume)


def _recipe(job: Job, task: Task) -> list[Any]:
    """All that the numbers of a task depend on. The method and its iteration limit are not among that."""
    if task.operator is None or task.quarks is None:
        return task.source.recipe
    operator = job.operators[task.operator]
    solve = receipts.solve_recipe(task.quarks, operator.solver)
    return [*task.source.recipe, *solve, task.flavour, operator.squared, operator.bits]


def _plan_measurements(
    plan: Plan, job: Job, number: int, identity: list[Any], out: Path, force: bool
) -> None:
    for place, measurement in enumerate(job.measurements):
        recipe = [identity, number, *receipts.measurement_recipe(measurement, job.seed)]
        for sample, name in enumerate(measurement_files(measurement, number)):
            text = stored_measurement(out / name, number)
            if text is not None and receipts.has_receipt(out / name, recipe, text):
                plan.kept.append(out / name)
            else:
                _require_free(out / name, text is not None and not force)
                plan.measurements.append(MeasurementTask(place, sample, out / name, recipe))


def _require_free(path: Path, is_taken: bool) -> None:
    require_writable(path)
    if is_taken:
        raise InputError(
            f"this job would overwrite {path}, which comes from another program, input or gauge field: "
            "move it, choose another --out, or add --force"
        )
