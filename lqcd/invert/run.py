"""Running a job: field by field, with the reading and the writing in threads beside the solves."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lqcd.device.backend import Array, Backend
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.geometry.background import Background
from lqcd.geometry.lattice import Lattice
from lqcd.invert import batches, receipts
from lqcd.invert.plan import MeasurementTask, Plan, plan_field
from lqcd.invert.settings import Job
from lqcd.invert.spinor_files import Result, write_results
from lqcd.io import load_gauge
from lqcd.tmlqcd.measurements import measure_sample, store_measurement
from lqcd.tmlqcd.quark_solver import QuarkSolver

T = TypeVar("T")

_MULTIGRID_VOLUME = 8**3 * 16
"""On a smaller lattice CG is done before multigrid is set up."""


@dataclass(frozen=True)
class Options:
    out: Path = Path()
    force: bool = False
    keep_solver: bool = False
    backend: str | Backend = "auto"
    transport: str = "auto"
    tell: Callable[[str], object] = lambda line: None
    """It gets a line of progress now and then."""
    warn: Callable[[str], object] = lambda message: None


@dataclass
class FieldReport:
    number: int
    gauge: str
    kept: list[str]
    written: list[str] = field(default_factory=list)
    solves: list[dict[str, Any]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    seconds: float = 0.0
    solver_setup_seconds: float = 0.0


def run_job(job: Job, options: Options) -> list[FieldReport]:
    """Do whatever earlier runs have left to do. A solve that fails is reported, and the rest goes on."""
    reports, unfinished = job.lattice.world.on_root(partial(_survey, job, options))
    for note in job.notes:
        options.warn(note)
    if not unfinished:
        return reports
    with (
        Background(job.lattice) as fields,
        Background(job.lattice) as sources,
        Background(job.lattice) as writer,
    ):
        # The first field is read while the device starts.
        gauges = _ahead(fields, [partial(_read_gauge, Path(reports[k].gauge)) for k in unfinished])
        runner = _Runner(job, options, sources, writer)
        start = time.perf_counter()
        for report in (reports[k] for k in unfinished):
            runner.run_field(GaugeField.adopt(next(gauges), job.lattice), report)
            gc.collect()  # operators and set-ups refer to themselves, and are too large to wait for that
            if report is reports[unfinished[-1]]:
                runner.wait_for_writer()
            report.seconds, start = time.perf_counter() - start, time.perf_counter()
            options.tell(f"{report.gauge}: done in {report.seconds:.1f} s")
    return reports


def _survey(job: Job, options: Options) -> tuple[list[FieldReport], list[int]]:
    """Check every field's files before any work. Also returns the places of the fields that need work."""
    if options.out.exists() and not options.out.is_dir():
        raise InputError(f"the output folder {options.out} is a file")
    options.out.mkdir(parents=True, exist_ok=True)
    reports, unfinished = [], []
    for place, number in enumerate(job.numbers):
        plan = plan_field(job, number, options.out, options.force)
        for file in plan.complete:
            file.finish()
        kept = [*plan.kept, *(file.path for file in plan.complete)]
        reports.append(FieldReport(number, str(plan.gauge_path), [*map(str, kept)]))
        unfinished += [place] * plan.needs_field
    return reports, unfinished


def _ahead(background: Background, readers: Sequence[Callable[[Lattice], T]]) -> Iterator[T]:
    """Their results in turn. The first begins now, and each other one when the one before is handed out."""
    waiting = (background.begin(partial(read, background.lattice)) for read in readers)
    begun = [next(waiting, None)]

    def results() -> Iterator[T]:
        while (future := begun.pop()) is not None:
            future.result()  # after an error, nothing more is begun
            begun.append(next(waiting, None))
            yield future.result()

    return results()


def _read_gauge(path: Path, lattice: Lattice) -> Array:
    return load_gauge(path, lattice=lattice.dims, grid=lattice.grid, comm=lattice.world).links


def _read_sources(batch: batches.Batch, lattice: Lattice) -> list[Array]:
    return [task.source.read(lattice) for task, _ in batch]


