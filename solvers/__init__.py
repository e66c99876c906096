"""Krylov methods. This package knows vectors and operators, and nothing of lattices.

The names below are the whole public interface. The modules behind them may change.
"""

from solvers.algebra import combination, dot, fused, inner, orthogonalised, overlaps, quotient, ratio, where
from solvers.arrays import solve
from solvers.bicgstab import BiCGstab
from solvers.block_cg import BlockCG
from solvers.blocks import gram, join, mix, split
from solvers.cg.recurrence import Recurrence, Step
from solvers.cg.solver import CG
from solvers.deflation import DeflatedCG
from solvers.gcr import GCR
from solvers.krylov import Krylov
from solvers.mr import MR
from solvers.multilevel.cycle import Cycle
from solvers.polynomial import Polynomial
from solvers.result import NotConverged
from solvers.solver import Solver

__all__ = [
    "CG",
    "GCR",
    "MR",
    "BiCGstab",
    "BlockCG",
    "Cycle",
    "DeflatedCG",
    "Krylov",
    "NotConverged",
    "Polynomial",
    "Recurrence",
    "Solver",
    "Step",
    "combination",
    "dot",
    "fused",
    "gram",
    "inner",
    "join",
    "mix",
    "orthogonalised",
    "overlaps",
    "quotient",
    "ratio",
    "solve",
    "split",
    "where",
]
