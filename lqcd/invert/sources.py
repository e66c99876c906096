"""The sources of a job: what each one is, and how it is read or made on the device."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.gauge.links import GaugeAlgebra, Stream
from lqcd.geometry.lattice import Lattice, show
from lqcd.invert.settings import GENERALISED_PION, PION, VOLUME, Job
from lqcd.io import lime, lime_spinors
from lqcd.io.blocks import require_finite
from lqcd.io.sites import reading
from lqcd.measure.sources import sign_noise

_BINARY = "scidac-binary-data"


@dataclass(frozen=True)
class Source:
    """One source, in plain values. It is read from a file, or is noise, or else lies at a site."""

    label: str
    """Its part of a file's name, such as 00.11 for the time slice and the index."""
    index: int = 0
    site: tuple[int, ...] | None = None
    seed: int | None = None
    time: int | None = None
    """The one time slice that is kept of the noise, or of gamma_5 times the spinor in the file."""
    path: Path | None = None
    checksums: tuple[int, ...] = ()
    """Of the spinors that are used from that file."""
    flavours: int = 1
    """A doublet's Volume source has two."""

    @property
    def recipe(self) -> list[Any]:
        """All that its numbers depend on."""
        return [self.index, self.site, self.seed, self.time, self.checksums, self.flavours]

    def read(self, lattice: Lattice) -> Array:
        """This rank's block of the file on the host, [flavour, ...], or None without a file. Collective."""
        if self.path is None:
            return None
        spinors = np.empty((self.flavours, *lattice.shape, 4, 3), np.complex128)
        with reading(self.path) as file, np.errstate(all="ignore"):
            for spinor, stored in zip(spinors, _stored_spinors(file, lattice, self.flavours), strict=True):
                lime_spinors.read_field(file, *stored, lattice, 1.0, spinor)
            require_finite(spinors, lattice)
        return spinors

    def on_device(self, fields: GaugeAlgebra, from_file: Array) -> Array:
        """The source as [flavour, t, z, y, x, spin, colour], given what `read` returned."""
        lattice, xp = fields.lattice, fields.backend.xp
        shape = (self.flavours, *lattice.shape, 4, 3)
        if self.site is not None:
            b, local = xp.zeros(shape, np.complex128), np.subtract(self.site, lattice.origin)
            if all((local >= 0) & (local < lattice.local_dims)):
                b[(0, *local[::-1].tolist(), *divmod(self.index, 3))] = 1
            return b
        if self.time is None:
            return (
                xp.asarray(from_file) if self.seed is None else fields.noise(shape, Stream(self.seed, 0, 0))
            )
        on_slice = (lattice.coordinates()[3] == self.time)[..., None, None]
        if self.seed is not None:
            return sign_noise(fields, shape, "z4", self.seed) * xp.asarray(on_slice)
        return xp.asarray(from_file) * xp.asarray(on_slice * np.array([[1], [1], [-1], [-1]]))


def list_sources(job: Job, number: int, doublet: bool, folders: Sequence[Path]) -> Iterator[Source]:
    """The sources of one gauge field, in tmLQCD's order. Their files are looked for in these folders."""
    settings, extent = job.sources, job.lattice.dims[3]
    flavours = 2 if doublet and settings.kind == VOLUME else 1
    for sample in range(settings.samples):
        # The key 1 keeps this noise apart from that of the correlator measurements.
        stream = np.random.SeedSequence(job.seed, spawn_key=(number, sample, 1))
        seed, draw = stream.generate_state(2, np.uint64).tolist()
        for index in settings.indices:
            times = range(extent) if settings.time is None else [settings.time]
            if settings.read:
                yield _from_file(job, number, sample, index, times, folders, flavours)
            elif settings.kind == PION:
                time = times[draw % len(times)]
                yield Source(_label(job, sample, time, index), seed=seed, time=time)
            elif settings.kind == VOLUME:
                yield Source(_label(job, sample, 0, index), seed=seed, flavours=flavours)
            else:
                yield Source(_label(job, sample, times[0], index), index, settings.site)


def find_file(names: Sequence[str], folders: Sequence[Path]) -> tuple[int, Path]:
    """The first of the names that is in one of the folders: its place in the list, and its path."""
    for place, name in enumerate(names):
        for folder in folders:
            if (folder / name).exists():
                return place, folder / name
    others = ", nor one for a later time slice" * (len(names) > 1)
    raise InputError(f"there is no file {names[0]}{others}")


def _label(job: Job, sample: int, time: int, index: int) -> str:
    if job.sources.is_indexed:
        return f"{time:0{3 if job.lattice.dims[3] > 99 else 2}}.{index:02}"
    return f"{sample:05}" if job.sources.kind == VOLUME else f"{sample:05}.{time:02}"


def _from_file(
    job: Job,
    number: int,
    sample: int,
    index: int,
    times: Sequence[int],
    folders: Sequence[Path],
    flavours: int,
) -> Source:
    is_sequential, extent = job.sources.kind == GENERALISED_PION, job.lattice.dims[3]
    labels = [_label(job, sample, time, index) for time in times]
    names = [f"{job.sources.stem}.{number:04}.{label}{'.inverted' * is_sequential}" for label in labels]
    place, path = find_file(names, folders)
    with reading(path) as file:
        checksums = [
            word
            for data, checksum, _ in _stored_spinors(file, job.lattice, flavours)
            for word in (lime.parse_checksum(checksum.text(file)) if checksum else [_crc(file, data)])
        ]
    source = Source(labels[place], index, path=path, checksums=tuple(checksums), flavours=flavours)
    return replace(source, time=(times[place] + extent // 2) % extent) if is_sequential else source


def _stored_spinors(
    file: BinaryIO, lattice: Lattice, count: int
) -> list[tuple[lime.Record, lime.Record | None, np.dtype[Any]]]:
    """The first binary records, each with its checksum and its type. They need no etmc-source-format."""
    records, found = lime.list_records(file), []
    for record, following in zip(records, [*records[1:], None], strict=True):
        if record.type in (lime_spinors.SOURCE, lime_spinors.PROPAGATOR):
            x, y, _, t = dims = lime.parse_dims(record.text(file))
            if (x, y, t) != (*lattice.dims[:2], lattice.dims[3]):  # tmLQCD writes lx in place of lz
                raise InputError(f"its lattice is {show(dims)}, not {show(lattice.dims)}")
        elif record.type == _BINARY:
            if record.size not in (96 * lattice.volume, 192 * lattice.volume):
                raise InputError(
                    f"its {record.size} bytes are not a spinor on the lattice {show(lattice.dims)}"
                )
            checksum = following if following and following.type == "scidac-checksum" else None
            found.append((record, checksum, np.dtype(f">f{record.size // (24 * lattice.volume)}")))
            if len(found) == count:
                return found
    raise InputError(f"it has {len(found)} {_BINARY} records, and the source needs {count}")


def _crc(file: BinaryIO, data: lime.Record) -> int:
    """It stands in for the checksum of a file that has none."""
    crc, piece = 0, 2**24
    file.seek(data.offset)
    for done in range(0, data.size, piece):
        crc = zlib.crc32(file.read(min(piece, data.size - done)), crc)
    return crc
