"""Writing a finished trajectory in a thread, while the next trajectory runs.

The thread writes one trajectory at a time, in the order that `Folder` relies on. So the folder passes
through the same states as it would without a thread, and a run that is killed resumes to the same bits.
The thread sees only a copy of the links on the host, and never touches the device.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.geometry.background import Background
from lqcd.hmc.chain.checkpoint import Checkpoint
from lqcd.hmc.chain.folder import Folder
from lqcd.hmc.chain.log_lines import gauge_header
from lqcd.hmc.settings import Settings
from lqcd.io import save_gauge
from lqcd.tmlqcd.file_names import configuration_name


class Writer:
    """Its methods are collective, but for `raise_any_failure`."""

    def __init__(self, settings: Settings, fields: GaugeAlgebra, path: Path, thread: Background) -> None:
        self._settings, self._fields, self._thread = settings, fields, thread
        self._lattice = thread.lattice
        self._folder = Folder(path, self._lattice.world)
        self._pending: Future[None] | None = None

    def begin_writing(
        self, checkpoint: Checkpoint, gauge: GaugeField, rows: Mapping[str, str], files: Mapping[str, str]
    ) -> None:
        """Wait for the trajectory before, and start on this one, which ends at the checkpoint."""
        self.wait()
        write = partial(self._write_trajectory, checkpoint, self._on_host(gauge), rows, files)
        self._pending = self._thread.begin(write)

    def wait(self) -> None:
        """Return once all is written, or raise the error that stopped the writing."""
        if self._pending:
            self._pending.result()

    def raise_any_failure(self) -> None:
        if self._pending and self._pending.done():
            self._pending.result()

    def update_counter(self, checkpoint: Checkpoint, gauge: GaugeField, at_end: bool) -> None:
        """Bring conf.save and nstore_counter up to the checkpoint, at the start or the end of a run."""
        self.wait()
        if self._counter_is_due(checkpoint, at_end):
            self._folder.update_counter(
                checkpoint, lambda path: self._save(path, checkpoint, self._on_host(gauge))
            )

    def _on_host(self, gauge: GaugeField) -> GaugeField:
        plaquette = self._fields.loops(gauge.links).plaquette
        return GaugeField.adopt(self._fields.backend.to_host(gauge.links), self._lattice, plaquette=plaquette)

    def _write_trajectory(
        self, checkpoint: Checkpoint, gauge: GaugeField, rows: Mapping[str, str], files: Mapping[str, str]
    ) -> None:
        folder = self._folder
        folder.append(rows)
        folder.store_measurements(files)
        if checkpoint.is_configuration:
            self._save(folder.path / configuration_name(checkpoint.configuration_number), checkpoint, gauge)
        folder.write_checkpoint(gauge, checkpoint, gauge_header(self._settings, checkpoint.header_number))
        if self._counter_is_due(checkpoint, at_end=False):
            folder.update_counter(checkpoint, lambda path: self._save(path, checkpoint, gauge))

    def _counter_is_due(self, checkpoint: Checkpoint, at_end: bool) -> bool:
        is_wanted = at_end or checkpoint.is_configuration or self._settings.saves_every_field
        return is_wanted and checkpoint.store_counter is not None and not checkpoint.is_empty

    def _save(self, path: Path, checkpoint: Checkpoint, gauge: GaugeField) -> None:
        header = gauge_header(self._settings, checkpoint.header_number)
        save_gauge(path, gauge, bits=self._settings.save_bits, info=header)


@contextmanager
def open_writer(settings: Settings, fields: GaugeAlgebra, path: Path) -> Iterator[Writer]:
    """However the block ends, a trajectory that is being written is finished first."""
    with Background(fields.lattice) as thread:
        yield Writer(settings, fields, path, thread)