class _Runner:
    def __init__(self, job: Job, options: Options, reader: Background, writer: Background) -> None:
        self._job, self._options, self._reader, self._writer = job, options, reader, writer
        self._fields = GaugeAlgebra.of(job.lattice, options.backend, options.transport)
        self._writing: Future[None] | None = None

    @cached_property
    def _batch_spinors(self) -> int:
        return batches.batch_spinors(self._fields)

    def run_field(self, gauge: GaugeField, report: FieldReport) -> None:
        job, options = self._job, self._options
        plan: Plan = job.lattice.world.on_root(
            partial(plan_field, job, report.number, options.out, options.force)
        )
        fastest = not options.keep_solver and job.lattice.volume >= _MULTIGRID_VOLUME
        solver = QuarkSolver(gauge, self._fields, fastest, options.warn)
        todo, failed = batches.in_batches(plan.tasks, self._batch_spinors), set()
        from_files = _ahead(self._reader, [partial(_read_sources, batch) for batch in todo])
        for batch in todo:
            failed |= self._run_batch(batch, next(from_files), solver, report)
        paths = dict.fromkeys(slot.file.path for _, slot in plan.tasks if slot)
        report.written += [str(path) for path in paths if path not in failed]
        for task in plan.measurements:
            self._measure(task, solver, report)
        report.solver_setup_seconds = solver.setup_seconds

    def wait_for_writer(self) -> None:
        if self._writing is not None:
            self._writing.result()

    def _run_batch(
        self, batch: batches.Batch, from_files: list[Array], solver: QuarkSolver, report: FieldReport
    ) -> set[Path]:
        """Solve it, and hand the results to the writer. Returns the files of the solves that failed."""
        start, first = time.perf_counter(), batch[0][0]
        spinors = batches.stack_sources(batch, from_files, self._fields)
        if first.operator is None or first.quarks is None:
            self._write(batch, spinors, [""] * len(batch))
            return set()
        block = self._job.operators[first.operator]
        spinors, inversions = batches.invert(solver, block, first.quarks, spinors)
        failed = set()
        for (_, slot), each in zip(batch, inversions, strict=True):
            file = slot and str(slot.file.path)
            report.solves.append(
                {"file": file, "operator": first.operator, "two_kappa_mu": first.quarks.two_kappa_mu}
                | {"solver": each.solver, "iterations": each.iterations}
                | {"squared_residual": each.squared_residual, "converged": not each.failure}
            )
            if each.failure and (slot is None or slot.file.path not in failed):
                subject = f"{file} is not written, since its solve" if slot else f"a solve on {report.gauge}"
                report.failures.append(f"{subject} has {each.failure}")
                failed |= {slot.file.path} if slot else set()
        self._options.tell(
            f"{report.gauge}: operator {first.operator}, {len(batch)} solve{'s' * (len(batch) > 1)} by "
            f"{inversions[0].solver}, up to {max(each.iterations for each in inversions)} iterations, "
            f"{time.perf_counter() - start:.1f} s"
        )
        infos = [None if each.failure else batches.describe(block, first.quarks, each) for each in inversions]
        self._write(batch, spinors, infos)
        return failed

    def _write(self, batch: batches.Batch, spinors: Array, infos: Sequence[str | None]) -> None:
        """Spinors without an info are left out."""
        results = [
            Result(
                slot, each.astype(np.complex64 if slot.entry.bits == 32 else np.complex128, copy=False), info
            )
            for (_, slot), each, info in zip(batch, spinors, infos, strict=True)
            if slot is not None and info is not None
        ]
        self._fields.backend.synchronise()
        self.wait_for_writer()
        self._writing = self._writer.begin(partial(write_results, results, self._writer.lattice))

    def _measure(self, task: MeasurementTask, solver: QuarkSolver, report: FieldReport) -> None:
        job = self._job
        measured = measure_sample(
            job.measurements[task.measurement], task.sample, solver, job.seed, report.number
        )
        report.failures += measured.failures
        for text in measured.files.values():
            report.written.append(str(task.path))
            if job.lattice.world.is_root:
                receipts.leave_receipt(task.path, task.recipe, text)
                store_measurement(task.path, text)
