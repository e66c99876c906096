"""A coarse operator on all its sites at once, with no site term inverted."""

from typing import Any

import numpy as np

from lqcd.fusion.space import DeviceSpace
from lqcd.multigrid.coarse.level import CoarseLevel
from lqcd.multigrid.coarse.matrices import adjoint
from lqcd.multigrid.coarse.product import product
from lqcd.multigrid.coarse.space import CoarseSpace
from lqcd.wilson.couplings import Couplings
from solvers.algebra import fused
from solvers.spaces import Operator, Vector


class WholeOperator(Operator):
    """M = X + Y, or its adjoint. It has its own copy of the links, so that it takes only two kernels."""

    def __init__(
        self, level: CoarseLevel, masses: Couplings, fine: DeviceSpace, is_adjoint: bool = False
    ) -> None:
        self._level, self._is_adjoint, self._space = level, is_adjoint, CoarseSpace(level.whole, fine)
        self._hop = level.new_hop(level.whole, level.whole)
        self._site_term = level.new_site_matrix(level.whole, masses.flavours)
        self.follow(masses)

    @property
    def space(self) -> CoarseSpace:
        return self._space

    def follow(self, masses: Couplings) -> None:
        """Take the level's present matrices, at these masses."""
        level = self._level
        level.fill_hop(self._hop, level.whole, self._is_adjoint)
        level.fill_site_matrix(self._site_term, level.whole, masses, adjoint if self._is_adjoint else None)

    def multiply_by(self, factor: float) -> None:
        """In place, so that compiled code stays valid. It lasts until the next `follow`."""
        for matrix in (self._site_term, *([self._hop.matrix] if self._hop else [])):
            units = matrix.units.view(np.float32)
            units *= factor

    @fused
    def __matmul__(self, v: Vector, /) -> Vector:
        return self.added_to(None, 1.0, v)

    def added_to(self, start: Vector | None, weight: float, v: Any) -> Vector:
        """Within a fused function, start + weight M v."""
        v.trace.applications[self._level.number] += 1
        plus = [] if start is None else [(1.0, start)]
        within = product(self.space, None, None, before=v, F=self._site_term, weight=weight, plus=plus)
        return product(self.space, self._hop, v, weight=-weight, plus=[(1, within)]) if self._hop else within
