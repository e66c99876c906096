"""The iteration tracker: detect a convergence regression, and find its cause."""

from lqcd.track.judge.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
