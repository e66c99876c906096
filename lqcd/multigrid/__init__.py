"""Adaptive aggregation multigrid."""
