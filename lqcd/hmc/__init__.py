"""Hybrid Monte Carlo from tmLQCD input files. docs/hmc.md describes it; lqcd-hmc is its interface."""
