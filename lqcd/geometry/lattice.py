"""The lattice, and each rank's block of it.

Extents, grids and directions are in the order x, y, z, t. Arrays are indexed [t, z, y, x, ...],
so direction mu is array axis 3 - mu.
"""

import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from lqcd.errors import InputError
from lqcd.geometry.placement import faces_leaving, place_by_node
from lqcd.geometry.world import ALONE, World

Extents = tuple[int, ...]

PassOn = Callable[[Any, int, int], Any]
"""Sends an array to the rank a step along a direction, and returns that of the rank on the other side."""

AXES = "xyzt"
MAX_EXTENT = 4096
MAX_LOCAL_SITES = 2**29  # kernels count a rank's sites, halos included, in 32 bits
_Extent = Annotated[int, msgspec.Meta(ge=1, le=MAX_EXTENT)]


def show(extents: Sequence[int]) -> str:
    return "x".join(map(str, extents))


def checked_extents(extents: Any, what: str) -> Extents:
    try:
        return msgspec.convert([*map(operator.index, extents)], tuple[_Extent, _Extent, _Extent, _Extent])
    except (TypeError, msgspec.ValidationError):
        raise InputError(f"{what} must be four integers from 1 to {MAX_EXTENT}, not {extents!r}") from None


def parse_extents(text: str, what: str) -> Extents:
    """Four positive integers written like 8x8x8x16."""
    try:
        return checked_extents([*map(int, re.split(r"[x\N{MULTIPLICATION SIGN},]", text.lower()))], what)
    except ValueError:
        raise InputError(
            f"{what} must be four integers from 1 to {MAX_EXTENT}, like 2x2x2x4, not {text!r}"
        ) from None


