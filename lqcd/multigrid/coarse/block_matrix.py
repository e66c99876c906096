"""Small dense matrices in 8 or 16 bits, and the one product that every coarse operator is made of."""

from collections.abc import Sequence
from typing import Any

from lqcd.device.backend import Array, Backend, Launch, Task
from lqcd.fields.batch import Batch
from lqcd.multigrid.aggregates import Table
from lqcd.multigrid.coarse_halos import Neighbours
from lqcd.multigrid.coarse_space import CoarseSpace, Side
from solvers.algebra import fused
from solvers.spaces import Vector

_ENTRY_TYPES = {8: "unsigned char", 16: "unsigned short"}


class Octets:
    """A matrix of `rows` by `length` at each site, stored as octets.h says, with a unit for each row."""

    def __init__(self, backend: Backend, sites: int, rows: int, length: int, bits: int) -> None:
        self._backend, self._length = backend, length
        self.row_tiles = sites * -(-rows // 8)
        self.constants: dict[str, int | str] = {"Entry": _ENTRY_TYPES[bits]}
        self.arguments = {
            "matrix": backend.allocate(self.row_tiles * length * 2 * bits),
            "units": backend.allocate(self.row_tiles * 8 * 4),
        }
        self.nbytes = sum(array.nbytes for array in self.arguments.values())

    def fill(self, values: Array, columns: Array = None, conjugate: bool = False) -> None:
        """From complex64 [site, row, column]. `columns` [n, length] picks some for n equal runs of sites."""
        backend = self._backend
        arguments = self.arguments | {
            "from": backend.to_device(values),
            "columns": columns,
            "length": self._length,
        }
        arguments |= {
            "rows": values.shape[1],
            "width": values.shape[2],
            "imaginary_sign": -1 if conjugate else 1,
        }
        arguments["sharing"] = 1 if columns is None else len(values) // len(columns)
        backend.site_kernel(
            "pack_octets", arguments, self.row_tiles * backend.team, constants=self.constants
        )()


class BlockMatrix:
    """Maps a coarse space into another. Each site of the target reads the sites of its row of a table."""

    def __init__(
        self, source: CoarseSpace, target: CoarseSpace, table: Table | Neighbours, bits: int
    ) -> None:
        self._source, self._target, backend = source, target, source.backend
        self._neighbours = table if isinstance(table, Neighbours) else None
        rows = table.table if isinstance(table, Neighbours) else table
        self.table, self._blocks = backend.to_device(rows), rows.shape[1]
        self.octets = Octets(backend, len(rows), target.components, self._blocks * source.components, bits)

    @fused
    def __matmul__(self, v: Any, /) -> Vector:
        return v.trace.call(self, [v], self._target, "single")

    def __call__(self, inputs: Sequence[Array], output: Array, batch: Batch) -> list[Task]:
        source, target, backend = self._source, self._target, self._source.backend
        columns = next(count for count in (4, 2, 1) if batch.columns % count == 0)
        constants = {"ROWS": target.components, "WIDTH": source.components, "BLOCKS": self._blocks}
        arguments = self.octets.arguments | target.target(output)
        arguments |= {"table": self.table, "from": inputs[0], "from_stride": source.stride}

        def product(sites: Array, halos: Side) -> Launch:
            buffers, strides = zip(*halos or [(None, 0)], strict=True)
            variant = {"COLUMNS": columns, "HAS_HALOS": bool(halos), "LISTED": sites is not None}
            return backend.site_kernel(
                "block_product",
                arguments | {"site_list": sites, "halos": buffers, "halo_strides": strides},
                len(self.table if sites is None else sites) * -(-target.components // 8) * backend.team,
                constants=self.octets.constants | constants | variant,
                groups=batch.columns // columns,
                resident_blocks=4,
            )

        neighbours = self._neighbours
        return [neighbours.around(product, inputs[0], batch.columns) if neighbours else product(None, ())]
