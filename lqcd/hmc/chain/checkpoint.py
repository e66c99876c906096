"""What a checkpoint stores beside its gauge field, and how a chain numbers its files."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from lqcd.records import Count

FORMAT = 2
"""The format of a new chain's checkpoint. A chain of format 1 keeps that number; see migration.py."""


class Checkpoint(Struct, frozen=True, kw_only=True):
    """Where a chain stands. It is stored as JSON in the header of the gauge field that it belongs to."""

    format: int = FORMAT
    next_trajectory: Count = field(name="trajectories")
    log_rows: dict[str, Count] = field(name="lines")
    physics: dict[str, Any]
    tuning: dict[str, Any]
    changes: list[dict[str, Any]]
    """Where along the chain solver settings changed, and how."""
    first_trajectory: Count = field(default=0, name="first")
    store_counter: Count | None = field(default=None, name="store")
    """The number of the next conf.NNNN, if the chain numbers its files as tmLQCD does."""
    is_configuration: bool = field(default=False, name="is_stored")
    """Whether this field was also saved as a conf.NNNN."""

    @property
    def is_empty(self) -> bool:
        return self.next_trajectory == self.first_trajectory

    @property
    def header_number(self) -> int:
        """The field's `trajectory nr`: the number of trajectories, or as in tmLQCD that of the last one."""
        return self.next_trajectory - (self.store_counter is not None)

    @property
    def configuration_number(self) -> int:
        """The NNNN of this field's conf.NNNN, if it has one."""
        return self.next_trajectory if self.store_counter is None else self.store_counter - 1

    def one_trajectory_later(self, rows: Mapping[str, str], save_interval: int) -> "Checkpoint":
        """`rows` has the text that the trajectory adds to each log."""
        is_saved = bool(self.configurations_before(save_interval, self.next_trajectory + 1))
        return replace(
            self,
            next_trajectory=self.next_trajectory + 1,
            log_rows={name: self.log_rows.get(name, 0) + text.count("\n") for name, text in rows.items()},
            store_counter=None if self.store_counter is None else self.store_counter + is_saved,
            is_configuration=is_saved,
        )

    def configurations_before(self, interval: int, end: int) -> range:
        """The numbers of the configurations that the trajectories from here to before `end` save."""
        if not interval:
            return range(0)
        if self.store_counter is None:
            return range((self.next_trajectory // interval + 1) * interval, end + 1, interval)
        saving = range(max(1, -(-self.next_trajectory // interval)) * interval, end, interval)
        return range(self.store_counter, self.store_counter + len(saving))