@dataclass(frozen=True)
class Lattice:
    """Global extents, the process grid, and the ranks that run it. `Lattice.split` checks them."""

    dims: Extents
    grid: Extents = (1, 1, 1, 1)
    world: World = ALONE
    looped: tuple[int, ...] = ()
    """Directions in which a rank exchanges halos with itself, to measure that path on one device."""
    places: tuple[Extents, ...] = field(default=(), repr=False)
    """Each rank's place in the grid. If this is empty, as on one node, ranks count along x first."""

    @classmethod
    def split(cls, dims: Sequence[int], world: World = ALONE, grid: Sequence[int] | None = None) -> "Lattice":
        """Share a lattice among ranks, by default so that the surface is smallest."""
        dims = checked_extents(dims, "the extents of a lattice")
        grid = choose_grid(dims, world.size) if grid is None else tuple(grid)
        check_grid(dims, grid)
        if math.prod(grid) != world.size:
            raise InputError(
                f"the grid {show(grid)} needs {math.prod(grid)} ranks, but {world.size} are running"
            )
        lattice = cls(dims, grid, world)
        if world.is_one_node:
            return lattice
        return replace(lattice, places=place_by_node(lattice.local_dims, grid, world.nodes))

    @property
    def volume(self) -> int:
        return math.prod(self.dims)

    @property
    def local_dims(self) -> Extents:
        return tuple(extent // ranks for extent, ranks in zip(self.dims, self.grid, strict=True))

    @property
    def local_volume(self) -> int:
        return math.prod(self.local_dims)

    @property
    def shape(self) -> Extents:
        """The leading axes [t, z, y, x] of this rank's arrays."""
        return self.local_dims[::-1]

    @property
    def position(self) -> Extents:
        """This rank's place in the grid."""
        return self.position_of(self.world.rank)

    def position_of(self, rank: int) -> Extents:
        if self.places:
            return self.places[rank]
        return tuple(int(i) for i in np.unravel_index(rank, self.grid, order="F"))

    @cached_property
    def origin(self) -> Extents:
        """The global coordinates of this rank's first site."""
        return tuple(place * extent for place, extent in zip(self.position, self.local_dims, strict=True))

    @property
    def block(self) -> tuple[slice, ...]:
        """This rank's part of a global array: `whole[lattice.block]`."""
        return self.block_of(self.world.rank)

    def block_of(self, rank: int) -> tuple[slice, ...]:
        places = zip(self.position_of(rank)[::-1], self.shape, strict=True)
        return tuple(slice(place * extent, (place + 1) * extent) for place, extent in places)

    @property
    def split_directions(self) -> tuple[int, ...]:
        return tuple(mu for mu in range(4) if self.grid[mu] > 1 or mu in self.looped)

    def neighbour(self, mu: int, step: int) -> int:
        """The rank `step` places along direction mu."""
        position = list(self.position)
        position[mu] = (position[mu] + step) % self.grid[mu]
        if self.places:
            return self.places.index(tuple(position))
        return int(np.ravel_multi_index(position, self.grid, order="F"))

    @property
    def neighbours(self) -> set[int]:
        return {self.neighbour(mu, step) for mu in self.split_directions for step in (-1, 1)}

    def coordinates(self) -> tuple[NDArray[np.int64], ...]:
        """Global x, y, z, t of this rank's sites, as arrays that broadcast to `shape`."""
        return tuple(np.ogrid[self.block])[::-1]

    def site_numbers(self) -> NDArray[np.int64]:
        """The place of each local site in a file, where x runs fastest."""
        x, y, z, t = self.coordinates()
        lx, ly, lz, _ = self.dims
        return ((t * lz + z) * ly + y) * lx + x

    def odd_sites(self) -> NDArray[np.bool_]:
        x, y, z, t = self.coordinates()
        return ((x + y) % 2 == 1) ^ ((z + t) % 2 == 1)

    def margins(self, depth: int) -> Extents:
        """How far `extend` reaches past the block, along x, y, z, t."""
        return tuple(depth if mu in self.split_directions else 0 for mu in range(4))

    def extend(self, array: Any, pass_on: PassOn, depth: int = 1) -> Any:
        """A NumPy or CuPy array [t, z, y, x, ...] with `depth` layers of its neighbours' sites around it.

        Only split directions grow. They are passed on one after another, which brings the corners too.
        """
        for mu in self.split_directions:
            before = (slice(None),) * (3 - mu)
            below = pass_on(array[(*before, slice(-depth, None))], mu, +1)
            above = pass_on(array[(*before, slice(None, depth))], mu, -1)
            array = np.concatenate([below, array, above], axis=3 - mu)
        return array

    def shifted(self, array: Any, pass_on: PassOn, mu: int, step: int) -> Any:
        """Shift an array [t, z, y, x, ...], so that site n gets the value of n + step mu, for step +-1."""
        first, rest = np.split(array, [step], axis=3 - mu)
        if mu in self.split_directions:
            first, rest = (pass_on(first, mu, -1), rest) if step > 0 else (first, pass_on(rest, mu, +1))
        return np.concatenate((rest, first), axis=3 - mu)


def check_grid(dims: Extents, grid: Extents) -> None:
    if problem := _grid_problem(dims, grid):
        raise InputError(f"the grid {show(grid)} does not fit the lattice {show(dims)}: {problem}")
    if (sites := math.prod(dims) // math.prod(grid)) > MAX_LOCAL_SITES:
        raise InputError(
            f"the lattice {show(dims)} leaves {sites} sites to each rank, more than fit in its memory "
            f"(the limit is {MAX_LOCAL_SITES}); use more ranks"
        )


def _grid_problem(dims: Extents, grid: Extents) -> str | None:
    if len(grid) != 4 or min(grid) < 1:
        return "a grid is four positive integers"
    for axis, extent, ranks in zip(AXES, dims, grid, strict=True):
        if extent % ranks:
            return f"{ranks} ranks do not divide the extent {extent} in {axis}"
        if ranks > 1 and extent // ranks < 2:
            return f"each rank needs at least 2 sites in {axis}"
    if grid[0] > 1 and dims[0] // grid[0] % 2:
        return "each rank needs an even number of sites in x"
    return None


def choose_grid(dims: Extents, ranks: int) -> Extents:
    """The grid with the least surface. Among equal ones, it prefers to split t, then z, then y."""
    fitting = [grid for grid in _factorisations(ranks) if _grid_problem(dims, grid) is None]
    if not fitting:
        raise InputError(f"no grid of {ranks} ranks divides the lattice {show(dims)}")
    return min(fitting, key=lambda grid: (surface(dims, grid), grid))


def surface(dims: Extents, grid: Extents) -> int:
    """The sites on one rank's faces toward other ranks."""
    return faces_leaving(Lattice(dims, grid).local_dims, grid, (1, 1, 1, 1))


def _factorisations(ranks: int) -> Iterator[Extents]:
    divisors = [n for n in range(1, ranks + 1) if ranks % n == 0]
    for head in itertools.product(divisors, repeat=3):
        if ranks % math.prod(head) == 0:
            yield (*head, ranks // math.prod(head))
