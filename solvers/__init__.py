"""Krylov methods. This package knows vectors and operators, and nothing of lattices."""

from solvers.arrays import solve
from solvers.cg.options import CG
from solvers.result import NotConverged
from solvers.steps import Recurrence, Step, dot, ratio, where

__all__ = ["CG", "NotConverged", "Recurrence", "Step", "dot", "ratio", "solve", "where"]
